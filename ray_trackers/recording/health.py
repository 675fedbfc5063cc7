"""Whether a run still reports, and reports numbers. Its recorder notes, and a monitor asks."""

from __future__ import annotations

import functools
import math
import re
import time
from collections.abc import Mapping, Sequence

from ray_trackers.common import limits
from ray_trackers.events.records import Scalar

#: With fewer results, a run has shown no pace of its own.
_SETTLED_RESULTS = 3
_LOSS = re.compile(r"(?!config/|.*best)(.*[/_. -])?loss(/.*)?", re.IGNORECASE)


class Health:
    #: The keys that must not turn NaN. With none, those that are named as losses.
    goals: Sequence[str] = ()
    is_live = False
    #: The first goal that was NaN.
    nan_key: str | None = None

    def __init__(self) -> None:
        self._non_finite: tuple[str, float, float] | None = None
        self._was_nan_before = self._is_nan_told = self._is_stall_told = False
        self._had_numbers: set[str] = set()
        self._results, self._last_at, self._is_starting = 0, 0.0, True
        #: The longest waits for a result: after a start, and after another result.
        self._longest_start = self._longest_gap = 0.0

    def start(self) -> None:
        """Note a start: the first, or one after a pause or a failure."""
        self._last_at, self._is_starting, self._is_stall_told = time.monotonic(), True, False
        self.is_live = True

    def note(self, values: Mapping[str, Scalar], step: float) -> None:
        now = time.monotonic()
        if self._is_starting:
            self._longest_start = max(self._longest_start, now - self._last_at)
        elif now - self._last_at > self._longest_gap:
            self._longest_gap = now - self._last_at
        self._results, self._last_at = self._results + 1, now
        self._is_starting = self._is_stall_told = False
        for key in self.goals or _losses(tuple(values)):
            if isinstance(value := values.get(key), float) and not math.isfinite(value):
                self._note_non_finite(key, value, step)
            elif value is not None:
                self._had_numbers.add(key)

    def note_earlier_nan(self, *, may_recur: bool) -> None:
        """An earlier host has told of a NaN. If it `may_recur`, one after a number is news."""
        self._was_nan_before = True
        self._is_nan_told |= not may_recur

    @property
    def usual_silence(self) -> float | None:
        """The longest silence that is no stall, once the run has shown its pace."""
        return self._patience() if self._results >= _SETTLED_RESULTS else None

    @property
    def was_non_finite(self) -> bool:
        """If so, a further NaN raises no alert."""
        return self._is_nan_told or self._non_finite is not None

    def take_non_finite(self) -> tuple[str, float, float] | None:
        """Return, once, the key, value and step with which a goal turned NaN or infinite."""
        if self._is_nan_told or self._non_finite is None:
            return None
        self._is_nan_told = True
        return self._non_finite

    def take_stall(self, usual_for_others: float) -> float | None:
        """Return, once for each stall, for how many seconds the run has been silent."""
        patience = self._patience()
        if self._results < _SETTLED_RESULTS:
            alone = limits.EARLY_SILENCE_SECONDS if self._results else math.inf
            patience = max(patience, usual_for_others or alone)
        silence = time.monotonic() - self._last_at
        if not self.is_live or self._is_stall_told or silence <= patience:
            return None
        self._is_stall_told = True
        return silence

    def _patience(self) -> float:
        usual = max(limits.SILENCE_FACTOR * self._longest_gap, 2 * self._longest_start)
        return max(limits.SILENCE_SECONDS, usual)

    def _note_non_finite(self, key: str, value: float, step: float) -> None:
        had_number = key in self._had_numbers
        if "episode_" in key and not had_number:  # RLlib says NaN until an episode has ended.
            return
        if math.isnan(value):
            self.nan_key = self.nan_key or key
        if self._non_finite is None and (had_number or not self._was_nan_before):
            self._non_finite = key, value, step


@functools.lru_cache(maxsize=64)
def _losses(keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if _LOSS.fullmatch(key)]
