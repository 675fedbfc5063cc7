"""From a trial's `log_model` or checkpoint to a model that loads and is served."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import uuid

import numpy as np
import pytest
import requests
from ray import train, tune

from ray_trackers import MLflowLoggerCallback, TrainCallback, setup_mlflow
from ray_trackers.sync.replaying import replay
from tests.ray_train.training import HAS_TRAIN_V2, trainer_for
from tests.support.mlflow_server import free_port, once_up

pytestmark = [pytest.mark.slow, pytest.mark.shares_cluster]
API = tune if hasattr(tune, "Checkpoint") else train


def logs_sklearn(config):
    from sklearn.linear_model import LinearRegression

    mlflow = setup_mlflow(config)
    for epoch, loss in enumerate(config["losses"]):
        line = LinearRegression().fit([[0], [1]], [0, config["slope"] + epoch])
        options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
        uri = mlflow.sklearn.log_model(line, "line", **options).model_uri
        API.report({"loss": loss, "uri": uri})


def saves_torch(config):
    import mlflow.pytorch
    import torch

    for epoch, loss in enumerate(config["losses"]):
        line = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.constant_(line.weight, config["slope"] + epoch)
        with tempfile.TemporaryDirectory() as folder:
            example = np.ones((2, 1), np.float32)
            options = {"pip_requirements": [], "input_example": example}
            mlflow.pytorch.save_model(line, f"{folder}/model", **options)
            API.report({"loss": loss}, checkpoint=API.Checkpoint.from_directory(folder))


@contextlib.contextmanager
def served(uri, store):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", uri, "--port", str(port)]
    command += ["--env-manager", "local", "--host", "127.0.0.1"]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    variables = os.environ | {"MLFLOW_TRACKING_URI": store, "PATH": path}
    server = subprocess.Popen(command, env=variables, start_new_session=True)
    try:
        yield once_up(f"http://127.0.0.1:{port}", timeout=60)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait(timeout=30)


@pytest.mark.parametrize(
    "trainable", [logs_sklearn, pytest.param(saves_torch, marks=pytest.mark.torch)]
)
def test_the_best_model_loads_and_is_served(trainable, sweep, mlflow_sqlite, mlflow_db, tmp_path):
    import mlflow

    name, x = uuid.uuid4().hex, np.ones((2, 1), np.float32)
    options = {"register_model": name, "goals": {"loss": "min"}, "parent_run": True}
    callback = mlflow_sqlite.sink(MLflowLoggerCallback, **options)
    losses = tune.sample_from(lambda config: [4, 1, 2] if config["slope"] == 10 else [3])
    config = {"slope": tune.grid_search([10, 20]), "losses": losses}
    analysis = sweep(trainable, callback, config=config, max_concurrent_trials=1)

    def slope_of(uri):
        return round(float(mlflow.pyfunc.load_model(uri).predict(x).ravel()[0]))

    mlflow.set_tracking_uri(mlflow_sqlite.uri)
    assert slope_of(f"models:/{name}@best") == 11
    if trainable is logs_sklearn:
        assert [slope_of(trial.last_result["uri"]) for trial in analysis.trials] == [12, 20]
    with served(f"models:/{name}@best", mlflow_sqlite.uri) as url:
        answer = requests.post(f"{url}/invocations", json={"inputs": x.tolist()}, timeout=30)
    assert np.ravel(answer.json()["predictions"]) == pytest.approx([11, 11], abs=1e-3)

    assert replay(tmp_path / "sweep", [f"mlflow:{mlflow_db.uri}"])
    mlflow.set_tracking_uri(mlflow_db.uri)
    assert slope_of(f"models:/{name}@best") == 11
    mlflow_db.experiment = "sweep"
    parent, *trials = sorted(mlflow_db.runs(), key=lambda run: run.name != "sweep")
    assert parent.summary["best/loss"] == 1
    assert [run.tags["mlflow.parentRunId"] for run in trials] == [parent.raw.info.run_id] * 2


@pytest.mark.skipif(not HAS_TRAIN_V2, reason="needs Train v2")
def test_in_train_a_model_does_not_overtake_the_report_before_it(sweep, mlflow_sqlite, tmp_path):
    import mlflow

    def loop():
        from sklearn.linear_model import LinearRegression

        mlflow = setup_mlflow()
        for slope, loss in enumerate([3, 1, 2]):
            line = LinearRegression().fit([[0], [1]], [0, slope])
            options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
            mlflow.sklearn.log_model(line, "line", **options)
            train.report({"loss": loss})

    name = uuid.uuid4().hex
    callback = TrainCallback([mlflow_sqlite.sink()], register_model=name, goals={"loss": "min"})
    trainer_for(loop, callback, workers=1, name="run", storage_path=str(tmp_path)).fit()
    mlflow.set_tracking_uri(mlflow_sqlite.uri)
    assert mlflow.pyfunc.load_model(f"models:/{name}@best").predict([[1]]) == pytest.approx([1])
