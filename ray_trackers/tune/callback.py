"""`TrackerCallback`: Tune's hooks, none of which ever raises into a running sweep."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from ray.tune.logger import LoggerCallback

from ray_trackers.common import limits
from ray_trackers.common.secrets import explain
from ray_trackers.events.routing import DROPPED, TO_CONFIG, Router
from ray_trackers.events.selection import Selection
from ray_trackers.pipeline.client.connection import SupervisorConnection
from ray_trackers.runs.yaml_config import read_arguments
from ray_trackers.sinks.destinations import check_sinks, prepare_sinks
from ray_trackers.sinks.preloading import start_lookups
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.tune.best_trial import tune_objective
from ray_trackers.tune.not_for_train import NotForTrain
from ray_trackers.tune.settings import UploadPolicy, check_settings
from ray_trackers.tune.sweep import Sweep
from ray_trackers.tune.usage_statistics import leave_uncounted


class TrackerCallback(NotForTrain, LoggerCallback):  # type: ignore[misc]
    """Logs a sweep to several trackers at once, through one logging process for each trial.

    Args:
        sinks: Where to log.
        includes: Log only these keys: names, prefixes or globs, at any depth.
        excludes: Never log these keys, in results or in the config.
        log_config: Also chart the config's numbers with each result.
        step_key: The x axis. Default: `timesteps_total` if reported, else `training_iteration`.
        goals: Such as `{"loss": "min"}`, for `best/loss` in each run's summary. The first goal
            also says which checkpoint and which trial are the best.
        upload_checkpoints: True or "all"; "last" or "best", which upload one when the trial
            ends; or "reference", for each checkpoint's URI alone. With no goals, "best" takes
            Tune's metric and mode for its goal.
        upload_timeout: The most seconds to wait for delivery at the experiment's end.
        max_processes: The cap on live logging processes. Other trials wait their turn on disk.
        capture_output: Give each run what its trial prints.
        system_metrics: Chart the CPU, memory and GPU use of each trial's own processes.
        register_model: When the sweep ends, register the best trial's best checkpoint under this
            name, with the alias "best". It goes by the first goal, or else by Tune's metric.
    """

    #: Result keys that describe the run and are not charted. Both names are Ray's.
    AUTO_CONFIG_KEYS: ClassVar[list[str]] = list(TO_CONFIG)
    _exclude_results: ClassVar[list[str]] = list(DROPPED)

    _sweep: Sweep | None = None

    def __init__(
        self,
        sinks: Iterable[Sink],
        *,
        includes: Iterable[str] | None = None,
        excludes: Iterable[str] | None = None,
        log_config: bool = False,
        step_key: str | None = None,
        goals: Mapping[str, str] | None = None,
        upload_checkpoints: UploadPolicy = False,
        upload_timeout: float | None = limits.UPLOAD_TIMEOUT_SECONDS,
        max_processes: int = limits.MAX_PROCESSES,
        capture_output: bool = False,
        system_metrics: bool = False,
        register_model: str | None = None,
    ) -> None:
        self._sinks = check_sinks(sinks)
        self._settings = check_settings(
            includes,
            excludes,
            log_config,
            step_key,
            goals,
            upload_checkpoints,
            upload_timeout,
            max_processes,
            capture_output=capture_output,
            system_metrics=system_metrics,
            register_model=register_model,
        )
        SupervisorConnection.expect([sink.kind for sink in self._sinks])
        start_lookups(self._sinks)
        leave_uncounted(TrackerCallback)

    @staticmethod
    def from_yaml(path: str | os.PathLike[str]) -> TrackerCallback:
        """Build a callback from a file of these arguments, in which `${NAME}` is a variable."""
        return read_arguments(path, TrackerCallback)

    def setup(self, *args: Any, **info: Any) -> None:
        """Raise on any mistake that shows before a trial starts, and start the supervisor."""
        if self._sweep is not None:  # Its `tune.run` was cut short by an exception.
            self._sweep.abandon()
            self._sweep = None
        settings = self._settings.with_objective(tune_objective())
        selection = Selection(settings.includes, settings.excludes)
        router = Router(selection, settings.step_key, self.AUTO_CONFIG_KEYS, self._exclude_results)
        self._sweep = Sweep(prepare_sinks(self._sinks), settings, router)

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._safely(lambda sweep: sweep.begin(trials))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._safely(Sweep.after_step)

    def log_trial_start(self, trial: Any) -> None:
        self._safely(lambda sweep: sweep.start(trial))

    def log_trial_result(self, iteration: int, trial: Any, result: Mapping[str, Any]) -> None:
        self._safely(lambda sweep: sweep.result(trial, result))

    def on_checkpoint(
        self, iteration: int, trials: list[Any], trial: Any, checkpoint: Any, **info: Any
    ) -> None:
        # Not `log_trial_save`, before which `num_to_keep` has had its turn.
        if checkpoint is not None:
            self._safely(lambda sweep: sweep.checkpoint(trial, checkpoint))

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._safely(lambda sweep: sweep.failure(trial))

    def log_trial_end(self, trial: Any, failed: bool = False) -> None:
        if failed:
            self._safely(lambda sweep: sweep.failure(trial))
        self._safely(lambda sweep: sweep.end_soon(trial, "failed" if failed else "finished"))

    def on_experiment_end(self, trials: list[Any], **info: Any) -> None:
        if self._sweep is not None:
            try:
                self._safely(lambda sweep: sweep.finish(trials))
            finally:
                self._sweep = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sweep"}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._sinks!r})"

    def _safely(self, action: Callable[[Sweep], object]) -> None:
        if self._sweep is None:  # A wrapper or a subclass did not pass `setup` on.
            TrackerCallback.setup(self)
        assert self._sweep is not None
        try:
            action(self._sweep)
        except Exception as error:
            self._sweep.warn(f"the sweep goes on after {type(error).__name__}: {explain(error)}")
