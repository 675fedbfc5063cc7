"""The frameworks' adapters, given a `Tracker`. Those in a trial are in `tests/tune`."""

import contextlib
import json
import pickle
import time

import pytest

from ray_trackers import Tracker
from ray_trackers.sinks import JsonlSink, MLflowSink
from tests.support.gate import Gate
from tests.support.processes import run_file, run_python
from tests.support.trackers import Jsonl

pytestmark = [pytest.mark.slow, pytest.mark.torch]


@pytest.fixture
def tiny():
    from tests.training import tiny

    return tiny


@pytest.fixture
def tracker(tmp_path):
    tracker = Tracker(tmp_path / "run", [JsonlSink()])
    yield tracker
    tracker.close()


def landed(tracker, tmp_path):
    tracker.close()
    return read(tmp_path / "run")


def read(folder):
    run = Jsonl.read(folder)
    run.config |= json.loads((folder / "run.json").read_text()).get("config_changes", {})
    return run


def uploads(run):
    """Return each version's file names, and whether it is called the best."""
    lines = map(json.loads, (run.raw / "artifacts.jsonl").read_text().splitlines())
    return [
        (
            sorted(file.name for file in (run.raw / line["path"]).iterdir()),
            "best" in line["aliases"],
        )
        for line in lines
    ]


def lightning_trainer(tiny, tracker, policy=False, **options):
    from lightning import Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint

    from ray_trackers.training.lightning import LightningLogger

    saving = ModelCheckpoint(filename="{epoch}", monitor="val_loss", save_top_k=-1)
    logger = LightningLogger(tracker, upload_checkpoints=policy)
    return Trainer(logger=logger, **tiny.QUIET | {"callbacks": [saving]} | options)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [(True, {0: True, 1: True, 2: False}), ("best", {1: True}), ("last", {2: False})],
)
def test_a_lightning_fit_and_the_test_after_it(tiny, tracker, tmp_path, policy, expected):
    trainer = lightning_trainer(tiny, tracker, policy)
    trainer.fit(model := tiny.Line(width=3))
    trainer.test(model, verbose=False)

    run = landed(tracker, tmp_path)
    assert (run.status, run.config, run.values("test_loss")) == ("finished", {"width": 3}, [4])
    assert run.series["val_loss"] == [(1, 3), (3, 1), (5, 2)]
    assert uploads(run) == [([f"epoch={n}.ckpt"], best) for n, best in expected.items()]
    assert (tmp_path / "run/checkpoints/epoch=2.ckpt").exists()


@pytest.mark.parametrize("in_with", [False, True])
@pytest.mark.parametrize("cause", ["error", "ctrl-c", "sigterm"])
def test_the_status_of_a_fit_that_did_not_end(tiny, tracker, tmp_path, cause, in_with):
    from lightning.pytorch.utilities.exceptions import SIGTERMException

    errors = {"error": OSError("no disk"), "ctrl-c": KeyboardInterrupt, "sigterm": SIGTERMException}
    trainer = lightning_trainer(tiny, tracker, "last")
    with pytest.raises((OSError, SystemExit)), tracker if in_with else contextlib.nullcontext():
        trainer.fit(tiny.Line(error=errors[cause]))

    run = landed(tracker, tmp_path)
    assert run.status == ("failed" if cause == "error" else "interrupted")
    assert ("no disk" in (run.raw / "run.json").read_text()) == (cause == "error")
    assert uploads(run) == [(["epoch=0.ckpt"], True)]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("policy", "error", "steps"),
    [("last", OSError, [3]), ("best", OSError, [2]), ("all", None, [2, 4]), ("best", None, [4])],
)
def test_late_and_unplanned_checkpoints(tiny, tracker, tmp_path, is_async, policy, error, steps):
    import torch
    from lightning import Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.plugins.io import AsyncCheckpointIO, TorchCheckpointIO

    from ray_trackers.training.lightning import LightningLogger

    class SlowDisk(TorchCheckpointIO):
        def save_checkpoint(self, *args, **kwargs):
            time.sleep(0.1)
            super().save_checkpoint(*args, **kwargs)

    trainer = Trainer(
        logger=LightningLogger(tracker, upload_checkpoints=policy),
        callbacks=[ModelCheckpoint(monitor="val_loss", save_on_exception=True)],
        plugins=[AsyncCheckpointIO(SlowDisk())] if is_async else [],
        **tiny.QUIET,
    )
    with pytest.raises(error) if error else contextlib.nullcontext():
        trainer.fit(tiny.Line(error=error))
    files = sorted(landed(tracker, tmp_path).raw.glob("artifacts/model/*/*.ckpt"))
    assert [torch.load(file, weights_only=False)["global_step"] for file in files] == steps


def test_the_rate_that_lightning_finds_is_charted(tiny, tracker, tmp_path):
    from lightning.pytorch.callbacks import LearningRateFinder

    finder = LearningRateFinder(max_lr=0.1, num_training_steps=20, early_stop_threshold=None)
    trainer = lightning_trainer(
        tiny, tracker, callbacks=[finder], max_epochs=10, limit_val_batches=0
    )
    trainer.fit(model := tiny.Tunable())
    trainer.test(model, verbose=False)
    assert model.hparams.lr != 0.5
    trainer.logger.log_hyperparams({"lr": 7})  # The model's own does not replace this one.
    trainer.logger.log_metrics({"loss": 1}, 30)
    assert landed(tracker, tmp_path).series["config/lr"] == [(0, model.hparams.lr), (20, 7)]


@pytest.mark.filterwarnings("ignore:LightningCLI's args parameter")
def test_lightnings_cli_saves_its_config_in_the_default_root_dir(tiny, tmp_path):
    from lightning.pytorch.cli import LightningCLI

    logger = {"class_path": "ray_trackers.training.lightning.LightningLogger"}
    trainer = {"logger": logger, "default_root_dir": str(tmp_path), **tiny.QUIET}
    LightningCLI(tiny.Tunable, args={"fit": {"trainer": trainer}}, seed_everything_default=False)
    assert "LightningLogger" in (tmp_path / "config.yaml").read_text()
    assert (tmp_path / "checkpoints/epoch=2-step=6.ckpt").exists()


def test_a_fit_that_is_tried_again_finishes_the_run(tiny, tracker, tmp_path):
    with pytest.raises(MemoryError):
        lightning_trainer(tiny, tracker).fit(tiny.Line(error=MemoryError))
    lightning_trainer(tiny, tracker).fit(tiny.Line())
    assert landed(tracker, tmp_path).status == "finished"


@pytest.mark.parametrize("strategy", ["ddp_spawn", "ddp_fork", "ddp"])
def test_rank_0_of_a_distributed_strategy_logs_once(tmp_path, strategy):
    (script := tmp_path / "fit.py").write_text(f"""
import sys
import lightning
from ray_trackers import Tracker
from ray_trackers.sinks import JsonlSink
from ray_trackers.training.lightning import LightningLogger
from tests.training import tiny

if __name__ == "__main__":
    tracker = Tracker("run", [JsonlSink()], excludes=["epoch"])
    logger = LightningLogger(tracker.scope("fit"), upload_checkpoints=True)
    trainer = lightning.Trainer(logger=logger, strategy="{strategy}", devices=2, **tiny.QUIET)
    trainer.fit(tiny.Draws())
    assert not {{"ray", "mlflow", "wandb"}} & set(sys.modules)
""")
    said = run_file(script, cwd=tmp_path, timeout=170).stderr
    assert said.count("ray_trackers:") == said.count("of 1 run delivered") == 1

    run = read(tmp_path / "run")
    assert (run.status, run.config) == ("finished", {"width": 2})
    assert set(run.series) == {"fit/rank", "fit/val_loss", "fit/picture0"}
    assert run.series["fit/rank"] == [(step, 0) for step in range(6)]
    assert [names for names, _ in uploads(run)] == [
        [f"epoch={n}-step={2 * n + 2}.ckpt"] for n in range(3)
    ]


def test_fabric_and_the_other_package_take_the_logger(tracker, tmp_path):
    import pytorch_lightning
    from lightning import Fabric

    from ray_trackers.training.lightning import LightningLogger

    logger = LightningLogger(tracker)
    pytorch_lightning.Trainer(logger=logger, accelerator="cpu").logger.log_metrics({"a": 1}, 5)
    Fabric(loggers=logger, accelerator="cpu").log("a", 2)
    assert landed(tracker, tmp_path).series["a"] == [(5, 1), (6, 2)]


def test_a_copy_that_outlives_its_tracker_says_so(tmp_path, warnings_shown, monkeypatch):
    monkeypatch.setattr("ray_trackers.channel.sender._warn._seen", set())
    script = f"""
        import pickle, pathlib
        from ray_trackers import Tracker
        from ray_trackers.sinks import JsonlSink
        from ray_trackers.training._tracker_ref import TrackerRef

        with Tracker({str(tmp_path)!r}, [JsonlSink()]) as tracker:
            print(pickle.dumps(TrackerRef(tracker)).hex())
    """
    pickle.loads(bytes.fromhex(run_python(script).stdout)).tracker.log({"loss": 1})
    assert ["has ended, or its host has died" in text for text in warnings_shown()] == [True]


@pytest.mark.parametrize(
    ("policy", "options", "steps"),
    [
        ("all", {"save_total_limit": 1}, [2, 4, 6]),
        ("last", {}, [6]),
        ("best", {"metric_for_best_model": "loss"}, [2]),
        ("last", {"metric_for_best_model": "loss", "save_total_limit": 1}, [2]),
    ],
)
def test_a_transformers_trainer(tiny, tracker, tmp_path, policy, options, steps):
    from ray_trackers.training.transformers import TransformersCallback

    callback = pickle.loads(pickle.dumps(TransformersCallback(tracker, upload_checkpoints=policy)))
    # It learns nothing, so its first checkpoint stays the best.
    options = options | {"learning_rate": 0.0, "hub_token": "hf_hush"}
    trainer = tiny.bert_trainer(tmp_path / "out", callback, **options)
    trainer.train()
    trainer.predict(trainer.eval_dataset)

    run = landed(tracker, tmp_path)
    history = trainer.state.log_history
    assert run.series["train/loss"] == [(h["step"], h["loss"]) for h in history if "loss" in h]
    assert [step for step, _ in run.series["eval/loss"]] == [2, 4, 6]
    assert (run.status, len(run.series["test/loss"])) == ("finished", 1)
    assert (run.config["hidden_size"], run.config["max_steps"]) == (4, 6)
    assert "hf_hush" not in (run.raw / "run.json").read_text()
    states = sorted(run.raw.glob("artifacts/model/*/trainer_state.json"))
    assert [json.loads(state.read_text())["global_step"] for state in states] == steps
    assert uploads(run)[0][1] == ("metric_for_best_model" in options)


def test_the_trials_of_an_optuna_search_keep_apart(tiny, tracker, tmp_path):
    from ray_trackers.training.transformers import TransformersCallback

    def space(trial):
        rate = [0.1, 0.2][trial.number]
        return {"learning_rate": trial.suggest_float("learning_rate", rate, rate)}

    trainer = tiny.bert_trainer(tmp_path / "out", TransformersCallback(tracker), save_strategy="no")
    trainer.hyperparameter_search(space, n_trials=2, backend="optuna")
    tracker.close()

    config = read(tmp_path / "run").config
    assert [config.get(f"{scope}learning_rate") for scope in ("run-0/", "run-1/", "")] == [
        0.1,
        0.2,
        None,
    ]
    series = read(tmp_path / "run").series
    for scope, rate in [("run-0", 0.1), ("run-1", 0.2)]:
        assert [step for step, _ in series[f"{scope}/train/loss"]] == [1, 2, 3, 4, 5, 6]
        assert series[f"{scope}/train/learning_rate"][0] == (1, rate)
    assert [key for key in series if not key.startswith("run-")] == []


def test_report_outside_ray_still_logs(tiny, tracker, tmp_path, warnings_shown):
    from ray_trackers.training.transformers import TransformersCallback

    tiny.bert_trainer(tmp_path / "out", TransformersCallback(tracker, report=True)).train()
    assert len(landed(tracker, tmp_path).series["eval/loss"]) == 3
    assert ["only logged" in text for text in warnings_shown()] == [True]


def test_a_transformers_trainer_that_raises_fails_the_run(tiny, tracker, tmp_path):
    from ray_trackers.training.transformers import TransformersCallback

    trainer = tiny.bert_trainer(tmp_path / "out", TransformersCallback(tracker))
    trainer.train_dataset = [{"input_ids": [99], "labels": 0}]
    with pytest.raises(IndexError):
        trainer.train()
    assert landed(tracker, tmp_path).status == "failed"


def test_a_fit_ends_while_the_tracker_is_silent_and_lands_later(tiny, tmp_path, mlflow_http):
    with Gate(mlflow_http.uri) as gate:
        gate.mode = "silent"
        sink = MLflowSink(gate.url, experiment_name=mlflow_http.experiment)
        with Tracker(tmp_path / "run", [sink]) as tracker:
            lightning_trainer(tiny, tracker, "best").fit(tiny.Line())
            assert mlflow_http.runs() == []
            gate.mode = "open"

    run = mlflow_http.only_run()
    assert (run.status, run.values("val_loss")) == ("finished", [3, 1, 2])
    assert list(mlflow_http.files(run)) == ["model/v0/epoch=1.ckpt"]


def test_mistakes_are_named():
    from ray_trackers.training.lightning import LightningLogger

    with pytest.raises(TypeError, match="must be a Tracker or None, not str"):
        LightningLogger("runs/first")
    with pytest.raises(ValueError, match="Did you mean 'best'"):
        LightningLogger(upload_checkpoints="bets")
