"""The unit of a metric, and numbers written for people to read."""

from __future__ import annotations

import functools
import math
from typing import Literal

from ray_trackers.compare.model.directions import words

Unit = Literal["seconds", "milliseconds", "microseconds", "bytes", "percent"]

_SUFFIXES: dict[str, Unit] = {
    "sec": "seconds",
    "secs": "seconds",
    "seconds": "seconds",
    "ms": "milliseconds",
    "bytes": "bytes",
}
# Alone these are too short to trust: `mAP_s` is for small objects and `sales_us` for a country.
_SUFFIXES_OF_TIMES: dict[str, Unit] = {"s": "seconds", "us": "microseconds"}
_TIMES = frozenset({"time", "duration", "latency", "elapsed", "runtime"})
_COUNTED = frozenset({"per", "tokens", "samples", "steps", "images", "examples"})

_IN_SECONDS = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6}
# Each scale is the least value that it is used for, its size and its symbol.
_TIME_SCALES: list[tuple[float, float, str]] = [
    (7200, 3600, "h"),
    (600, 60, "min"),
    (1, 1, "s"),
    (1e-3, 1e-3, "ms"),
    (0, 1e-6, "µs"),
]
_BYTE_SCALES: list[tuple[float, float, str]] = [
    (2**40, 2**40, "TiB"),
    (2**30, 2**30, "GiB"),
    (2**20, 2**20, "MiB"),
    (2**10, 2**10, "KiB"),
    (0, 1, "B"),
]
_DIGITS = 4


@functools.lru_cache(10_000)
def metric_unit(name: str) -> Unit | None:
    """Return the unit that a metric's name ends in. A rate, such as `steps_per_sec`, has none."""
    parts = words(name.rpartition("/")[2])
    if len(parts) < 2 or parts[-2] in _COUNTED:
        return None
    if parts[-1] in _SUFFIXES_OF_TIMES and _TIMES.intersection(parts):
        return _SUFFIXES_OF_TIMES[parts[-1]]
    return _SUFFIXES.get(parts[-1])


def resource_unit(name: str) -> Unit | None:
    """Return the unit of a key in a resource profile."""
    parts = words(name)
    if "time" in parts:
        return "microseconds"
    if "utilization" in parts:
        return "percent"
    return "bytes" if "memory" in parts or "footprint" in parts else None


def format_value(value: float, unit: Unit | None = None, digits: int = _DIGITS) -> str:
    if not math.isfinite(value):
        return format_not_finite(value)
    if unit is None:
        return _significant(value, digits)
    if unit == "percent":
        return f"{_significant(value, digits)}%"
    scales = _BYTE_SCALES if unit == "bytes" else _TIME_SCALES
    value *= _IN_SECONDS.get(unit, 1)
    _, size, symbol = next(scale for scale in scales if (abs(value) or 1) >= scale[0])
    return f"{_significant(value / size, digits)} {symbol}"


def digits_to_tell_apart(values: list[float], unit: Unit | None) -> int:
    """Return how many significant digits it takes for different values to look different."""
    distinct = {value for value in values if math.isfinite(value)}
    for digits in range(_DIGITS, 17):
        if len({format_value(value, unit, digits) for value in distinct}) == len(distinct):
            return digits
    return 17


def format_difference(value: float, unit: Unit | None) -> str:
    sign = "+" if value > 0 else ""
    if unit == "percent":
        return f"{sign}{format_value(value)} pp"
    return sign + format_value(value, unit)


def format_percent(value: float) -> str:
    return f"{'+' if value > 0 else ''}{_significant(value, 3)}%"


def format_not_finite(value: float) -> str:
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _significant(value: float, digits: int) -> str:
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value or 0:,.{digits}g}"  # `or 0` drops the sign of -0.0.
