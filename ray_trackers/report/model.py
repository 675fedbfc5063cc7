"""The data of a report, before it is rendered."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from ray_trackers.compare.model.findings import Curve
from ray_trackers.ranking.averages import Average
from ray_trackers.ranking.rule import Objective
from ray_trackers.readers.folders import Found

Status = Literal[
    "finished", "stopped early", "running", "paused", "pending", "interrupted", "failed"
]
ACTIVE: tuple[Status, ...] = ("running", "paused", "pending")


@dataclass(kw_only=True)
class Trial:
    #: No two are the same.
    name: str
    id: str | None
    status: Status
    #: "person", "scheduler" or "stop_on_nan", and more on that, where a callback saw who did.
    stopped_by: str | None = None
    stop_reason: str | None = None
    #: By flat key, with secrets hidden, as it held where `value` was taken.
    config: dict[str, Any]
    #: None if it never reported the metric.
    value: float | None
    #: Where `value` was taken.
    step: float | None
    #: Tune's count of reports at that result.
    iteration: float | None = None
    #: That result's checkpoint, and the trial's files, relative to the report's path.
    checkpoint: str | None = None
    source: Found | None = None
    #: 1 is the best. None without a value, and for NaN.
    rank: int | None = None
    #: How many times it reported to Tune.
    iterations: float | None
    seconds: float | None
    started: float | None
    ended: float | None
    #: When its last result came.
    reported: float | None = None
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


@dataclass(kw_only=True)
class Group:
    """The trials whose configs differ only in the key that is averaged over."""

    #: The other keys that vary.
    config: dict[str, Any]
    #: Best first.
    trials: list[Trial]
    average: Average
    rank: int | None = None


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
    #: The config key that is averaged over, if any, and the configs, best first.
    over: str | None = None
    groups: list[Group] = field(default_factory=list)
    #: For `watch`: the time from which each trial's last result is counted back.
    now: float | None = None

    @property
    def best_group(self) -> Group | None:
        return self.groups[0] if self.groups and self.groups[0].rank else None

    @property
    def best(self) -> Trial | None:
        return self.trials[0] if self.trials[0].rank else None

    @property
    def ancestry(self) -> list[Exploit]:
        """Return the exploits that led to the weights of the best result, earliest first."""
        descendant, line = self.best, []
        varying = {parameter.key for parameter in self.parameters}
        for exploit in reversed(
            _until_judged(self.best, self.exploits, varying) if self.best else []
        ):
            if exploit.target is descendant:
                line.append(exploit)
                descendant = exploit.source
        return line[::-1]


def _until_judged(trial: Trial, exploits: list[Exploit], varying: set[str]) -> list[Exploit]:
    """Leave out the exploits from the first that a trial had after the result it is judged by.

    That result lies in the stretch between two exploits that has its iteration and its config.
    """
    own = [index for index, exploit in enumerate(exploits) if exploit.target is trial]
    for index, end in reversed(list(zip(own, [*own[1:], len(exploits)], strict=False))):
        exploit = exploits[index]
        # PBT's log and a journal may spell other values, such as objects, differently.
        has_config = all(
            trial.config.get(key) == value
            for key, value in exploit.config.items()
            if key in varying or isinstance(value, int | float)
        )
        if has_config and (trial.iteration is None or exploit.iteration < trial.iteration):
            return exploits[:end]
    return []
