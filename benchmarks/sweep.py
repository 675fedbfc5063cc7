"""Runs one sweep in this process, and writes what it measured to `figures.json`."""

from __future__ import annotations

import json
import logging
import os
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler

from benchmarks.workload import EXPERIMENT, Workload, report_results


@dataclass
class Probe:
    """What the callback costs the driver."""

    result_seconds: list[float] = field(default_factory=list)
    peaks: dict[str, float] = field(default_factory=dict)
    next_sample: float = 0.0

    def sample(self) -> None:
        if time.monotonic() >= self.next_sample:
            self.next_sample = time.monotonic() + 0.5
            driver = psutil.Process()
            now = {"rss_mb": driver.memory_info().rss / 1e6, "files": driver.num_fds()}
            now["threads"] = driver.num_threads()
            self.peaks = {key: max(value, self.peaks.get(key, 0)) for key, value in now.items()}


class Sampler(tune.Callback):
    def __init__(self, probe: Probe) -> None:
        self._probe = probe

    def on_step_end(self, **info: Any) -> None:
        self._probe.sample()


class PauseEachOnce(FIFOScheduler):
    """Pauses each trial after its first result, and resumes none until all are paused."""

    def __init__(self, trials: int) -> None:
        super().__init__()
        self._trials, self._paused = trials, set()

    def on_trial_result(self, tune_controller: Any, trial: Any, result: Any) -> str:
        is_first = trial.trial_id not in self._paused
        self._paused.add(trial.trial_id)
        return self.PAUSE if is_first else self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        all_paused = len(self._paused) == self._trials
        return super().choose_trial_to_run(tune_controller) if all_paused else None


def timed(callback: Any, probe: Probe) -> Any:
    forward = callback.on_trial_result

    def on_trial_result(**info: Any) -> None:
        start = time.perf_counter()
        forward(**info)
        probe.result_seconds.append(time.perf_counter() - start)

    callback.on_trial_result = on_trial_result
    return callback


def callback_builder(who: str, workload: Workload, directory: Path, uri: str) -> Any:
    """Import what `who` needs now, off the clock, and return what builds the callbacks."""
    if who == "none":
        return list
    options = {}
    if who == "ray":
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.air.integrations.wandb import WandbLoggerCallback
    else:
        from ray_trackers import MLflowLoggerCallback, WandbLoggerCallback

        options = {"max_processes": workload.max_processes} if workload.max_processes else {}

    def build() -> list[Any]:
        callbacks = []
        if "mlflow" in workload.trackers:
            callbacks.append(MLflowLoggerCallback(uri, experiment_name=EXPERIMENT, **options))
        if "wandb" in workload.trackers:
            callbacks.append(WandbLoggerCallback(EXPERIMENT, dir=str(directory), **options))
        return callbacks

    return build


def main(who: str, workload: Workload, directory: Path, uri: str) -> None:
    build, probe = callback_builder(who, workload, directory, uri), Probe()
    os.environ["TUNE_RESULT_BUFFER_LENGTH"] = str(workload.buffer)
    ray.init(num_cpus=2, include_dashboard=False, logging_level=logging.ERROR)
    start = time.perf_counter()
    callbacks = [timed(callback, probe) for callback in build()]
    tune.run(
        report_results,
        config={"workload": vars(workload), **workload.config()},
        num_samples=workload.trials,
        resources_per_trial={"cpu": 2 / workload.at_once},
        scheduler=PauseEachOnce(workload.trials) if workload.pauses else None,
        storage_path=str(directory),
        reuse_actors=True,
        callbacks=[*callbacks, Sampler(probe)],
        verbose=0,
    )
    figures = {"seconds": time.perf_counter() - start, **probe.peaks}
    if times := probe.result_seconds:
        figures["result_ms"] = 1000 * sum(times) / len(times)
    ray.shutdown()
    (directory / "figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], Workload(**json.loads(sys.argv[2])), Path(sys.argv[3]), sys.argv[4])
