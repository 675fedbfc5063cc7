import os
import tempfile
import time
from pathlib import Path

import pytest
import ray
from ray import cloudpickle, tune
from ray.experimental import internal_kv

from ray_trackers import Image, TrackerCallback, TrainCallback, trial_tracker
from tests.ray_train.training import HAS_TRAIN_V2, rank, report, trainer_for
from tests.support.processes import wait_until
from tests.support.remote import remote_filesystem
from tests.support.trackers import WANDB_KEY, files_in

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HAS_TRAIN_V2, reason="needs Train v2")]


def test_each_trial_has_one_run_with_reports_logs_and_checkpoints(
    cluster, request, mlflow_http, jsonl, tmp_path
):
    cloudpickle.register_pickle_by_value(request.module)
    own_sink, model = jsonl.sink(), f"model-{mlflow_http.experiment}"
    callback = TrackerCallback([mlflow_http.sink()], upload_checkpoints=True, register_model=model)

    def loop(config):
        for epoch in range(3):
            trial_tracker().scope("batch").log({"n": config["n"] + 100 * rank()})
            report({"loss": 10 * config["n"] + epoch + 100 * rank()}, epoch)

    def train(config):
        from ray.tune.integration.ray_train import TuneReportCallback

        callbacks, storage = [TuneReportCallback()], {"storage_path": str(tmp_path / "train")}
        if config["n"] == 2:  # Its storage is not the sweep's, and it has a callback of its own.
            storage = {"storage_path": "b", "storage_filesystem": remote_filesystem(tmp_path / "r")}
            callbacks.append(TrainCallback([own_sink]))
        else:
            storage["checkpoint_config"] = ray.train.CheckpointConfig(num_to_keep=1)
        trial_tracker().set_tags({"from": "the trial"})
        workers = 3 - config["n"]
        trainer_for(loop, *callbacks, config=config, workers=workers, name="inner", **storage).fit()

    results = tune.Tuner(
        train,
        param_space={"n": tune.grid_search([1, 2])},
        tune_config=tune.TuneConfig("max", "loss", max_concurrent_trials=1, reuse_actors=True),
        run_config=tune.RunConfig(
            storage_path=str(tmp_path / "tune"),
            callbacks=[callback],
            verbose=0,
        ),
    ).fit()

    assert (results.errors, len(mlflow_http.runs())) == ([], 2)
    for n, run in enumerate(mlflow_http.runs(), 1):
        assert (run.status, run.config["n"], run.tags["from"]) == ("finished", str(n), "the trial")
        assert run.series["loss"] == [(epoch + 1, 10 * n + epoch) for epoch in range(3)]
        assert run.values("batch/n") == [n] * 3
        files = mlflow_http.files(run)
        assert [files.pop(f"epoch-{epoch}/state.txt") for epoch in range(3)] == [b"0", b"1", b"2"]
        assert not files  # The registered model is no second copy.
    version = mlflow_http.client.get_model_version_by_alias(model, "best")
    assert version.source == f"runs:/{run.raw.info.run_id}/epoch-2"
    own = jsonl.only_run()
    assert (own.status, own.values("loss"), own.values("batch/n")) == (
        "finished",
        [20, 21, 22],
        [2] * 3,
    )
    assert internal_kv._internal_kv_list("", namespace="ray_trackers.checkpoints") == []


def test_a_trial_that_tune_stops_keeps_every_point_in_both_runs(
    cluster, request, jsonl, tensorboard, tmp_path
):
    cloudpickle.register_pickle_by_value(request.module)
    own_sink = jsonl.sink()

    def loop(config):
        for epoch in range(5):
            for batch in range(50):
                trial_tracker().scope("batch").log({"n": 50 * epoch + batch})
            report({"loss": epoch}, epoch)
        time.sleep(120)

    def train(config):
        from ray.tune.integration.ray_train import TuneReportCallback

        callbacks = [TuneReportCallback(), TrainCallback([own_sink])]
        trainer_for(loop, *callbacks, workers=1, name="inner", storage_path=str(tmp_path)).fit()

    options = {"stop": {"training_iteration": 5}, "storage_path": str(tmp_path), "verbose": 0}
    tune.run(train, callbacks=[TrackerCallback([tensorboard.sink()])], **options)

    wait_until(lambda: [run.status for run in jsonl.runs()] == ["interrupted"])
    for run in (jsonl.only_run(), tensorboard.only_run()):
        assert run.values("batch/n") == list(range(250))


@pytest.mark.skipif(not hasattr(ray.train, "ValidationConfig"), reason="needs validation")
def test_what_a_trial_logs_itself_neither_doubles_nor_overwrites_the_clusters_run(
    cluster, request, jsonl, tensorboard, wandb_online, tmp_path, monkeypatch
):
    cloudpickle.register_pickle_by_value(request.module)
    url = wandb_online.server.url
    (file := tmp_path / "trackers.yaml").write_text(f"""
sinks:
  jsonl: {{directory: '{jsonl.directory}'}}
  wandb: {wandb_online.options | {"project": "tests", "api_key": WANDB_KEY}}
""")
    monkeypatch.setenv("RAY_TRACKERS_CONFIG", str(file))
    monkeypatch.setenv("RAY_TUNE_CALLBACKS", "ray_trackers.TrackerCallback")
    own_sinks = [jsonl.sink(), tensorboard.sink()]

    def loop(config):
        import numpy

        sample, db = Image(numpy.zeros((8, 8, 3), "uint8")), f"db://{config['private']}"
        ray.train.report({"loss": 0, "private": 1, "db": db, "sample": sample})
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "state.txt").write_text("1")
            checkpoint = ray.train.Checkpoint.from_directory(directory)
            ray.train.report({"loss": 1}, checkpoint, validation=True)

    def train(config):
        from ray.air.integrations.wandb import setup_wandb

        trainer_for(
            loop,
            TrainCallback(own_sinks, excludes=["private"]),
            config={"lr": 0.1, "private": "hunter2hunter2"},
            validation=ray.train.ValidationConfig(
                fn=lambda checkpoint: {"score": 7},
                ray_remote_kwargs={"num_cpus": 0},  # It runs in the trial's placement group.
            ),
            workers=1,
            name="inner",
            storage_path=str(tmp_path / "train"),
        ).fit()
        os.environ.update(WANDB_BASE_URL=url, WANDB_MODE="online")
        with setup_wandb(project="tests", api_key=WANDB_KEY, name="rays") as run:
            for step in range(3):
                run.log({"own": step, "step": step})
        return {"done": True}

    [trial] = tune.run(
        train, storage_path=str(tmp_path / "tune"), verbose=0, time_budget_s=180
    ).trials

    run = jsonl.only_run()
    assert (run.name, run.series["train/loss"]) == (str(trial), [(1, 0), (2, 1)])
    assert len([name for name in jsonl.files(run) if "sample" in name]) == 1
    written = b"".join(files_in(jsonl.directory).values())
    assert (b"hunter2" in written, b"private" in written) == (False, False)
    assert tensorboard.only_run().values("loss") == [0, 1]
    rays, ours = wandb_online.runs()
    assert (rays.raw.id, rays.values("own")) == (trial.trial_id, [0, 1, 2])
    assert (ours.raw.id, ours.values("train/loss")) == (f"{trial.trial_id}-cluster", [0, 1])
    assert (ours.values("train/validation/score"), ours.config["train/lr"]) == ([7], 0.1)
