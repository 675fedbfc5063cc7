"""What held at one result besides its value, for the results that a run can be judged by."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ray_trackers.events.routing import ITERATION

#: Tune puts the name of a function's checkpoint into the result that it came with.
CHECKPOINT_KEY = "checkpoint_dir_name"


@dataclass
class Moment:
    step: float
    #: Tune's count of reports.
    iteration: Any
    #: Flat or nested.
    config: Mapping[str, Any]
    #: Relative to the run's directory. None also once a later result has written over it.
    checkpoint: str | None = None


class Moments:
    """Follows a run's results, and keeps the last moment of each key in `kept`.

    A metric is kept under its name and axis, and a key of the summary with the axis "".
    """

    def __init__(self, kept: dict[tuple[str, str], Moment]) -> None:
        self._kept = kept
        self._last = Moment(0, None, {})
        self._by_checkpoint: dict[str, Moment] = {}

    def add(
        self,
        step: float,
        axis: str,
        metrics: Iterable[tuple[str, Any]],
        values: Mapping[str, Any],
        config: Mapping[str, Any],
    ) -> None:
        self._last = moment = Moment(step, values.get(ITERATION, self._last.iteration), config)
        for name, value in metrics:
            if value is not None:
                self._kept[name, axis] = moment
        if isinstance(folder := values.get(CHECKPOINT_KEY), str) and folder:
            self.add_checkpoint(folder, step)

    def add_checkpoint(self, folder: str, step: float | None) -> None:
        if earlier := self._by_checkpoint.pop(folder, None):
            earlier.checkpoint = None
        if step == self._last.step:
            self._last.checkpoint, self._by_checkpoint[folder] = folder, self._last

    def add_summary(self, keys: Iterable[str]) -> None:
        """A goal's best value is journalled straight after its result."""
        self._kept.update({(key, ""): self._last for key in keys})
