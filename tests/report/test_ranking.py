"""What trials are ranked by, and in which order they come."""

import math
import pickle

import cloudpickle
import pytest

from ray_trackers.compare import compare
from ray_trackers.events import records
from ray_trackers.journal.lines import Journal
from tests.support.reports import as_json, column, run, table_lines
from tests.support.run_files import journal, write
from tests.support.sweep_files import SweepFiles


def test_each_trial_comes_once_best_first_with_its_marks(any_sweep):
    for lr, losses in enumerate([[3, 2], [1, math.nan], [4, 1], [{"other": 1}] * 2, [5]]):
        any_sweep.add({"lr": lr, "net": {"depth": 2}}, losses)
    lines = table_lines(any_sweep.save())
    start = lines.index("# Trial loss Status Iter Time lr")
    assert lines[start + 2 : start + 8] == [
        "1 train_ab12c_00002 1 finished 2 4 s 2",
        "2 train_ab12c_00000 2 finished 2 4 s 0",
        "3 train_ab12c_00004 5 stopped early 1 2 s 4",
        "train_ab12c_00001 NaN finished 2 4 s 1",
        "train_ab12c_00003 no value finished 2 4 s 3",
        "",
    ]
    found = as_json(any_sweep.directory)
    assert column(found, "value") == [1, 2, 5, "NaN", None]
    assert found["trials"][0]["config"] == {"lr": 2, "net/depth": 2}
    assert found["trials"][0]["metrics"] == {"loss": 1}
    assert found["varying"] == ["lr"]
    assert found["notes"] == [
        "not ranked, for lack of loss: train_ab12c_00003. "
        "If it is there under another name, rename it: other"
    ]
    assert column(as_json(any_sweep.directory, "--mode", "max"), "value") == [5, 2, 1, "NaN", None]


def test_equal_values_share_a_rank_and_infinity_is_a_number(sweep):
    for loss in (math.inf, 1, -math.inf, 1):
        sweep.add({}, [loss])
    found = as_json(sweep.save())
    assert column(found, "rank") == [1, 2, 2, 4]
    assert column(found, "value") == ["-Infinity", 1, 1, "Infinity"]


def test_a_goal_is_judged_by_its_best_value_and_any_other_metric_by_its_last(tmp_path):
    sweep = SweepFiles(tmp_path, journals=["mlflow"], goals={"score": "max"})
    sweep.add({}, [{"score": 9, "loss": 0}, {"score": 1, "loss": 3}])
    sweep.add({}, [{"score": 2, "loss": 5}, {"score": 3, "loss": 2}])
    found = as_json(sweep.save())
    assert (found["metric"], found["mode"], found["at"]) == ("score", "max", "best")
    assert (column(found, "value"), column(found, "step")) == ([9, 3], [1, 2])
    assert column(as_json(tmp_path, "--metric", "loss"), "value") == [2, 3]


def test_a_trial_that_diverged_after_its_best_value_is_marked(tmp_path):
    sweep = SweepFiles(tmp_path, journals=["mlflow"], goals={"loss": "min"})
    sweep.add({}, [1, math.nan])
    assert "1 train_ab12c_00000 1 finished, at NaN 2 4 s" in table_lines(sweep.save())


def test_the_sweeps_own_journal_gives_tunes_mode(tmp_path):
    sweep = SweepFiles(tmp_path, metric="loss")
    journal(tmp_path, [], kind="sweep", goals={"loss": "max"})
    sweep.add({}, [9, 1])
    sweep.add({}, [2, 3])
    assert column(as_json(sweep.save()), "value") == [3, 1]


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("the pickle was loaded",)


@pytest.mark.parametrize("place", ["TuneConfig", "its scheduler"])
def test_a_tuners_goal_is_read_without_loading_its_pickle(tmp_path, place):
    from ray.tune import TuneConfig
    from ray.tune.schedulers import ASHAScheduler

    goal = {"metric": "loss", "mode": "max"}
    config = TuneConfig(**goal if place == "TuneConfig" else {"scheduler": ASHAScheduler(**goal)})
    state = {"run": [Explosive(), {"mode": "min"}, "max"], "_tune_config": config}
    sweep = SweepFiles(tmp_path, metric="loss" if place == "TuneConfig" else None)
    sweep.add({}, [1])
    (tmp_path / "tuner.pkl").write_bytes(pickle.dumps(state | {"_param_space": {"mode": "min"}}))
    found = as_json(sweep.save())
    assert (found["metric"], found["mode"], found["notes"]) == ("loss", "max", [])


def test_a_stoppers_metric_is_no_goal(tmp_path):
    from ray.tune import TuneConfig
    from ray.tune.stopper import TrialPlateauStopper

    stopper = TrialPlateauStopper("grad_norm", metric_threshold=1, mode="max")
    (tmp_path / "tuner.pkl").write_bytes(cloudpickle.dumps({"tune": TuneConfig(), "stop": stopper}))
    sweep = SweepFiles(tmp_path, metric=None)
    sweep.add({}, [{"loss": 1, "grad_norm": 2}])
    found = as_json(sweep.save())
    assert (found["metric"], found["mode"]) == ("loss", "min")


def test_with_no_goal_a_metric_without_a_rival_is_taken_and_named(tmp_path):
    sweep = SweepFiles(tmp_path, metric=None)
    sweep.add({}, [{"loss": 1, "accuracy": 2, "val_loss": 3, "lr": 4}])
    assert "so they are ranked by val_loss" in run(sweep.save()).stdout


@pytest.mark.parametrize(
    ("names", "said"),
    [
        ("loss val_accuracy val_loss lr", "could be any of: val_accuracy, val_loss."),
        ("policy_loss reward", "could be any of: policy_loss, reward."),
        ("loss score", "could be any of: loss, score."),
        ("learners/default_policy/policy_loss num_steps", "Their metrics: learners/"),
    ],
)
def test_with_no_goal_rivals_are_listed_and_none_is_taken(tmp_path, names, said):
    sweep = SweepFiles(tmp_path, metric=None)
    sweep.add({}, [dict.fromkeys(names.split(), 1)])
    assert said in run(sweep.save(), exit_code=2).output


def test_sweeps_with_different_goals_need_a_metric(tmp_path):
    for metric in ("loss", "accuracy"):
        sweep = SweepFiles(tmp_path / metric, metric=metric)
        sweep.add({}, [{"loss": 1, "accuracy": 2}])
        sweep.save()
    assert "different goals: accuracy, loss." in run(tmp_path, exit_code=2).output


@pytest.mark.parametrize(
    "key",
    [
        "episode_reward_mean",
        "sampler_results/episode_reward_mean",
        "env_runners/episode_return_mean",
        "evaluation/env_runners/episode_return_mean",
    ],
)
def test_rllib_is_ranked_by_its_reward(tmp_path, key):
    sweep = SweepFiles(tmp_path, metric=None)
    for reward in (10, 200):
        losses = {"policy_loss": reward, "info/learner/a/learner_stats/vf_loss": reward}
        sweep.add({}, [{key: reward, key.replace("mean", "max"): 500 - reward} | losses])
    found = as_json(sweep.save())
    assert (found["metric"], column(found, "value")) == (key, [200, 10])


@pytest.mark.parametrize("metric", ["val_loss", None])
@pytest.mark.parametrize("spelling", ["VAL_LOSS", "Val Loss", "valLoss"])
def test_a_trial_whose_columns_were_retyped_can_win(tmp_path, spelling, metric):
    sweep = SweepFiles(tmp_path, metric=metric)
    sweep.add({}, [{"val_loss": 2}])
    retyped = sweep.add({}, [{"val_loss": 1}])
    (retyped / "result.json").unlink()
    write(retyped / "progress.csv", f"{spelling},Training Iteration,Time This Iter S\n1,1,2\n")
    found = as_json(sweep.save())
    assert column(found, "metrics") == [{"val_loss": 1}, {"val_loss": 2}]
    assert column(found, "rank") == [1, 2]
    assert f"took its {spelling} for val_loss" in found["notes"][-1]
    assert compare(tmp_path, retyped, metric="val_loss").base.path == retyped


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "Say what to rank them by, with --metric and --mode. Their metrics: score, size."),
        (["--metric", "score"], "is a lower or a higher score better?"),
        (["--metric", "scroe"], "no trial has the metric 'scroe'. Did you mean: score?"),
        (["--metric", "zzz", "--mode", "min"], "Available: score, size."),
    ],
)
def test_an_unclear_metric_is_refused(tmp_path, arguments, said):
    sweep = SweepFiles(tmp_path, metric=None)
    sweep.add({}, [{"score": 1, "size": 2}])
    assert said in run(sweep.save(), *arguments, exit_code=2).output


def test_bookkeeping_is_out_of_sight_unless_it_is_the_metric(any_sweep):
    any_sweep.add({}, [1], took=3)
    any_sweep.add({}, [2], took=1)
    for format_name in ("table", "markdown", "csv", "json"):
        shown = run(any_sweep.save(), "--format", format_name).stdout
        assert not [name for name in ("pid", "timestamp", "time_", "attempt") if name in shown]
    found = as_json(any_sweep.directory, "--metric", "time_since_restore", "--mode", "min")
    assert column(found, "value") == [1, 3]


def test_samples_and_a_trials_own_logging_are_not_its_results(tmp_path):
    sweep = SweepFiles(tmp_path, journals=["mlflow"])
    written = Journal.of(sweep.add({}, [2, 1]), "mlflow")
    sample = {"axis": "system/seconds", "scope": "system", "values": {"system/cpu": 50}}
    written.append(
        records.Result(time=0, number=3, step=700, values={"loss": 7}),
        records.Result(time=0, number=4, step=90, **sample),
        records.Output(time=0, text="bye"),
    )
    written.close()
    [trial] = as_json(sweep.save())["trials"]
    assert [trial[key] for key in ("value", "step", "iterations")] == [1, 2, 2]
    assert trial["metrics"] == {"loss": 1}
    asked = as_json(tmp_path, "--metric", "system/cpu", "--mode", "min")
    assert column(asked, "value") == [50]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("empty", "empty: found no trials here"),
        ("absent", "absent: no such file or directory"),
        ("notes.txt", "is not a kind of file that holds a run"),
    ],
)
def test_a_path_without_trials_is_refused(tmp_path, name, said):
    (tmp_path / "empty").mkdir()
    write(tmp_path / "notes.txt", "plan")
    assert said in run(tmp_path / name, exit_code=2).output
