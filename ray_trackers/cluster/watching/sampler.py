"""When to measure a process, and turning what was measured into results."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from ray_trackers.common import limits
from ray_trackers.events.flattening import Flat
from ray_trackers.events.records import SYSTEM, SYSTEM_AXIS, Scalar
from ray_trackers.recording.recorder import Recorder

#: To measure a large process takes a while. Past a first allowance, it gets this share of a core.
_FREE_SECONDS, _LARGEST_SHARE = 0.05, 0.003
#: CPU time is counted in ticks, so over a shorter span its rate is mostly noise.
_SHORTEST_SECONDS = 0.5


class UsageSampler:
    """One process's samples: each second at first, so that a short run has some too."""

    def __init__(
        self,
        recorder: Recorder,
        excluded: Callable[[str], bool],
        prefix: str,
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self._recorder, self._excluded, self._prefix = recorder, excluded, f"{SYSTEM}/{prefix}"
        self._began = self._due_at = time.monotonic()
        self._last: dict[str, Any] | None = None
        self._has_written, self._spent = False, 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def add(self, usage: dict[str, Any]) -> None:
        for problem in usage["gpu_problems"]:
            self._warn(f"system_metrics leaves out some GPUs: {problem}")
        last, self._last, now = self._last, usage, time.monotonic()
        pause = max(_SHORTEST_SECONDS, min(limits.SYSTEM_METRICS_SECONDS, (now - self._began) / 5))
        self._spent += usage["cost_seconds"]
        self._due_at = max(
            now + pause, self._began + (self._spent - _FREE_SECONDS) / _LARGEST_SHARE
        )
        if last is None:
            self._due_at = now + _SHORTEST_SECONDS
            return
        # A descendant that was orphaned takes its seconds along.
        cores = max(0.0, usage["cpu_seconds"] - last["cpu_seconds"]) / (usage["at"] - last["at"])
        share = min(100.0, 100 * cores / usage["cpus"])
        self._write(
            usage["values"] | {"cpu_utilization_percentage": share, "cpu_cores_used": cores}
        )

    def finish(self) -> None:
        """A process that was measured only once has no rate, but it has a size."""
        if self._last and not self._has_written:
            self._write(self._last["values"])

    def _write(self, measured: dict[str, float]) -> None:
        self._has_written = True
        named = ((self._prefix + name, round(value, 2)) for name, value in measured.items())
        values: dict[str, Scalar] = {key: v for key, v in named if not self._excluded(key)}
        if values:
            seconds = max(0, round(time.time() - self._recorder.history.info.started))
            self._recorder.result(Flat(values, {}), seconds, SYSTEM_AXIS, SYSTEM)
