"""Libraries that log for the user inside a trial: through the SDKs, or through our adapters."""

import os

import numpy as np
import pytest
import ray
from ray import tune

from ray_trackers import (
    JsonlLoggerCallback,
    MLflowLoggerCallback,
    Tracker,
    TrackerCallback,
    setup_mlflow,
    setup_wandb,
    trial_tracker,
)
from ray_trackers.sinks import JsonlSink
from tests.support import trackers
from tests.support.cluster import report
from tests.support.gate import Gate

pytestmark = [pytest.mark.slow, pytest.mark.shares_cluster]


def test_autolog_and_log_model_during_an_outage(sweep, mlflow_http, monkeypatch):
    def train(config):
        import numpy as np
        from sklearn.linear_model import LinearRegression

        mlflow = setup_mlflow(config)
        mlflow.sklearn.autolog(log_models=False)
        model = LinearRegression().fit(np.array([[0], [1]]), np.array([0, config["slope"]]))
        options = {"pip_requirements": [], "registered_model_name": "line"}
        logged = mlflow.sklearn.log_model(model, "line", **options)
        return {"at_2": float(mlflow.pyfunc.load_model(logged.model_uri).predict([[2]])[0])}

    class Reopens(tune.Callback):
        def on_trial_complete(self, iteration, trials, trial, **info):
            if trial.config["slope"] == 3:
                assert mlflow_http.runs() == []
                gate.mode = "open"

        def __reduce__(self):
            return tune.Callback, ()

    with Gate(mlflow_http.uri) as gate:
        gate.mode = "down"
        callback = MLflowLoggerCallback(gate.url, experiment_name=mlflow_http.experiment)
        config = {"slope": tune.grid_search([2, 3])}
        sweep(train, callback, Reopens(), config=config, max_concurrent_trials=1)

    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_http.uri)
    mlflow.set_tracking_uri(mlflow_http.uri)
    for slope, run in zip([2, 3], mlflow_http.runs(), strict=True):
        assert (run.status, run.config["fit_intercept"]) == ("finished", "True")
        assert (run.values("training_score"), run.tags["estimator_name"]) == (
            [1],
            "LinearRegression",
        )
        assert run.values("at_2") == [pytest.approx(2 * slope)]
        assert "dataset/train" in run.tags
        model = mlflow.pyfunc.load_model(f"runs:/{run.raw.info.run_id}/line")
        assert model.predict([[3]])[0] == pytest.approx(3 * slope)
        assert "trial" not in model.metadata.to_yaml()


def test_a_class_that_sets_up_once_in_a_reused_actor(sweep, mlflow_sqlite, wandb_online):
    class Logs(tune.Trainable):
        def setup(self, config):
            from mlflow.tracking._tracking_service import utils

            # As if Ray had shipped the package without its entry points.
            utils._tracking_store_registry._registry.pop("ray-trackers", None)
            self.mlflow, self.run = setup_mlflow(config), setup_wandb(config)

        def reset_config(self, config):
            return True

        def step(self):
            self.mlflow.log_metric("m", self.config["n"])
            self.mlflow.log_text(str(self.config["n"]), "n.txt")
            self.run.log({"w": self.config["n"]})
            return {"done": True, "process": os.getpid()}

    callbacks = [TrackerCallback([each.sink()]) for each in (mlflow_sqlite, wandb_online)]
    sweep(Logs, *callbacks, config={"n": tune.grid_search([0, 1])}, max_concurrent_trials=1)

    for tracker in (mlflow_sqlite, wandb_online):
        runs = tracker.runs()
        assert [(run.values("m"), run.values("w")) for run in runs] == [([0], [0]), ([1], [1])]
        assert runs[0].values("process") == runs[1].values("process")
    assert [mlflow_sqlite.files(run)["n.txt"] for run in mlflow_sqlite.runs()] == [b"0", b"1"]


def test_with_no_callback_for_that_tracker_they_are_rays(sweep, mlflow_sqlite, tmp_path):
    uri, experiment, offline = mlflow_sqlite.uri, mlflow_sqlite.experiment, tmp_path / "offline"
    offline.mkdir()

    def train(config):
        place = {"experiment_name": experiment, "create_experiment_if_not_exists": True}
        setup_mlflow(config, tracking_uri=uri, **place).log_metric("m", 1)
        run = setup_wandb(config, project="p", mode="offline", dir=str(offline))
        run.log({"w": 2, "step": 0})
        run.finish()

    sweep(train, JsonlLoggerCallback(), config={"n": 7})

    run = mlflow_sqlite.only_run()
    assert (run.values("m"), run.config["n"]) == ([1], "7")
    assert trackers.WandbOffline(offline).only_run().values("w") == [2]


@pytest.mark.torch
@pytest.mark.timeout(300)
def test_lightning_and_transformers(sweep, mlflow_sqlite, wandb_online):
    from ray_trackers.training.lightning import LightningLogger
    from ray_trackers.training.transformers import TransformersCallback

    def adapters(tiny, lightning):
        lightning.Trainer(logger=built_in_driver, **tiny.QUIET).fit(tiny.Line())
        tiny.bert_trainer("out", TransformersCallback()).train()

    def mlflow_integrations(tiny, lightning):
        logger = lightning.pytorch.loggers.MLFlowLogger(
            tracking_uri=setup_mlflow().get_tracking_uri(), log_model=True
        )
        lightning.Trainer(logger=logger, **tiny.QUIET).fit(tiny.Line())
        tiny.bert_trainer("out", report_to="mlflow").train()

    def spawned(tiny, lightning):
        options = {"strategy": "ddp_spawn", "devices": 2, **tiny.QUIET}
        lightning.Trainer(logger=LightningLogger(), **options).fit(tiny.Draws())

    def wandb_integrations(tiny, lightning):
        run = setup_wandb()
        logger = lightning.pytorch.loggers.WandbLogger(log_model=True)
        logger.watch(model := tiny.Line(), log="all", log_freq=3, log_graph=False)
        lightning.Trainer(logger=logger, **tiny.QUIET).fit(model)
        run.unwatch()
        tiny.bert_trainer("out", report_to="wandb").train()

    built_in_driver = LightningLogger(upload_checkpoints="last")
    ways = [adapters, mlflow_integrations, wandb_integrations, spawned]

    def train(config):
        import lightning

        from tests.training import tiny

        ways[config["way"]](tiny, lightning)
        report({"ended": 1})

    callback = TrackerCallback([mlflow_sqlite.sink(), wandb_online.sink()])
    sweep(train, callback, config={"way": tune.grid_search([0, 1, 2, 3])}, max_concurrent_trials=1)

    runs, in_wandb = mlflow_sqlite.runs(), wandb_online.runs()
    for run in (*runs, *in_wandb):
        assert (run.status, run.values("val_loss")) == ("finished", [3, 1, 2])
        assert (run.values("rank"), int(run.config["width"])) == ([0] * 6, 2)
    for run, key in zip(runs[:3], ["train/loss", "loss", "train/loss"], strict=True):
        assert (len(run.series[key]), run.config["hidden_size"]) == (6, "4")
        assert [name for name in mlflow_sqlite.files(run) if name.endswith(".ckpt")]
    assert len(in_wandb[3].series["picture0"]) == 1
    assert len(in_wandb[2].series["gradients/layer.weight"]) == 2


def test_tables_keep_their_rows_over_a_retry(sweep, mlflow_sqlite, tmp_path, monkeypatch):
    def train(config):
        mlflow, failed = setup_mlflow(), tmp_path / "failed"
        for epoch in range(4, 6) if failed.exists() else range(4):
            mlflow.log_table({"epoch": [epoch]}, "own.json")
            trial_tracker().log_rows("ours", [{"epoch": epoch}])
        if not failed.exists():
            failed.touch()
            raise RuntimeError("once")

    sweep(train, TrackerCallback([mlflow_sqlite.sink()]), max_failures=1)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_sqlite.uri)  # MLflow 2 heeds no client's.
    experiment = mlflow_sqlite.only_run().raw.info.experiment_id
    for name in ("own.json", "ours.json"):
        assert list(mlflow_sqlite.client.load_table(experiment, name)["epoch"]) == [*range(6)]


def test_a_ray_actor_binds_the_sdks_to_a_scope(tmp_path):
    @ray.remote(num_cpus=0)
    class Learner:
        def fit(self, run):
            import wandb
            from sklearn.linear_model import LinearRegression

            setup_mlflow(tracker=run).sklearn.autolog(log_models=False)
            setup_wandb(tracker=run)
            LinearRegression().fit(np.array([[0], [1]]), np.array([0, 2]))
            wandb.init().log({"w": 1})
            run.log_rows("gen", [{"n": 1}])

        def log_late(self):
            import mlflow
            import wandb

            mlflow.log_metric("late", 1)
            mlflow.log_text("late", "late.txt")
            wandb.init().log({"late": 1})
            wandb.finish()

    learner = Learner.remote()
    try:
        with Tracker(tmp_path, [JsonlSink()]) as run:
            ray.get(learner.fit.remote(run.scope("learner")), timeout=90)
        ray.get(learner.log_late.remote(), timeout=20)
    finally:
        ray.kill(learner)
    landed = trackers.Jsonl.read(tmp_path)
    assert [landed.values(f"learner/{key}") for key in ("training_score", "w", "late")] == [
        [1],
        [1],
        [],
    ]
    assert [file.read_text() for file in tmp_path.glob("rows.learner*")] == ['{"n": 1}\n']
