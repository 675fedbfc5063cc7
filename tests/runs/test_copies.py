"""A run's directory that was moved goes on. One that was copied starts a new run."""

import shutil
from pathlib import Path

import pytest

from ray_trackers import Tracker
from ray_trackers.journal.status import survey
from ray_trackers.sinks import JsonlSink
from tests.support.journals import lines
from tests.support.trackers import Jsonl, files_in


def log(directory, loss, sinks=None, **options):
    with Tracker(directory, sinks or [JsonlSink()], **options) as run:
        run.log({"loss": loss})


def test_a_copy_leaves_the_originals_runs_untouched(mlflow_sqlite, wandb_online):
    sinks = [JsonlSink(), mlflow_sqlite.sink(), wandb_online.sink()]
    log("a", 1, sinks, config={"lr": 0.1})
    shutil.copytree("a", "b")
    before = files_in("a")
    log("b", 2, sinks, name="b", config={"lr": 0.5})

    assert files_in("a") == before
    for runs in (mlflow_sqlite.runs(), wandb_online.runs(), map(Jsonl.read, map(Path, "ab"))):
        assert [(run.name, float(run.config["lr"]), run.series["loss"]) for run in runs] == [
            ("a", 0.1, [(0, 1)]),
            ("b", 0.5, [(0, 2)]),
        ]
    assert [run.info.name for run in survey(Path("b"))[0]] == ["b"]
    [kept] = Path("b").glob(".ray_trackers/copied/*/metrics.jsonl")
    assert kept.read_bytes() == before["metrics.jsonl"]


def test_a_copys_table_starts_empty():
    with Tracker("a", [JsonlSink()]) as run:
        run.log_rows("samples", [{"of": "a"}])
    shutil.copytree("a", "b")
    with Tracker("b", [JsonlSink()]) as run:
        run.log_rows("samples", [{"of": "b"}])
    assert [row["of"] for row in lines(Path("b/rows.samples.jsonl"))] == ["b"]


def across_disks(source, target):
    shutil.copytree(source, target)
    shutil.rmtree(source)


def from_an_earlier_release(source, target):
    Path(source, ".ray_trackers/tracker/location.json").unlink()
    shutil.copytree(source, target)


def linked(source, target):
    Path(target).symlink_to(source)


@pytest.mark.parametrize(
    ("transfer", "name", "losses"),
    [
        (shutil.move, None, [1, 2, 3]),
        (shutil.move, "b", [1, 2, 3]),
        (across_disks, None, [1, 2, 3]),
        (linked, None, [1, 2, 3]),
        (across_disks, "b", [2, 3]),
        (shutil.copytree, None, [2, 3]),
        (from_an_earlier_release, None, [2, 3]),
    ],
)
def test_which_run_goes_on(transfer, name, losses):
    log("a", 1)
    transfer("a", "b")
    log("b", 2, name=name)
    log("b", 3, name=name)
    assert Jsonl.read(Path("b")).values("loss") == losses
