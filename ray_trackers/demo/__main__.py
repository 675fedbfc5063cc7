"""Runs the sweep. `ray-trackers demo` starts this in an isolated environment."""

from __future__ import annotations

import logging
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from ray_trackers import Image, TrackerCallback
from ray_trackers.demo.spirals import Network, spirals
from ray_trackers.report.building import build_report
from ray_trackers.report.formats import RENDERERS
from ray_trackers.sinks import JsonlSink, MLflowSink, TensorBoardSink, WandbSink

_EPOCHS = 12


class Spirals(tune.Trainable):  # type: ignore[misc]
    def setup(self, config: dict[str, Any]) -> None:
        self.network = Network(config["width"])
        self.training, self.validation = spirals(640, seed=1), spirals(400, seed=2)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        points, labels = self.training
        for batch in list(np.arange(len(labels)).reshape(-1, 32)) * 5:
            self.network.descend(points[batch], labels[batch], self.config["learning_rate"])
        result: dict[str, Any] = {
            "train": self.network.evaluate(*self.training),
            "validation": self.network.evaluate(*self.validation),
        }
        if self.iteration % 3 == 2:
            result["decisions"] = Image(self.network.picture(*self.validation))
        return result

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        np.savez(Path(checkpoint_dir, "weights.npz"), **self.network.weights)  # type: ignore[arg-type]

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        self.network.weights = dict(np.load(Path(checkpoint_dir, "weights.npz")))


def main(directory: Path) -> None:
    name = time.strftime("spirals-%Y%m%d-%H%M%S")
    store = f"sqlite:///{directory / 'mlflow.db'}"
    sinks = [
        MLflowSink(store, experiment_name="spirals", parent_run=True),
        WandbSink("spirals", mode="offline", dir=directory),
        TensorBoardSink(directory / "tensorboard"),
        JsonlSink(directory / "jsonl"),
    ]
    callback = TrackerCallback(sinks, goals={"validation/loss": "min"}, upload_checkpoints="best")
    print("Tuning a small network on three spirals: 8 trials, stopped early by ASHA.", flush=True)
    ray.init(num_cpus=2, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    analysis = tune.run(
        Spirals,
        name=name,
        storage_path=str(directory / "sweeps"),
        config={
            "learning_rate": tune.grid_search([0.03, 0.3, 0.003, 1.0]),
            "width": tune.grid_search([8, 64]),
        },
        metric="validation/loss",
        mode="min",
        scheduler=ASHAScheduler(max_t=_EPOCHS, grace_period=3, reduction_factor=2),
        checkpoint_config={"checkpoint_frequency": 3, "num_to_keep": 1},
        reuse_actors=True,
        callbacks=[callback],
        verbose=0,
    )
    ray.shutdown()
    if analysis.best_trial is not None:
        _show_best(analysis.best_trial)
    sweep = directory / "sweeps" / name
    _show_commands(directory, store, sweep)
    _show_report(sweep, directory / "report.html")


def _show_best(trial: Any) -> None:
    settings = ", ".join(f"{key}={value}" for key, value in trial.config.items())
    scores = trial.last_result["validation"]
    print(f"\nBest trial: {trial} ({settings})")
    print(f"  validation loss {scores['loss']:.3f}, accuracy {scores['accuracy']:.1%}")


def _show_commands(directory: Path, store: str, sweep: Path) -> None:
    def path(*parts: str) -> str:
        return shlex.quote(str(directory.joinpath(*parts)))

    print("\nTo look at the results:")
    print(f"  MLflow       {_program('mlflow')} ui --backend-store-uri {shlex.quote(store)}")
    print(
        f"  W&B          {_program('wandb')} sync {path('wandb')}/offline-run-*  (needs an account)"
    )
    print(f"  TensorBoard  {_program('tensorboard')} --logdir {path('tensorboard')}")
    print(f"  JSONL        tail {path('jsonl')}/*/metrics.jsonl")
    print(f"  Report       {_program('ray-trackers')} report {shlex.quote(str(sweep))}")
    print(f"  Delivery     {_program('ray-trackers')} status {shlex.quote(str(sweep))}")


def _show_report(sweep: Path, page: Path) -> None:
    report = build_report(str(sweep), None, None)
    page.write_bytes(RENDERERS["html"](report).encode())
    print(f"\n{RENDERERS['table'](report)}")
    print(f"The whole report, with charts: {page.as_uri()}")


def _program(name: str) -> str:
    """Spell out the path of a program in a virtual environment that is not activated."""
    beside_python = Path(sys.executable).with_name(name)
    is_needed = beside_python.exists() and shutil.which(name) != str(beside_python)
    return shlex.quote(str(beside_python)) if is_needed else name


if __name__ == "__main__":
    main(Path(sys.argv[1]))
