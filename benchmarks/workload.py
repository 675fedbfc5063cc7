"""The shape of a benchmark's sweep, and the trial that runs in it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

EXPERIMENT = "benchmark"


@dataclass(frozen=True)
class Workload:
    trials: int
    results: int
    metrics: int
    #: "mlflow", "mlflow server", "wandb", "jsonl", or "mlflow and wandb".
    trackers: str
    #: The CPU time that a trial spends before each result, and the time that it sleeps.
    work_seconds: float = 0.0
    sleep_seconds: float = 0.0
    config_values: int = 0
    at_once: int = 2
    pauses: bool = False
    #: Tune fetches this many results from a trial at a time.
    buffer: int = 1
    #: With `capture_output` and `system_metrics`.
    watches: bool = False
    #: Sample the driver's memory, threads and files, which takes time.
    probes_driver: bool = False

    def __str__(self) -> str:
        shape = f"{self.trials} x {self.results} x {self.metrics}"
        return f"{shape}, {self.trackers}" + (", CPU-bound" if self.work_seconds else "")

    def config(self) -> dict[str, Any]:
        """Return a config that is nested, and mixed in its types, as RLlib's is."""
        samples = [0.1, 128, "name", None, True, [64, 64]]
        config: dict[str, Any] = {}
        for index in range(self.config_values):
            config.setdefault(f"group{index % 12}", {})[f"option{index}"] = samples[index % 6]
        return config


def trainable(workload: Workload) -> Callable[[dict[str, Any]], None]:
    """The workload stays out of the config, which Tune copies into each result."""

    def train(config: dict[str, Any]) -> None:
        from ray import tune

        for step in range(workload.results):
            until = time.thread_time() + workload.work_seconds
            while time.thread_time() < until:
                sum(range(10_000))
            if workload.sleep_seconds:
                time.sleep(workload.sleep_seconds)
            tune.report(
                {f"metric{k}": config["x"] + step + k / 100 for k in range(workload.metrics)}
            )

    return train
