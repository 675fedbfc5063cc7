"""The series `config/<key>`, for a value that a run's own code changes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ray_trackers.events.flattening import Flat
from ray_trackers.events.records import LOGGED_AXIS, SYSTEM
from ray_trackers.events.selection import CONFIG_PREFIX
from ray_trackers.events.steps import EXACT, last_step
from ray_trackers.recording.recorder import Recorder
from ray_trackers.recording.series_names import REPORTED
from ray_trackers.runs.host import RunHost

_SCOPE = CONFIG_PREFIX.rstrip("/")


class ConfigChart:
    """Gives each change a point, at the step that the run has reached.

    Where Ray reports, each report charts the changed values. So there a point waits, and is
    written only if the run ends with no further report.
    """

    def __init__(self, recorder: Recorder, host: RunHost) -> None:
        self._recorder, self._host = recorder, host
        #: Each point's values and step.
        self._waiting: list[tuple[dict[str, Any], float]] = []

    def changed(self, keys: Iterable[str]) -> None:
        if values := self._host.router.charted_config(self._recorder.history.config, keys):
            self._waiting.append((values, self._step_on(LOGGED_AXIS)))
        if not self._host.has_reports:
            self.write()

    def reported(self) -> None:
        self._waiting = []

    def write(self) -> None:
        waiting, self._waiting = self._waiting, []
        axes = [axis for axis, scope in list(self._recorder.history.steps) if scope != SYSTEM]
        source_of = self._host.series_names.source_of
        of_reports = [axis.removesuffix(EXACT) for axis in axes if source_of(axis) == REPORTED]
        for values, step in waiting:
            axis = of_reports[-1] if of_reports else LOGGED_AXIS
            step = self._step_on(axis) if of_reports else step
            self._recorder.result(Flat(values), step, axis, _SCOPE)

    def _step_on(self, axis: str) -> float:
        """Return the last step outside any scope, or else that of the scope that is furthest."""
        steps = dict(self._recorder.history.steps)
        if (unscoped := last_step(axis, "", steps)) is not None:
            return unscoped
        return max((last_step(axis, scope, steps) or 0 for _, scope in steps), default=0)
