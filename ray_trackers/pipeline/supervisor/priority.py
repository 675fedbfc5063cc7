"""Giving way to trials for the CPU, without being left with none. It uses Linux's `/proc`."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

#: Against one busy session, this leaves about a third of a core.
_GROUP_NICENESS = 7
#: After delivery was behind, the group keeps its normal priority this long.
_CATCHING_UP_SECONDS = 10.0
#: Processes starve if, at so many looks in a row, they want the CPU and get less than this share.
_LOOKS, _LOOK_SECONDS, _LEAST_SHARE = 4, 1.0, 0.05


class GroupPriority:
    """Linux may share the CPU out by session. A process's niceness then counts only within ours."""

    def __init__(self) -> None:
        self._niceness, self._behind_at = 0, -math.inf

    def adjust(self, *, is_behind: bool) -> None:
        now = time.monotonic()
        self._behind_at = now if is_behind else self._behind_at
        wanted = _GROUP_NICENESS * (now > self._behind_at + _CATCHING_UP_SECONDS)
        if wanted != self._niceness:
            try:
                Path("/proc/self/autogroup").write_text(str(wanted))
            except BlockingIOError:  # Linux takes ten such changes a second, from all users.
                return
            except OSError:  # This system has no such groups.
                pass
            self._niceness = wanted


def wants_cpu(pid: int) -> bool:
    """Tell whether a thread of a process, or of its children, is running or waiting for a core."""
    states = (stat.rpartition(") ")[2] for stat in _of_each_thread(pid, "stat"))
    return any(state.startswith("R") for state in states) or any(map(wants_cpu, _children(pid)))


class StarvationWatch:
    """Work of normal priority on every core leaves 1% of one to a process that is very nice."""

    def __init__(self) -> None:
        self._looked_at = -math.inf
        self._pids: list[int] = []
        #: The time, and the processes' CPU time, at each of the last looks.
        self._looks: list[tuple[float, float]] = []

    def are_starving(self, pids: list[int]) -> bool:
        if (now := time.monotonic()) < self._looked_at + _LOOK_SECONDS:
            return False
        earlier = self._looks[1 - _LOOKS :] if pids == self._pids else []
        self._looked_at, self._pids, self._looks = now, pids, []
        with contextlib.suppress(psutil.Error, OSError):
            if any(map(wants_cpu, pids)):
                self._looks = [*earlier, (now, sum(map(_cpu_seconds, pids)))]
        if len(self._looks) < _LOOKS:
            return False
        (first_at, first_used), (_, used) = self._looks[0], self._looks[-1]
        return used - first_used < _LEAST_SHARE * (now - first_at)


def _cpu_seconds(pid: int) -> float:
    return float(sum(psutil.Process(pid).cpu_times()[:4]) + sum(map(_cpu_seconds, _children(pid))))


def _children(pid: int) -> list[int]:
    """psutil would read the whole table of processes for this."""
    return [int(child) for text in _of_each_thread(pid, "children") for child in text.split()]


def _of_each_thread(pid: int, name: str) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            path = f"/proc/{pid}/task/{thread}/{name}"
            with contextlib.suppress(OSError), open(path, errors="replace") as file:
                yield file.read()
