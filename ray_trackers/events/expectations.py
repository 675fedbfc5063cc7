"""Noticing that `goals` or `step_key` names a key which the results do not have."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterable, Mapping

from ray_trackers.common.spelling import nearest
from ray_trackers.events.records import Scalar
from ray_trackers.events.selection import Selection

#: Enough to find the one that was meant.
_MAX_REMEMBERED = 2_000
_NOT_LOGGED = " It is left out by includes or excludes."


class Expectations:
    """Watches all results of a run or a sweep, and warns once for each key that is missing.

    A goal may be reported rarely, so it counts as missing only at the end; or as soon as a key
    turns up that differs from it in case and punctuation alone. That proves nothing in a run
    that both reports and logs: Transformers logs `eval/loss`, and then reports `eval_loss`.
    """

    def __init__(
        self, goals: Iterable[str], selection: Selection, warn: Callable[[str], None]
    ) -> None:
        self._awaited = list(goals)
        self._selection, self._warn = selection, warn
        self._seen: dict[str, None] = {}
        self._step_key_was_missed = self._has_two_sources = False
        self._lock = threading.Lock()

    @property
    def is_waiting(self) -> bool:
        return bool(self._awaited)

    def see(self, values: Mapping[str, Scalar], *, is_aside: bool = False) -> None:
        """`is_aside` says that they were logged, in a run that also reports to Ray."""
        if not self._awaited:
            return
        with self._lock:
            self._has_two_sources |= is_aside
            self._awaited = [goal for goal in self._awaited if not _is_number(values.get(goal))]
            if len(self._seen) < _MAX_REMEMBERED and (new := values.keys() - self._seen.keys()):
                self._seen |= dict.fromkeys(new)
                lookalikes = set() if self._has_two_sources else new - set(self._awaited)
                spellings = set(map(_letters, lookalikes))
                self._give_up([goal for goal in self._awaited if _letters(goal) in spellings])

    def finish(self) -> None:
        with self._lock:
            self._give_up(list(self._awaited) if self._seen else [])

    def miss_step_key(self, key: str, values: Mapping[str, Scalar], axis: str) -> None:
        if not self._step_key_was_missed:
            self._step_key_was_missed = True
            hint = _hint(key, values)
            self._warn(f"a result has no number for step_key {key!r}; using {axis}.{hint}")

    def _give_up(self, goals: list[str]) -> None:
        for goal in goals:
            self._awaited.remove(goal)
            is_logged = self._selection.included(goal) and not self._selection.excluded(goal)
            hint = _hint(goal, self._seen) if is_logged else _NOT_LOGGED
            self._warn(f"no result has a number for the goal {goal!r}, so none is the best.{hint}")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", str(key)).lower()


def _hint(wanted: str, keys: Iterable[str]) -> str:
    spellings = {_letters(key): key for key in keys if key != wanted}
    found = nearest(_letters(wanted), spellings, cutoff=0.0)
    return "" if found is None else f" The nearest key is {spellings[found]!r}."
