"""Telling a process that was killed now and then from one that cannot run."""

from __future__ import annotations

from collections import deque

from ray_trackers.common import limits


class Crashes:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=limits.MAX_CRASHES)

    def __len__(self) -> int:
        return len(self._times)

    def is_one_too_many(self, now: float) -> bool:
        """Count a crash, and tell whether to give up."""
        self._times.append(now)
        is_full = len(self._times) == limits.MAX_CRASHES
        return is_full and now - self._times[0] < limits.CRASH_WINDOW_SECONDS
