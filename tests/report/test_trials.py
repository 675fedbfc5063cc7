"""Which trials a path holds, and how each stands."""

import json
import math
import os
import shutil

import cloudpickle
import pytest

from ray_trackers.common.remote import RemoteFolder
from ray_trackers.common.segments import segment_name
from ray_trackers.events import records
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.ownership import writer_lock
from ray_trackers.journal.remote.leases import Lease
from tests.support.live_sweeps import LiveSweep
from tests.support.processes import ROOT
from tests.support.reports import as_json, column, run, table_lines
from tests.support.run_files import journal, tune_trial, write, write_json, write_lines
from tests.support.sweep_files import SweepFiles


def half_done(sweep):
    sweep.add({"lr": 0}, [1, 1])
    for lr, status in enumerate(["RUNNING", "PAUSED"], start=1):
        sweep.add({"lr": lr}, [1 + lr], status=status)
    sweep.add({"lr": 3}, [], status="PENDING")
    return sweep.save()


UNDER_WAY = ["finished", "running", "paused", "pending"]
ABANDONED = ["finished", "interrupted", "interrupted", "interrupted"]


@pytest.mark.parametrize("who", ["person", "scheduler", "stop_on_nan"])
def test_a_trial_with_the_tag_says_who_stopped_it(tmp_path, who):
    sweep = LiveSweep(tmp_path)
    sweep.start({}).report(2).end()
    longest = sweep.start({}).report(3, 1)
    longest.add(records.Tags, values={"stopped_by": who, "stop_reason": "why"})
    assert column(as_json(tmp_path), "stopped_by") == [None, None]
    longest.end()
    sweep.finish()
    first = as_json(tmp_path)["trials"][0]
    assert (first["status"], first["stopped_by"], first["stop_reason"]) == (
        "stopped early",
        who,
        "why",
    )
    assert [line for line in table_lines(tmp_path) if f"00001 1 stopped by {who} 2" in line]


def test_a_plain_sweep_runs_for_as_long_as_tune_saves_its_state(sweep):
    assert column(as_json(half_done(sweep)), "status") == UNDER_WAY
    os.utime(next(sweep.directory.glob("experiment_state*")), (1, 1))
    assert column(as_json(sweep.directory), "status") == ABANDONED


def test_our_sweep_runs_for_as_long_as_its_driver_holds_the_lock(tmp_path):
    half_done(SweepFiles(tmp_path, journals=["mlflow", "wandb"]))
    with writer_lock(Journal.of(tmp_path, "wandb")):
        assert column(as_json(tmp_path), "status") == UNDER_WAY
    assert column(as_json(tmp_path), "status") == ABANDONED


def test_a_sweep_in_which_nothing_has_begun_has_a_report(sweep):
    sweep.add({"lr": 1}, [], status="PENDING")
    found = as_json(sweep.save())
    assert (column(found, "status"), column(found, "config")) == (["pending"], [{"lr": 1}])
    assert found["notes"] == ["no trial has reported loss"]


def test_a_length_that_is_a_setting_is_no_early_stop(any_sweep):
    for epochs, results in ((2, 2), (4, 4), (4, 3)):
        any_sweep.add({"epochs": epochs}, [1] * results)
    assert column(as_json(any_sweep.save()), "status") == ["finished", "finished", "stopped early"]


@pytest.mark.parametrize("has_state", [True, False])
def test_a_function_that_returned_early_is_finished(any_sweep, has_state):
    any_sweep.add({}, [1, 1, 1])
    any_sweep.add({}, [2], says_done=False)
    any_sweep.add({}, [3])
    found = as_json(any_sweep.save() if has_state else any_sweep.directory)
    assert column(found, "status") == ["finished", "finished", "stopped early"]


@pytest.mark.parametrize("cause", ["HyperBand", "a time budget"])
def test_a_trial_that_was_stopped_between_results_is_stopped_early(sweep, cause):
    from ray.tune import TuneConfig
    from ray.tune.schedulers import HyperBandScheduler
    from ray.tune.stopper import TimeoutStopper
    from ray.tune.utils.serialization import TuneFunctionEncoder

    sweep.add({}, [1, 1, 1])
    sweep.add({}, [2], says_done=False)
    [path] = sweep.save().glob("experiment_state*")
    if cause == "HyperBand":
        config = TuneConfig(scheduler=HyperBandScheduler())
        (sweep.directory / "tuner.pkl").write_bytes(cloudpickle.dumps(config))
    else:
        state = json.loads(path.read_text())
        state["runner_data"]["_stopper"] = TimeoutStopper(5)
        write(path, json.dumps(state, cls=TuneFunctionEncoder))
    assert column(as_json(sweep.directory), "status") == ["finished", "stopped early"]


@pytest.mark.parametrize("key", ["relative_logdir", "logdir"])
def test_the_state_of_an_older_ray_is_read(sweep, key):
    sweep.add({"lr": 1}, [1, 1])
    sweep.add({"lr": 2}, [], status="RUNNING")
    sweep.add({"lr": 3}, [], status="PENDING")
    [path] = sweep.save().glob("experiment_state*")
    state = json.loads(path.read_text())
    state["checkpoints"] = []
    for trial, metadata in (map(json.loads, pair) for pair in state.pop("trial_data")):
        folder = trial.pop("relative_logdir")
        trial[key] = folder if key == "relative_logdir" else f"/home/someone/sweep/{folder}"
        trial |= {"start_time": metadata["start_time"], "last_update_time": -math.inf}
        state["checkpoints"].append(json.dumps(trial | {"_last_result": metadata["last_result"]}))
    found = as_json(write(path, json.dumps(state)).parent)
    assert column(found, "status") == ["finished", "running", "pending"]
    assert (column(found, "config")[2], found["notes"]) == ({"lr": 3}, [])


def test_without_tunes_state_a_trial_that_never_reported_has_not_finished(sweep):
    sweep.add({}, [1])
    sweep.add({}, [], status="RUNNING")
    assert column(as_json(sweep.directory), "status") == ["finished", "interrupted"]


def test_without_tunes_state_the_trials_own_files_tell(sweep):
    sweep.add({}, [1, 1])
    sweep.add({}, [2], error="ValueError: late")
    (sweep.add({}, [], error="ValueError: at once") / "result.json").unlink()
    recovered = sweep.add({}, [3, 3], status="RUNNING")
    write(recovered / "error.txt", "Failure # 1 (occurred at 2020-01-01_00-00-00)\nValueError\n")
    expected = ["finished", "failed", "finished", "failed"]
    assert column(as_json(sweep.directory), "status") == expected
    write(sweep.directory / "experiment_state-1.json", '{"trial_data": [')
    found = as_json(sweep.directory)
    assert column(found, "status") == expected
    assert "cannot be read as Tune's state" in found["notes"][0]


def test_a_damaged_trial_costs_only_its_own_value(any_sweep):
    any_sweep.add({}, [1])
    damaged = any_sweep.add({}, [0])
    for name in ("result.json", "journal.jsonl"):
        for path in damaged.rglob(name):
            path.write_text('{"loss": \n{"loss": 1}\n')
    found = as_json(any_sweep.save())
    assert column(found, "value") == [1, None]
    assert "line 1" in found["notes"][0]
    assert "line 1" in run(damaged, exit_code=2).output


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_several_processes_read_the_same_as_one(sweep, monkeypatch):
    for lr in range(30):
        trial = sweep.add({"lr": lr}, [lr % 7, lr % 5])
    write(trial / "result.json", "damaged\n")
    alone = as_json(sweep.save())
    monkeypatch.setattr("ray_trackers.report.parallel_map._FEWEST_JOBS", 1)
    assert as_json(sweep.directory) == alone
    assert "line 1: is not JSON" in alone["notes"][0]


def test_a_trial_that_a_restore_began_anew_counts_once(any_sweep):
    trial = any_sweep.add({}, [1])
    shutil.copytree(trial, trial.with_name(trial.name.replace("08-00-00", "07-00-00")))
    found = as_json(any_sweep.save())
    assert column(found, "directory") == [str(trial)]
    assert "passed over second directories of a trial" in found["notes"][0]
    shutil.rmtree(trial)
    assert column(as_json(any_sweep.directory), "value") == [1]


def test_a_goal_that_comes_late_is_no_misspelling(tmp_path):
    sweep = SweepFiles(tmp_path, metric="val_loss")
    sweep.add({}, [{"train_loss": 1}], status="RUNNING")
    assert column(as_json(sweep.save()), "status") == ["running"]


@pytest.mark.parametrize("part", ["", "result.json", "progress.csv"])
def test_one_trial_or_one_of_its_files_stands_for_itself(sweep, part):
    sweep.add({}, [1])
    trial = sweep.add({"lr": 2}, [3])
    write(trial / "progress.csv", "loss,training_iteration\n3,1\n")
    sweep.add({}, [], status="PENDING")
    sweep.save()
    [found] = as_json(trial / part)["trials"]
    assert (found["name"], found["value"], found["config"]) == ("train_ab12c_00001", 3, {"lr": 2})


def test_several_sweeps_are_ranked_together_and_copies_are_left_out(tmp_path):
    for name, losses in (("a", [2]), ("b", [3, 1])):
        sweep = SweepFiles(tmp_path / name)
        sweep.add({}, losses)
        sweep.save()
    write_lines(tmp_path / "jsonl" / "copy" / "metrics.jsonl", [{"step": 1, "loss": 2}])
    found = as_json(tmp_path)
    assert [name[:7] for name in column(found, "name")] == ["b/train", "a/train"]
    assert column(found, "status") == ["finished", "finished"]
    assert "not trials of a sweep: jsonl/copy" in found["notes"][0]
    assert "2 sweeps together: a, b" in found["notes"][1]


def test_tracker_and_train_runs_are_ranked_like_trials(tmp_path):
    ended = records.End(time=30, status="finished")
    failure = records.Failure(time=1, attempt=1, traceback="KeyError: 'x'")
    failed = [failure, records.End(time=1, status="failed")]
    goals = {"score": "max"}
    journal(tmp_path / "a", [(1, {"score": 1})], records=[ended], goals=goals, config={"lr": 1})
    journal(tmp_path / "b", [(9, {"score": 2})], records=failed, name="mlflow", config={"lr": 2})
    journal(tmp_path / "c", [(1, {"score": 0, "timestamp": 5})])
    write_lines(tmp_path / "jsonl" / "metrics.jsonl", [{"step": 1, "score": 1}])
    write_json(tmp_path / "jsonl" / "run.json", {"id": "i", "name": "run", "config": {}})
    found = as_json(tmp_path)
    assert column(found, "name") == ["b", "a", "c"]
    assert column(found, "status") == ["failed", "finished", "interrupted"]
    assert column(found, "error") == ["KeyError: 'x'", None, None]
    assert found["trials"][2]["metrics"] == {"score": 0, "timestamp": 5}
    with writer_lock(Journal.of(tmp_path / "c", "tracker")):
        assert column(as_json(tmp_path / "c", "--metric", "score", "--mode", "max"), "status") == [
            "running"
        ]


@pytest.mark.parametrize(
    ("path", "count"),
    [("fixtures/sweep-v1", 2), ("fixtures/run-v1", 1), ("readers/fixtures/lightning_logs", 2)],
)
def test_what_earlier_releases_and_lightning_wrote_has_a_report(tmp_path, path, count):
    copy = shutil.copytree(ROOT / "tests" / path, tmp_path / "copy")
    assert column(as_json(copy), "rank") == list(range(1, count + 1))


def test_secrets_and_excluded_keys_stay_out(tmp_path):
    sweep = SweepFiles(tmp_path / "ours", journals=["mlflow"])
    sweep.add({"lr": 1}, [1], error="OSError: postgresql://me:hunter2hunter2@db/x")
    sweep.add({"lr": 2, "excluded": "hunter2hunter2"}, [], status="PENDING")
    sweep.save()
    config = {"wandb": {"api_key": "hunter2hunter2"}, "db": "mysql://me:hunter2hunter2@db"}
    tune_trial(tmp_path / "plain" / "t_12e45_api_key=hunter2hunter2", [{"loss": 1}], config)
    for format_name in ("table", "json", "html"):
        assert "hunter2" not in run(tmp_path, "--format", format_name).output


def test_pbts_lineage_leads_to_the_best_trial(sweep):
    for lr, loss in ((1, 3), (2, 2), (3, 1)):
        sweep.add({"lr": lr}, [loss] * 9)
    steps = [("1", "0", 2, 2), ("2", "1", 4, 3), ("1", "0", 6, 2)]
    log = "".join(json.dumps([to, by, 0, at, {}, {"lr": lr}]) + "\n" for to, by, at, lr in steps)
    write(sweep.directory / "pbt_global.txt", log + '["1", "0", 8')
    found = as_json(sweep.save())
    assert [(step["source"][-1], step["target"][-1]) for step in found["lineage"]] == [
        ("0", "1"),
        ("1", "2"),
        ("0", "1"),
    ]
    assert "line 4: is not a step of PBT's" in found["notes"][0]
    bred = run(sweep.directory).stdout.partition("How PBT bred")[2].partition("\n\n")[0]
    assert [line.split() for line in bred.splitlines()[3:]] == [
        ["2", "train_ab12c_00000", "train_ab12c_00001", "2"],
        ["4", "train_ab12c_00001", "train_ab12c_00002", "3"],
    ]


def test_a_sweep_in_s3_is_read_while_it_runs_and_left_as_it_is(tmp_path, s3):
    sweep, bucket = SweepFiles(tmp_path, journals=["mlflow"]), s3.new_bucket()
    half_done(sweep)
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        name, content = f"runs/sweep/{path.relative_to(tmp_path)}", path.read_bytes()
        # A journal that still grows lies in segments.
        cut = len(content) // 2 if path.name == "journal.jsonl" else len(content)
        for start, part in ((0, content[:cut]), (cut, content[cut:])):
            if part:
                s3.client.put_object(Bucket=bucket, Key=segment_name(name, start), Body=part)
    uri = f"s3://{bucket}/runs/sweep"
    assert column(as_json(uri), "status") == ABANDONED
    Lease.of(RemoteFolder.from_uri(uri), "mlflow").renew()
    before = s3.files(bucket)
    found = as_json(uri)
    assert (column(found, "status"), column(found, "value")) == (UNDER_WAY, [1, 2, 3, None])
    assert found["trials"][0]["directory"].startswith(f"{uri}/train_ab12c_00000")
    assert column(as_json(found["trials"][1]["directory"]), "status") == ["running"]
    assert s3.files(bucket) == before
    assert f"{uri}x: it does not exist" in run(f"{uri}x", exit_code=2).output
