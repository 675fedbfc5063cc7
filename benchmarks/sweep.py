"""Runs one sweep in this process, and writes what it measured to `figures.json`."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler

from benchmarks.bare_callback import BareCallback
from benchmarks.workload import EXPERIMENT, Workload, trainable


@dataclass
class Probe:
    """What the callback costs the driver."""

    result_seconds: list[float] = field(default_factory=list)
    #: In all the hooks between the sweep's setup and its end.
    hook_seconds: float = 0.0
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
    def wrap(name: str) -> None:
        forward = getattr(callback, name)

        def hook(**info: Any) -> None:
            start = time.perf_counter()
            forward(**info)
            probe.hook_seconds += (seconds := time.perf_counter() - start)
            if name == "on_trial_result":
                probe.result_seconds.append(seconds)

        setattr(callback, name, hook)

    for name in dir(tune.Callback):
        if name.startswith(("on_trial_", "on_step_")):
            wrap(name)
    return callback


def build_callbacks(who: str, workload: Workload, directory: Path, uri: str) -> list[Any]:
    """The imports are on the clock, as a user waits for them too."""
    if who == "none":
        return []
    if who == "sdk":
        places = {"mlflow": uri, "wandb": str(directory)}
        return [BareCallback(*each) for each in places.items() if each[0] in workload.trackers]
    options = {"capture_output": True, "system_metrics": True} if workload.watches else {}
    callbacks = []
    if "wandb" in workload.trackers:
        home = import_module("ray.air.integrations.wandb" if who == "ray" else "ray_trackers")
        callbacks.append(home.WandbLoggerCallback(EXPERIMENT, dir=str(directory), **options))
    if "mlflow" in workload.trackers:
        home = import_module("ray.air.integrations.mlflow" if who == "ray" else "ray_trackers")
        callbacks.append(home.MLflowLoggerCallback(uri, experiment_name=EXPERIMENT, **options))
    if "jsonl" in workload.trackers:
        from ray_trackers import TrackerCallback
        from ray_trackers.sinks import JsonlSink

        callbacks.append(TrackerCallback([JsonlSink()], **options))
    return callbacks


def count_our_cpu_time(figures: dict[str, float]) -> None:
    """Read it just before the supervisor is ended, when it holds that of all which have ended."""
    from ray_trackers.pipeline.client.launching import SupervisorProcess

    terminate = SupervisorProcess.terminate

    def read_and_terminate(started: SupervisorProcess) -> None:
        SupervisorProcess.terminate = terminate
        supervisor, figures["our_cpu_seconds"] = psutil.Process(started.pid), 0.0
        for process in [supervisor, *supervisor.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                figures["our_cpu_seconds"] += sum(process.cpu_times()[:4])
        terminate(started)

    SupervisorProcess.terminate = read_and_terminate


def main(who: str, workload: Workload, directory: Path, uri: str) -> None:
    probe, figures = Probe(), {}
    os.environ["TUNE_RESULT_BUFFER_LENGTH"] = str(workload.buffer)
    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False)
    start, cpu_at_start = time.perf_counter(), time.process_time()
    callbacks = [timed(each, probe) for each in build_callbacks(who, workload, directory, uri)]
    if who == "ours":
        count_our_cpu_time(figures)
    tune.run(
        trainable(workload),
        config={"x": tune.grid_search(list(range(workload.trials))), **workload.config()},
        resources_per_trial={"cpu": 2 / workload.at_once},
        scheduler=PauseEachOnce(workload.trials) if workload.pauses else None,
        storage_path=str(directory),
        reuse_actors=True,
        callbacks=callbacks + [Sampler(probe)] * workload.probes_driver,
        verbose=0,
    )
    if who == "sdk":
        figures["sdk_cpu_seconds"] = sum(callback.finish() for callback in callbacks)
    figures |= {"seconds": time.perf_counter() - start, **probe.peaks}
    figures["driver_cpu_seconds"] = time.process_time() - cpu_at_start
    figures["trial_ms"] = 1000 * probe.hook_seconds / workload.trials
    if times := probe.result_seconds:
        figures["result_ms"] = 1000 * sum(times) / len(times) * len(callbacks)
    ray.shutdown()
    (directory / "figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], Workload(**json.loads(sys.argv[2])), Path(sys.argv[3]), sys.argv[4])
