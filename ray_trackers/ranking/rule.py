"""What makes one result better than another.

The unit is one result: its value, its step and the config that held then. A trial is judged by its
best result if the metric is a goal, and else by its last, as Tune does. The best model is the best
result that came with files. NaN never wins. Of equal results of a run the earlier one wins, and of
equal runs the one whose name sorts first.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeGuard

Mode = Literal["min", "max"]
At = Literal["best", "last"]
#: The lower, the better.
SortKey = tuple[bool, bool, float, str]

#: A run's summary holds each goal's best value and its step under these prefixes.
BEST, BEST_STEP = "best/", "best_step/"


@dataclass(frozen=True)
class Score:
    """One result of a run."""

    value: float
    step: float | None
    #: By flat key, as it held at that result.
    config: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Objective:
    metric: str
    mode: Mode
    #: Which of a trial's results it is judged by.
    at: At

    @classmethod
    def of(cls, metric: str, mode: str, goals: Mapping[str, object]) -> Objective:
        at: At = "best" if goals.get(metric) == mode else "last"
        return cls(metric, "min" if mode == "min" else "max", at)

    def __str__(self) -> str:
        return f"{self.metric}, {self.extreme} first, at each trial's {self.at} step"

    @property
    def extreme(self) -> str:
        return "lowest" if self.mode == "min" else "highest"

    def cost(self, value: float) -> float:
        return value if self.mode == "min" else -value

    def sort_key(self, value: float | None, name: str) -> SortKey:
        return sort_key(value, name, self.mode)


def can_win(value: object) -> TypeGuard[float]:
    return isinstance(value, int) or (isinstance(value, float) and not math.isnan(value))


def is_better(value: object, best: object, mode: str) -> bool:
    if not (can_win(value) and can_win(best)):
        return can_win(value)
    return value < best if mode == "min" else value > best


def sort_key(value: float | None, name: str, mode: str) -> SortKey:
    """Put the best run first. NaN comes after every number, and no value last."""
    if not can_win(value):
        return value is None, True, 0, name
    return False, False, value if mode == "min" else -value, name
