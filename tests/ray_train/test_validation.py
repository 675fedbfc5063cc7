"""What a `validation_fn` returns."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import ray.train
from pyarrow import fs

from ray_trackers import TrainCallback, load
from ray_trackers.sinks import JsonlSink, MLflowSink
from tests.ray_train.training import trainer_for
from tests.support.trackers import files_in

pytestmark = pytest.mark.skipif(
    not hasattr(ray.train, "ValidationConfig"), reason="needs validation"
)


@pytest.mark.slow
def test_the_model_is_chosen_by_what_validation_returns(
    cluster, mlflow_http, wandb_online, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.2")

    def validate(checkpoint):
        with checkpoint.as_directory() as directory:
            return {"score": [3, 1, 2][int(Path(directory, "state.txt").read_text())]}

    def loop():
        for epoch in range(3):
            with tempfile.TemporaryDirectory() as directory:
                Path(directory, "state.txt").write_text(str(epoch))
                checkpoint = ray.train.Checkpoint.from_directory(directory)
                ray.train.report({"loss": -epoch}, checkpoint, validation=True)

    callback = TrainCallback(
        [mlflow_http.sink(MLflowSink), wandb_online.sink(), JsonlSink()],
        goals={"score": "min"},
        register_model=mlflow_http.experiment,
        upload_checkpoints="best",
    )
    # Train keeps only the last checkpoint, and deletes each other once it is validated.
    options = {"storage_path": str(tmp_path), "checkpoint_config": ray.train.CheckpointConfig(1)}
    validation = ray.train.ValidationConfig(fn=validate)
    trainer_for(loop, callback, workers=1, name="run", validation=validation, **options).fit()

    [run] = mlflow_http.runs()
    assert run.series["score"] == [(1, 3), (2, 1), (3, 2)]
    assert run.series["loss"] == [(1, 0), (2, -1), (3, -2)]
    [rows] = [each.history for each in wandb_online.server.runs.values()]
    scores = [
        (row["validation/training_iteration"], row["score"]) for row in rows if "score" in row
    ]
    assert scores == run.series["score"]
    assert [*files_in(tmp_path / "run" / "artifacts" / "registered_model").values()] == [b"1"]
    checkpoints = [data for name, data in mlflow_http.files(run).items() if "state.txt" in name]
    assert set(checkpoints) == {b"1"}
    best = load(tmp_path / "run").best
    assert (best.value, best.step) == (1, 2)
    assert not [*tmp_path.glob("run/.ray_trackers-*")]


def test_a_better_validation_that_only_the_last_hook_tells_of(tmp_path):
    """So it is with one that a resumed run takes over from an earlier controller."""
    checkpoints = []
    for name in ("earlier", "later"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "state.txt").write_text(name)
        checkpoints.append(ray.train.Checkpoint.from_directory(tmp_path / name))
    training = SimpleNamespace(name="run", config={}, prunes=False, checkpoint_config=None)
    training.filesystem, training.path = fs.LocalFileSystem(), str(tmp_path)
    training.tell_workers = lambda *_: None
    callback = TrainCallback([JsonlSink()], goals={"score": "min"}, register_model="m")
    with mock.patch("ray_trackers.ray_train.run.Endpoint"):  # It would start a cluster.
        callback.started(training)
    callback.reported(metrics := {"loss": 5}, checkpoints[1], validated=True)
    metrics.update(score=2, loss=6)
    callback.ended("finished")
    kept = [(checkpoints[0], {"score": 1}), (checkpoints[1], metrics)]
    callback.after_controller_finish(SimpleNamespace(error=None, best_checkpoints=kept))

    results = load(tmp_path)
    assert (results.best.value, list(results.trials.status)) == (1, ["finished"])
    assert list(results.history.score.dropna()) == [2, 1]
    assert [*results.history.loss.dropna(), *results.history["loss/validated"].dropna()] == [5, 6]
    assert (tmp_path / "artifacts/registered_model/earlier/state.txt").read_text() == "earlier"
