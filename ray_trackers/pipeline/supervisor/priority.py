"""Giving way to trials for the CPU, without being left with none. It reads Linux's `/proc`."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

import psutil

#: Against one busy session, this leaves about a third of a core.
_GROUP_NICENESS = 7
#: A process starves if, at so many looks in a row, it wanted the CPU and got less than this share.
_LOOKS, _LOOK_SECONDS, _LEAST_SHARE = 4, 1.0, 0.05


def lower_group_priority() -> None:
    """Where Linux shares the CPU out by session, a niceness counts only within our own session."""
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(_GROUP_NICENESS))


def wants_cpu(pid: int) -> bool:
    """Tell whether a thread of a process, or of its children, is running or waiting for a core."""
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):  # It has just ended.
                if (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                    return True
                if any(map(wants_cpu, map(int, (thread / "children").read_bytes().split()))):
                    return True
    return False


class StarvationWatch:
    """Work of normal priority on every core leaves a process that gives way to trials 1% of one."""

    def __init__(self, pid: int) -> None:
        self._pid, self._looked_at = pid, time.monotonic()
        #: The time and its CPU time at each of the last looks, while it has wanted the CPU.
        self._looks: list[tuple[float, float]] = []

    def is_starving(self) -> bool:
        if (now := time.monotonic()) < self._looked_at + _LOOK_SECONDS:
            return False
        self._looked_at, earlier, self._looks = now, self._looks[1 - _LOOKS :], []
        with contextlib.suppress(psutil.Error, OSError):
            if wants_cpu(self._pid):
                process = psutil.Process(self._pid)
                family = [process, *process.children()]
                self._looks = [*earlier, (now, sum(sum(p.cpu_times()[:4]) for p in family))]
        if len(self._looks) < _LOOKS:
            return False
        (first_at, first_used), (_, used) = self._looks[0], self._looks[-1]
        return used - first_used < _LEAST_SHARE * (now - first_at)
