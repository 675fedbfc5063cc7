"""Which keys are read: a run's own measurements, and bookkeeping only where it is asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ray_trackers.events.records import SYSTEM
from ray_trackers.events.routing import ATTEMPT
from ray_trackers.events.selection import CONFIG_PREFIX
from ray_trackers.readers.tune_files import PLUMBING_KEYS, TEXT_KEYS

#: How far a trial got. These are read, but left out of what is shown to people.
PROGRESS_KEYS = frozenset(
    {"episodes_total", "time_this_iter_s", "time_total_s", "timesteps_total", "training_iteration"}
)
_TUNES_OWN = PLUMBING_KEYS | {ATTEMPT}
# What `log_sys_usage` adds.
_NODE_USAGE = ("perf/cpu_util_percent", "perf/ram_util_percent", "perf/gpu_util", "perf/vram_util")


class Focus:
    """Keeps every measurement and the bookkeeping that is `asked` for, or `only` what is."""

    def __init__(self, asked: Callable[[str], bool] = lambda _: False, *, only: bool = False):
        self._asked, self.only = functools.cache(asked), only
        #: The keys of the last row, and those kept. Most rows have the same as the one before.
        self._last: tuple[tuple[object, ...], list[str]] = ((), [])

    def keeps(self, name: str, *, from_tune: bool) -> bool:
        if from_tune and (name in TEXT_KEYS or name.startswith(CONFIG_PREFIX)):
            return False
        return self._asked(name) or not (self.only or is_bookkeeping(name, from_tune=from_tune))

    def of(self, values: Mapping[str, Any], *, from_tune: bool) -> list[tuple[str, Any]]:
        if (keys := (from_tune, *values)) != self._last[0]:
            self._last = keys, [name for name in values if self.keeps(name, from_tune=from_tune)]
        return [(name, values[name]) for name in self._last[1]]


def is_bookkeeping(name: str, *, from_tune: bool) -> bool:
    """Outside Tune, a `timestamp` or a `done` is the user's own."""
    if name.startswith(f"{SYSTEM}/"):
        return True
    return from_tune and (
        name in _TUNES_OWN or name in TEXT_KEYS or name.startswith((CONFIG_PREFIX, *_NODE_USAGE))
    )


def is_from_tune(values: Mapping[str, Any]) -> bool:
    """Recognise a result of Tune's in another tool's file."""
    return "time_since_restore" in values or "time_this_iter_s" in values
