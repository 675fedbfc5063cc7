"""Inside a Tune trial, a cluster-wide `TrainCallback` logs to the trial's run and makes none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import ray.train

from ray_trackers.common.errors import guarded
from ray_trackers.events.records import Status
from ray_trackers.ray_train.hooks import Hooks, warn
from ray_trackers.tracker import Tracker
from ray_trackers.tune.trial_tracker import attached_kinds, trial_tracker


class TrialReports(Hooks):
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def reported(self, metrics: Mapping[str, Any], checkpoint: Any, *, validated: bool) -> None:
        self._tracker.log(metrics)

    def ended(self, status: Status) -> None:
        self._tracker.flush()

    def __reduce__(self) -> Any:
        return ray.train.UserCallback, ()  # Train sends its callbacks on to every worker.


def pickled_stand_in(own_callbacks: Iterable[object]) -> tuple[Any, ...]:
    """Return what a controller gets in place of a callback that has no run of its own."""
    with guarded("Train's reports are missing from the trial's run", warn):
        from ray.tune.integration.ray_train import TuneReportCallback

        are_logged = any(isinstance(each, TuneReportCallback | Hooks) for each in own_callbacks)
        if not are_logged and attached_kinds():
            return TrialReports, (trial_tracker().scope("train"),)
    return ray.train.UserCallback, ()
