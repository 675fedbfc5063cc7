"""Ranking configs by their mean over repeats, such as over seeds."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Average:
    #: NaN if any repeat is: to leave that one out would favour a config that diverges.
    mean: float | None
    #: The sample's standard deviation, which takes two finite values.
    std: float | None
    #: How many of the repeats have a value.
    count: int


def average(values: Sequence[float | None]) -> Average:
    known = [value for value in values if value is not None]
    if not all(map(math.isfinite, known)):
        return Average(sum(known) / len(known), None, len(known))
    mean = statistics.mean(map(float, known)) if known else None
    return Average(mean, statistics.stdev(known) if len(known) > 1 else None, len(known))
