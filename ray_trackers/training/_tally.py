"""The sums behind `Statistics`. Tallies add up, so ranks and steps merge in the same way."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from ray_trackers.training._numbers import as_count, as_finite, as_number


@dataclass
class Mean:
    """The sum and count of a metric's finite values, and the count of its other ones."""

    sum: float = 0.0
    count: int = 0
    non_finite: int = 0

    @classmethod
    def of(cls, value: float, count: int) -> Mean:
        return cls(value * count, count) if math.isfinite(value) else cls(non_finite=count)

    def __add__(self, other: Mean) -> Mean:
        return Mean(
            self.sum + other.sum, self.count + other.count, self.non_finite + other.non_finite
        )

    def of_finite(self) -> float:
        return self.sum / self.count if self.count else math.nan

    def of_all(self) -> float:
        return math.nan if self.non_finite else self.of_finite()


@dataclass
class SourceTally:
    samples: int = 0
    metrics: dict[str, Mean] = field(default_factory=dict)
    counters: dict[str, float] = field(default_factory=dict)

    def add_metric(self, name: str, mean: Mean) -> None:
        self.metrics[name] = self.metrics[name] + mean if name in self.metrics else mean

    def add_counter(self, name: str, amount: float) -> None:
        self.counters[name] = self.counters.get(name, 0) + amount


class Tally(dict[str, SourceTally]):
    """What was recorded over some time, by source."""

    def of(self, source: str) -> SourceTally:
        if source not in self:
            self[source] = SourceTally()
        return self[source]

    def add(self, other: Tally) -> None:
        for source, theirs in other.items():
            ours = self.of(source)
            ours.samples += theirs.samples
            for name, mean in theirs.metrics.items():
                ours.add_metric(name, mean)
            for name, amount in theirs.counters.items():
                ours.add_counter(name, amount)

    def as_dict(self) -> dict[str, Any]:
        """Return plain data. Checkpoints hold it, so the field names above are a stored format."""
        return {source: asdict(tally) for source, tally in self.items()}

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> Tally:
        tally = cls()
        for source, fields in state.items():
            ours = tally.of(source)
            ours.samples = as_count(fields["samples"], f"the sample count of {source!r}")
            for name, mean in fields["metrics"].items():
                ours.metrics[name] = Mean(
                    as_number(mean["sum"], f"the sum of {name!r}"),
                    as_count(mean["count"], f"the count of {name!r}"),
                    as_count(mean["non_finite"], f"the non-finite count of {name!r}"),
                )
            for name, amount in fields["counters"].items():
                ours.counters[name] = as_finite(amount, f"the counter {name!r}")
        return tally
