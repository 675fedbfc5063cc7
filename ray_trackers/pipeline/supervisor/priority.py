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
#: Processes starve if, over this time, a thread waits for a core for more than half of it, and
#: all together get less than this share.
_STARVING_SECONDS, _LEAST_SHARE = 3.0, 0.05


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


def wants_cpu(pid: int, *, or_disk: bool = False) -> bool:
    """Tell whether a thread of a process, or of its children, is running or waiting for a core."""
    states = (stat.rpartition(") ")[2] for _, stat in _of_each_thread(pid, "stat"))
    return any(state.startswith(("R", "D") if or_disk else "R") for state in states) or any(
        wants_cpu(child, or_disk=or_disk) for child in _children(pid)
    )


class StarvationWatch:
    """Work of normal priority on every core leaves 1% of one to a process that is very nice."""

    def __init__(self) -> None:
        self._looked_at, self._used = -math.inf, 0.0
        self._pids: list[int] = []
        #: How long each thread had waited for a core, by its id.
        self._waited: dict[str, float] = {}

    def are_starving(self, pids: list[int]) -> bool:
        now, is_same = time.monotonic(), pids == self._pids
        if not pids or (seconds := now - self._looked_at) < _STARVING_SECONDS:
            return False
        family = [member for pid in pids for member in (pid, *_children(pid))]
        try:
            used = sum(sum(psutil.Process(pid).cpu_times()[:4]) for pid in family)
        except (psutil.Error, OSError):  # One has just ended.
            return False
        threads = (each for pid in family for each in _of_each_thread(pid, "schedstat"))
        waited = {thread: int(text.split()[1]) / 1e9 for thread, text in threads}
        longest = max((waited[t] - self._waited.get(t, 0.0) for t in waited), default=0.0)
        is_starved = longest > seconds / 2 and used - self._used < _LEAST_SHARE * seconds
        self._looked_at, self._used, self._pids, self._waited = now, used, pids, waited
        return is_same and is_starved


def _children(pid: int) -> list[int]:
    """psutil would read the whole table of processes for this."""
    return [int(child) for _, text in _of_each_thread(pid, "children") for child in text.split()]


def _of_each_thread(pid: int, name: str) -> Iterator[tuple[str, str]]:
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            path = f"/proc/{pid}/task/{thread}/{name}"
            with contextlib.suppress(OSError), open(path, errors="replace") as file:
                yield thread, file.read()
