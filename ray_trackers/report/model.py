"""The data of a report, before it is rendered."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from ray_trackers.compare.model.findings import At, Curve
from ray_trackers.readers.runs import Direction

Status = Literal[
    "finished", "stopped early", "running", "paused", "pending", "interrupted", "failed"
]


@dataclass(frozen=True)
class Objective:
    metric: str
    mode: Direction
    #: Which of a trial's values counts.
    at: At

    def __str__(self) -> str:
        return f"{self.metric}, {self.extreme} first, at each trial's {self.at} step"

    @property
    def extreme(self) -> str:
        return "lowest" if self.mode == "min" else "highest"

    def cost(self, value: float) -> float:
        return value if self.mode == "min" else -value


@dataclass(kw_only=True)
class Trial:
    #: No two are the same.
    name: str
    id: str | None
    status: Status
    #: By flat key, with secrets hidden.
    config: dict[str, Any]
    #: None if it never reported the metric.
    value: float | None
    #: Where `value` was taken.
    step: float | None
    #: 1 is the best. None without a value, and for NaN.
    rank: int | None = None
    #: How many times it reported to Tune.
    iterations: float | None
    seconds: float | None
    started: float | None
    ended: float | None
    traceback: str | None
    directory: str | None
    #: The last value of each of its own metrics.
    metrics: dict[str, float]
    axis: str
    curve: Curve = field(repr=False)

    @property
    def mark(self) -> str | None:
        """Return "no value" or "NaN" for a trial that has no rank, and else None."""
        if self.value is None:
            return "no value"
        return "NaN" if math.isnan(self.value) else None

    @property
    def has_diverged(self) -> bool:
        """Tell whether it is ranked by a value that it had before it ended in NaN."""
        return not self.mark and self.ended_in_nan

    @property
    def ended_in_nan(self) -> bool:
        return bool(self.curve) and math.isnan(self.curve[-1][1])


@dataclass(frozen=True)
class Parameter:
    """A config key that varies."""

    key: str
    #: Its distinct values in order: all numbers, or else all text.
    levels: list[Any]
    is_numeric: bool
    #: Its values spread more evenly on a log axis.
    is_log: bool = False
    #: It only names a trial or its files, as an `output_dir` does, so it explains nothing.
    is_label: bool = False


@dataclass(frozen=True)
class Importance:
    #: By config key, largest first. They add up to 1.
    shares: dict[str, float]
    #: How many trials they rest on.
    trials: int = 0
    #: Why there are none, or why they are not to be trusted.
    caveat: str = ""


@dataclass(frozen=True)
class FailureGroup:
    """The trials whose errors differ at most in their paths, ids and measurements."""

    #: The trials that have each distinct message.
    messages: dict[str, list[Trial]]
    trials: list[Trial]
    #: The values that all of them have, of keys that vary.
    shared: dict[str, Any]


@dataclass(frozen=True)
class Exploit:
    """From `iteration` on, PBT had `target` go on from the checkpoint of `source`."""

    source: Trial
    target: Trial
    iteration: float
    config: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str
    place: str
    objective: Objective
    #: Best first.
    trials: list[Trial]
    #: Those that mattered most come first.
    parameters: list[Parameter]
    importance: Importance
    failures: list[FailureGroup]
    #: In the order in which they happened.
    exploits: list[Exploit]
    notes: list[str]

    @property
    def best(self) -> Trial | None:
        return self.trials[0] if self.trials[0].rank else None

    @property
    def ancestry(self) -> list[Exploit]:
        """Return the exploits that led to the best trial's weights, earliest first."""
        descendant, line = self.best, []
        for exploit in reversed(self.exploits):
            if exploit.target is descendant:
                line.append(exploit)
                descendant = exploit.source
        return line[::-1]
