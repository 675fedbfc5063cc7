"""`ray_trackers.load`, and ranking configs with `over`."""

import csv
import math
import re
import shutil

import pytest
from tensorboardX import SummaryWriter

from ray_trackers import Tracker, load
from ray_trackers.events.records import Open
from ray_trackers.journal.cursor import Cursor, CursorFile
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal
from ray_trackers.sinks import JsonlSink
from tests.support.processes import ROOT
from tests.support.reports import as_json, column, run, table_lines
from tests.support.run_files import write
from tests.support.sweep_files import SweepFiles
from tests.support.trackers import files_in


def saved(loss, number):
    return {"loss": loss, "checkpoint_dir_name": f"checkpoint_{number}"}


def test_the_winner_the_trials_and_their_history(any_sweep):
    any_sweep.add({"net": {"lr": 0.1}}, [3, 2])
    directory = any_sweep.add({"net": {"lr": 0.2}}, [saved(0.5, 0), saved(1, 1)])
    any_sweep.add({"net": {"lr": 0.3}}, [], error="ValueError: no")
    write(directory / "checkpoint_1" / "weights", "last")
    results = load(any_sweep.save())

    best = results.best
    assert (best.name, best.value, best.step) == ("train_ab12c_00001", 1, 2)
    assert (best.config, best.runs) == ({"net/lr": 0.2}, {})
    assert best.checkpoint == str(directory / "checkpoint_1")
    assert list(results.trials["config/net/lr"]) == [0.2, 0.1, 0.3]
    assert list(results.trials.status) == ["finished", "finished", "failed"]
    rows = results.history[["trial", "step", "loss"]].to_numpy().tolist()
    assert [(name[-1], step, loss) for name, step, loss in rows] == [
        ("1", 1, 0.5),
        ("1", 2, 1),
        ("0", 1, 3),
        ("0", 2, 2),
    ]
    shutil.rmtree(best.checkpoint)
    assert load(any_sweep.directory).best.checkpoint is None


def test_a_tracker_that_is_still_running_and_its_jsonl_copy(tmp_path):
    with Tracker(
        tmp_path / "run", [JsonlSink(tmp_path / "copy")], goals={"loss": "min"}
    ) as tracker:
        for step, loss in enumerate([3, 1, 2]):
            tracker.log({"loss": loss, "trial": 7}, step=step)
        tracker.flush()
        results = load(tmp_path / "run")
        assert (results.best.value, results.best.step) == (1, 1)
        assert list(results.trials.status) == ["running"]
    for path in (tmp_path / "run", tmp_path / "copy"):
        history = load(path, "loss", "min").history
        assert (list(history.loss), list(history["metrics/trial"])) == ([3, 1, 2], [7] * 3)


def test_a_sweep_in_remote_storage(s3, tmp_path):
    bucket = s3.new_bucket()
    sweep = SweepFiles(tmp_path / "sweep", journals=["mlflow"])
    directory = sweep.add({"lr": 1}, [saved(2, 0), saved(1, 1)])
    write(directory / "checkpoint_1" / "weights", "last")
    destination = Destination("mlflow", "mlflow", {"tracking_uri": "http://localhost:5000"})
    cursor = Cursor(destination=vars(destination), state={"run_id": "abc", "experiment_id": "7"})
    (file := CursorFile(Journal.of(directory, "mlflow"), destination.id)).path.parent.mkdir()
    file.save(cursor)
    journal = Journal.of(directory, "mlflow")
    journal.append(Open(time=0, destinations=[vars(destination)]))
    journal.close()
    for name, content in files_in(sweep.save()).items():
        s3.client.put_object(Bucket=bucket, Key=f"sweep/{name}", Body=content)

    results = load(f"s3://{bucket}/sweep")
    assert results.best.checkpoint == f"s3://{bucket}/sweep/{directory.name}/checkpoint_1"
    assert results.best.runs == load(sweep.directory).best.runs
    assert results.best.runs["mlflow"].id == "abc"
    assert list(results.history.loss) == [2, 1]


def test_a_frameworks_logs():
    results = load(ROOT / "tests/readers/fixtures/lightning_logs", "val_loss")
    last = results.history.dropna(subset="val_loss").groupby("trial").val_loss.last()
    assert (results.best.name, results.best.value) == (last.idxmin(), last.min())


def test_tensorboards_event_files(tmp_path):
    with SummaryWriter(str(tmp_path / "run")) as writer:
        for step, loss in enumerate([3, 1, 2]):
            writer.add_scalar("loss", loss, step)
    results = load(tmp_path / "run")
    assert (results.best.value, list(results.history.loss)) == (2, [3, 1, 2])


def test_a_sweep_with_no_result_yet_and_bad_arguments(sweep):
    sweep.add({"lr": 1}, [], status="PENDING")
    results = load(sweep.save())
    assert (results.best, len(results.trials), len(results.history)) == (None, 1, 0)
    with pytest.raises(ValueError, match="only with `over`"):
        results.configs  # noqa: B018
    with pytest.raises(ValueError, match="mode must be 'min' or 'max'"):
        load(sweep.directory, mode="lowest")
    with pytest.raises(ValueError, match=r"'lrr' is not one key .* Did you mean: lr"):
        load(sweep.directory, over="lrr")


@pytest.fixture
def seeds(sweep):
    losses = {0.1: [0.1, 0.9, 0.8], 0.2: [0.4, 0.3, 0.5], 0.3: [0.2, 0.2, math.nan]}
    for lr, values in losses.items():
        for seed, loss in enumerate(values):
            sweep.add({"lr": lr, "loop": {"seed": seed}, "output_dir": f"{lr}-{seed}"}, [loss])
    sweep.add({"lr": 0.2, "loop": {"seed": 3}, "output_dir": "x"}, [], error="OSError: full")
    return sweep.save()


def test_a_lucky_seed_does_not_win_nor_a_config_that_diverges(seeds):
    assert load(seeds).best.config["lr"] == 0.1
    results = load(seeds, over="seed")
    configs = results.configs
    assert (list(configs["config/lr"]), list(configs["count"])) == ([0.2, 0.1, 0.3], [3, 3, 3])
    assert list(configs["mean"]) == pytest.approx([0.4, 0.6, math.nan], nan_ok=True)
    assert configs["std"][0] == pytest.approx(0.1)
    assert (results.best.config["lr"], results.best.value) == (0.2, 0.3)


def test_report_over_in_each_format(seeds):
    arguments = (seeds, "--over", "seed")
    lines = table_lines(*arguments)
    assert "Best config lr=0.2, with a mean of 0.4" in lines
    assert "1 0.4 0.1 3 of 4 0.2 train_ab12c_00004" in lines
    found = as_json(*arguments)
    assert (found["over"], [each["rank"] for each in found["configs"]]) == (
        "loop/seed",
        [1, 2, None],
    )
    rows = csv.DictReader(run(*arguments, "--format", "csv").stdout.splitlines())
    assert [row["config/lr"] for row in rows] == ["0.2", "0.1", "0.3"]
    assert "Configs, over loop/seed" in run(*arguments, "--format", "html").stdout


def test_plain_tune_run_twice_under_one_name(sweep):
    sweep.add({"lr": 1}, [0.1])
    [state] = sweep.save().glob("experiment_state*")
    earlier = state.read_text().replace("ab12c", "older")
    write(state.with_name("experiment_state-2026-01-01_00-00-00.json"), earlier)
    [trial] = sweep.directory.glob("train_*")
    trial.rename(trial.with_name(trial.name.replace("ab12c", "older")))
    later = SweepFiles(sweep.directory)
    later.add({"lr": 2}, [5])
    assert column(as_json(later.save()), "value") == [5]


def test_the_warm_start_in_the_docs(sweep):
    for lr, loss in [(0.001, 0.5), (0.01, 0.2), (0.1, math.nan)]:
        sweep.add({"lr": lr, "net": {"layers": 2}}, [loss])
    docs = (ROOT / "docs" / "report.md").read_text()
    [code] = [each for each in re.findall(r"```python\n(.*?)```", docs, re.S) if "Optuna" in each]
    exec(code.replace("/data/sweeps/resnet", str(sweep.save())), names := {})
    study = names["search"]._ot_study
    assert [trial.value for trial in study.trials] == [0.2, 0.5]
    assert study.best_params == {"lr": 0.01, "net/layers": 2}
    assert 1e-5 <= names["search"].suggest("next")["lr"] <= 1
