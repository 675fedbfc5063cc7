"""What `register_model` hands to each tracker, driven with no cluster."""

import shutil
import uuid
from types import SimpleNamespace

import pytest
from pyarrow import fs

from ray_trackers import JsonlLoggerCallback
from ray_trackers.channel.messages import ArtifactInfo
from ray_trackers.journal.lines import Journal
from ray_trackers.runs.host import RunHost, new_info
from ray_trackers.runs.hosted_run import HostedRun
from ray_trackers.runs.registering import register
from ray_trackers.runs.settings import Settings
from ray_trackers.sinks import JsonlSink
from ray_trackers.sinks.destinations import prepare_sinks
from ray_trackers.sync.replaying import replay
from tests.sinks.test_output_and_models import download, versions
from tests.support.plain_sweeps import PlainSweep
from tests.sync.test_remote import put_tree

OBJECTIVE = ("loss", "min")
SAVED = "checkpoint_dir_name"


def log_model(run, text):
    (snapshot := run.recorder.new_snapshot()).mkdir(parents=True)
    (snapshot / "MLmodel").write_text(text)
    logged = {"id": f"m-{uuid.uuid4().hex}", "name": "net"}
    info = ArtifactInfo("mlflow-net", "mlflow", folder="net", logged_model=logged)
    run.messages.add_artifact(snapshot, info, len(text))


class Training:
    def __init__(self, directory, sink, name="m", **options):
        self.directory, self.name = directory, name
        settings = Settings(register_model=name, goals=dict([OBJECTIVE]), **options)
        self.host = RunHost(prepare_sinks([sink]), settings)
        info = new_info("run", config={"lr": 0.1})
        recorder = self.host.recorder(Journal.of(directory, "train"), info, settings.goals)
        self.host.open(recorder)
        self.run = HostedRun(self.host, recorder)
        self.run.rank_logged_models(OBJECTIVE)

    def report(self, step, loss, files=None):
        self.run.record(*self.run.route({"loss": loss, "training_iteration": step}))
        if files:
            shutil.rmtree(folder := self.directory / f"checkpoint_{step}", ignore_errors=True)
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text)
            checkpoint = SimpleNamespace(filesystem=fs.LocalFileSystem(), path=str(folder))
            self.run.checkpoint(checkpoint, OBJECTIVE)

    def finish(self, status="finished"):
        self.run.end(status)
        assert self.host.background.wait(30)
        line = register(self.run.checkpoints, self.name, OBJECTIVE)
        self.host.finish(lambda: False)
        return line


@pytest.fixture
def name():
    return uuid.uuid4().hex


def stored(tracker):
    return tracker.files(tracker.only_run())


def test_the_best_checkpoint_is_uploaded_once_and_its_model_is_the_version(
    tmp_path, mlflow_sqlite, name, capsys
):
    training = Training(tmp_path / "run", mlflow_sqlite.sink(), name, upload_checkpoints="best")
    for step, loss in enumerate([3, 1, 2], 1):
        training.report(step, loss, {"state": "s", "net/MLmodel": f"{step}", "net/a/MLmodel": "x"})
    assert training.finish() == f"model {name}: checkpoint_2 of run, loss = 1"
    assert {path.partition("/")[0] for path in stored(mlflow_sqlite)} == {"checkpoint_2"}
    assert download(name, mlflow_sqlite.uri, tmp_path)["MLmodel"] == b"2"
    tags = mlflow_sqlite.client.get_model_version(name, "1").tags
    facts = {"metric": "loss", "mode": "min", "value": "1", "run": "run", "config": '{"lr": 0.1}'}
    assert tags.items() >= facts.items()
    said = f"mlflow: model {name}: version 1 is registered, and is now {name}@best\n"
    assert said in capsys.readouterr().err


def test_a_folder_that_a_retry_wrote_again_is_not_the_version(tmp_path, mlflow_sqlite, name):
    training = Training(tmp_path / "run", mlflow_sqlite.sink(), name, upload_checkpoints=True)
    training.report(1, 0.01, {"weights": "good"})
    assert training.host.background.wait(30)
    training.run.recorder.open()
    training.report(1, 0.54, {"weights": "poor"})
    training.finish()
    assert stored(mlflow_sqlite)["checkpoint_1/weights"] == b"poor"
    assert download(name, mlflow_sqlite.uri, tmp_path)["weights"] == b"good"


@pytest.mark.parametrize("is_changed", [False, True])
def test_sync_to_takes_the_model_from_its_checkpoint_unless_that_has_changed(
    tmp_path, mlflow_sqlite, name, is_changed, capsys
):
    training = Training(tmp_path / "run", JsonlSink(), name)
    training.report(1, 1, {"weights": "good"})
    training.finish()
    assert not [*tmp_path.rglob("snapshots/*")]
    if is_changed:
        (tmp_path / "run/checkpoint_1/weights").write_text("poor")
    replay(tmp_path / "run", [f"mlflow:{mlflow_sqlite.uri}"])
    assert not [*tmp_path.rglob("snapshots/*")]
    if is_changed:
        assert "its checkpoint has been written over" in capsys.readouterr().err
        assert not versions(mlflow_sqlite.client, name)
    else:
        assert download(name, mlflow_sqlite.uri, tmp_path)["weights"] == b"good"


@pytest.mark.parametrize(
    ("story", "status", "winner"),
    [
        (["a", 3, "b", 1, "c", 2], "finished", "b"),
        (["a", "b", 1], "finished", "b"),
        ([3, 1, "a"], "finished", "a"),
        (["a", 3, 1, "b"], "failed", "a"),
        (["a", 3, "b", "retry", 1], "finished", "a"),
        (["a", {"fit": 5}, 3, "b", {"fit": 4}, 1, "c", {"fit": 3}, 2], "finished", "b"),
        (["a", 3, "b", {SAVED: None}, {SAVED: "checkpoint_0", "loss": 1}], "finished", "b"),
        (["a", 3, "b", {"fit": 5}, {"fit": 4}, 1], "finished", "a"),
        (["a", 3, "b", {"fit": 5}, {"fit": 4, "loss": 1}], "finished", "a"),
    ],
)
def test_a_logged_model_belongs_to_the_report_that_follows_it(
    tmp_path, mlflow_sqlite, name, story, status, winner
):
    training = Training(tmp_path / "run", JsonlSink(), name)
    for step, event in enumerate(story):
        if event == "retry":
            training.run.settle_logged_model(finished=False)
        elif isinstance(event, str):
            log_model(training.run, event)
        elif isinstance(event, dict):
            training.run.record(*training.run.route(event | {"training_iteration": step}))
        else:
            training.report(step, event)
    assert "the logged model 'net' of run" in training.finish(status)
    assert not [*tmp_path.glob("run/.ray_trackers/*/logged")]
    assert (tmp_path / "run/artifacts/registered_model/net/MLmodel").read_text() == winner
    if winner == "b" and len(story) > 3:  # Its files outlast their delivery.
        replay(tmp_path / "run", [f"mlflow:{mlflow_sqlite.uri}"])
        assert download(name, mlflow_sqlite.uri, tmp_path)["MLmodel"] == b"b"


def test_in_a_sweep_a_model_that_no_report_follows_can_win_but_not_after_a_failure(
    tmp_path, capsys
):
    callback = JsonlLoggerCallback(register_model="m", goals={"loss": "min"})
    sweep = PlainSweep(tmp_path / "sweep", callback)
    sweep.run("saved", (2, "weights"))
    for name, loss in [("late", 1), ("retried", 0)]:
        trial = sweep.start(sweep.add(name))
        sweep.report(trial, {"loss": loss}, "weights" if name == "late" else None)
        log_model(callback._sweep.run_of(trial), name)
        if name == "retried":
            sweep.retry(trial)
            sweep.report(trial, {"loss": loss})
        sweep.end(trial)
    sweep.finish()
    assert "model m: the logged model 'net' of late, loss = 1\n" in capsys.readouterr().err
    assert (tmp_path / "sweep/late/artifacts/registered_model/net/MLmodel").read_text() == "late"


@pytest.mark.slow
def test_sync_to_takes_the_model_from_remote_storage(tmp_path, mlflow_sqlite, name, s3):
    training = Training(tmp_path / "sweep/run", JsonlSink(), name)
    training.report(1, 1, {"net/weights": "good"})
    training.finish()
    put_tree(s3, bucket := s3.new_bucket(), "sweep", tmp_path / "sweep")
    shutil.rmtree(tmp_path / "sweep")
    assert replay(f"s3://{bucket}/sweep", [f"mlflow:{mlflow_sqlite.uri}"])
    assert download(name, mlflow_sqlite.uri, tmp_path)["net/weights"] == b"good"
    assert not [key for key in s3.files(bucket) if "snapshots" in key]
