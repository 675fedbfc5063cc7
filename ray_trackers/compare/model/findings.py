"""What a comparison found."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ray_trackers.compare.model.units import Unit
from ray_trackers.ranking.rule import At
from ray_trackers.readers.runs import Direction

Side = Literal["base", "experimental"]
Verdict = Literal["better", "worse", "same"]
Curve = tuple[tuple[float, float], ...]

#: The `source` of the figures that `profile` writes.
SYSTEM = "system_resource_usage"


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """One side of a comparison."""

    #: Never the same as the other side's.
    name: str
    #: What was read. For a sweep, that is the chosen trial.
    path: Path
    #: "ray_trackers", "tune", "jsonl", "lightning", "transformers", "tensorboard", "ludwig" or
    #: "profile".
    kind: str
    #: How the trial was chosen, if this side is a sweep.
    selection: str | None = None


@dataclass(frozen=True, kw_only=True)
class _Difference:
    name: str
    #: None if that side does not have it.
    base: float | None
    experimental: float | None
    direction: Direction | None = None
    unit: Unit | None = None

    @property
    def diff(self) -> float | None:
        """`experimental - base`, or None unless both are finite."""
        if self.base is None or self.experimental is None:
            return None
        return _finite(self.experimental - self.base)

    @property
    def diff_percent(self) -> float | None:
        """`diff` as a percentage of the base's size, so it has the sign of `diff`."""
        if self.diff == 0:
            return 0.0
        if self.diff is None or not self.base:
            return None
        return _finite(self.diff / abs(self.base) * 100)

    @property
    def verdict(self) -> Verdict | None:
        """None if the direction is unknown or a side is missing. NaN is worse than any number."""
        base, experimental = self.base, self.experimental
        if base is None or experimental is None or self.direction is None:
            return None
        if base == experimental or (math.isnan(base) and math.isnan(experimental)):
            return "same"
        if math.isnan(base) or math.isnan(experimental):
            return "better" if math.isnan(base) else "worse"
        return "better" if (experimental < base) == (self.direction == "min") else "worse"

    @property
    def only_in(self) -> Side | None:
        if self.base is None:
            return "experimental"
        return "base" if self.experimental is None else None


@dataclass(frozen=True, kw_only=True)
class MetricDiff(_Difference):
    """One metric on both sides."""

    #: The Ludwig output feature that `name` starts with.
    feature: str | None = None
    #: Where each value was taken, or None if the run has no steps.
    base_step: float | None = None
    experimental_step: float | None = None
    #: What the steps count.
    axis: str = ""
    #: `(step, value)` pairs, thinned to a few hundred in a way that keeps the extremes.
    base_curve: Curve = field(default=(), repr=False)
    experimental_curve: Curve = field(default=(), repr=False)
    #: One of Tune's counters that nobody asked for. The formats for people leave it out.
    is_progress: bool = field(default=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class ResourceDiff(_Difference):
    """One figure of a profiled tag, as the mean of each side's runs."""

    tag: str
    #: "system_resource_usage" or "torch_ops_resource_usage".
    source: str


@dataclass(frozen=True)
class ConfigDiff:
    """A config value that differs, by its flat key. `only_in` tells a missing one from None."""

    name: str
    base: Any
    experimental: Any
    only_in: Side | None = None


@dataclass(frozen=True)
class Check:
    """The outcome of one `fail_if_worse` rule."""

    rule: str
    passed: bool
    detail: str


@dataclass(frozen=True, kw_only=True)
class Findings:
    """How the experimental run differs from the base. Each list is in order of name."""

    base: RunSummary
    experimental: RunSummary
    at: At
    dataset: str | None
    metrics: list[MetricDiff]
    config: list[ConfigDiff]
    resources: list[ResourceDiff]
    checks: list[Check]
    #: Whatever was left out or assumed while reading.
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
