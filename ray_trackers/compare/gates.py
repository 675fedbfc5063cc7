"""`fail_if_worse` rules, such as `loss:min:5%`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ray_trackers.compare.errors import CompareError
from ray_trackers.compare.model.findings import Check, MetricDiff, ResourceDiff
from ray_trackers.compare.model.units import (
    digits_to_tell_apart,
    format_difference,
    format_percent,
    format_value,
)
from ray_trackers.readers.errors import suggest
from ray_trackers.readers.runs import Direction

_RULE = re.compile(
    r"(?P<metric>.+?)\s*:\s*(?P<direction>min|max)"
    r"(\s*:\s*(?P<tolerance>([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?)\s*(?P<percent>%)?)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Gate:
    rule: str
    metric: str
    direction: Direction
    #: How much worse still passes: in percent if `relative`, else in the metric's own unit.
    tolerance: float
    relative: bool

    @classmethod
    def parse(cls, rule: str) -> Gate:
        match = _RULE.fullmatch(rule.strip())
        if match is None:
            raise CompareError(
                f"{rule!r} is not a rule. Write METRIC:min or METRIC:max, and optionally how much "
                "worse may pass, as in loss:min:5% or accuracy:max:0.01."
            )
        direction: Direction = "min" if match["direction"].lower() == "min" else "max"
        tolerance = float(match["tolerance"] or 0)
        return cls(rule, match["metric"], direction, tolerance, bool(match["percent"]))

    def check(self, rows: Mapping[str, MetricDiff | ResourceDiff]) -> Check:
        """Apply the rule. One that cannot be applied raises, so that it never passes unseen."""
        if self.metric not in rows:
            raise CompareError(
                f"{self.rule}: the runs have no {self.metric!r} to compare. "
                + suggest(self.metric, rows)
            )
        row = replace(rows[self.metric], direction=self.direction)
        if row.base is None or row.experimental is None:
            raise CompareError(f"{self.rule}: only the {row.only_in} run has {self.metric!r}")
        values = [row.base, row.experimental]
        digits = digits_to_tell_apart(values, row.unit)
        detail = " to ".join(format_value(value, row.unit, digits) for value in values)
        change = row.diff_percent if self.relative else row.diff
        if change is not None:
            shown = format_percent(change) if self.relative else format_difference(change, row.unit)
            detail += f" ({shown})"
        passed = row.verdict != "worse" or self._tolerates(change)
        return Check(self.rule, passed and not math.isnan(row.experimental), detail)

    def _tolerates(self, change: float | None) -> bool:
        if change is None:
            return False
        # In floating point, 1 to 1.05 is a little over 5%.
        return abs(change) <= self.tolerance or math.isclose(abs(change), self.tolerance)
