"""`TrackerCallback`: Tune's hooks, none of which ever raises into a running sweep."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from ray.tune.logger import LoggerCallback

from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings
from ray_trackers.common.pickling import Stored
from ray_trackers.events.routing import DROPPED, TO_CONFIG, Router
from ray_trackers.pipeline.client.connection import SupervisorConnection
from ray_trackers.runs.cluster_config import (
    JOURNAL_NAME,
    NOT_TRACKED,
    ConfiguredCallback,
    live_place_of,
)
from ray_trackers.runs.host import RunHost
from ray_trackers.runs.settings import takes_options
from ray_trackers.runs.yaml_config import read_arguments
from ray_trackers.sinks.destinations import prepare_sinks
from ray_trackers.sinks.preloading import start_lookups
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.tune.best_model import A_METRIC
from ray_trackers.tune.cluster_wide import arguments_of_rays, note_that_sweeps_are_tracked
from ray_trackers.tune.run_frame import RunFrame, read_run_frame
from ray_trackers.tune.sweep import Sweep
from ray_trackers.tune.usage_statistics import leave_uncounted


class TrackerCallback(Stored, ConfiguredCallback, LoggerCallback):  # type: ignore[misc]
    """Logs a sweep to several trackers at once, through one logging process for each trial.

    Args:
        sinks: Where to log. With no arguments, all come from the file in `RAY_TRACKERS_CONFIG`.
        **options: The shared options, such as `excludes`, `goals` and `upload_checkpoints`.
            `docs/callbacks.md` lists them.
    """

    #: Result keys that describe the run and are not charted. Both names are Ray's.
    AUTO_CONFIG_KEYS: ClassVar[list[str]] = list(TO_CONFIG)
    _exclude_results: ClassVar[list[str]] = list(DROPPED)

    _sweep: Sweep | None = None

    @takes_options()
    def __init__(self, sinks: Iterable[Sink] | None = None, **options: Any) -> None:
        self._configure(sinks, options)
        if self._sinks:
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
        frame = read_run_frame(Warnings())
        if not self._is_cluster_wide:
            self._start(frame)
            return
        with guarded(NOT_TRACKED, Warnings()):
            note_that_sweeps_are_tracked()
            rays, has_metric = arguments_of_rays(frame.callbacks), frame.objective is not None
            self._configure_for_job(frame.callbacks, has_metric=has_metric, others=rays)
            if self._sinks or self._settings.alerts or self._settings.stop_on_nan:
                self._start(frame)

    def _start(self, frame: RunFrame) -> None:
        settings = self._settings
        if settings.upload_checkpoints == "best" and not settings.goals:
            if frame.objective is None:
                raise ValueError(f"upload_checkpoints='best' needs {A_METRIC}")
            settings = settings.with_goal(frame.objective)
        router = Router(
            settings.selection, settings.step_key, self.AUTO_CONFIG_KEYS, self._exclude_results
        )
        host = RunHost(sinks := prepare_sinks(self._sinks), settings, router)
        host.journal_name = JOURNAL_NAME if self._is_cluster_wide else None
        takes_all = self._is_cluster_wide and not settings.includes
        self._sweep = Sweep(host, frame, [*map(live_place_of, sinks)] if takes_all else ())

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._safely(lambda sweep: sweep.begin(trials))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._safely(Sweep.after_step)

    def log_trial_start(self, trial: Any) -> None:
        self._safely(lambda sweep: sweep.start(trial))

    def log_trial_result(self, iteration: int, trial: Any, result: Mapping[str, Any]) -> None:
        self._safely(lambda sweep: sweep.run_of(trial).result(result))

    def on_checkpoint(
        self, iteration: int, trials: list[Any], trial: Any, checkpoint: Any, **info: Any
    ) -> None:
        # Not `log_trial_save`, before which `num_to_keep` has had its turn.
        if checkpoint is not None:
            self._safely(lambda sweep: sweep.run_of(trial).saved(checkpoint))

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
        if self._sweep is None and self._is_cluster_wide:  # It has nothing to log.
            return
        if self._sweep is None:  # A wrapper or a subclass did not pass `setup` on.
            TrackerCallback.setup(self)
        assert self._sweep is not None
        with guarded("the sweep goes on after an error", self._sweep.warn):
            action(self._sweep)
