"""Turn the numbers that a loop has at hand (Python, numpy, torch, JAX) into plain ones."""

from __future__ import annotations

import math
import numbers
import reprlib
from typing import Any


def as_numbers(value: Any, what: str) -> float | list[float]:
    """Return one number, or a list of them. Integers stay integers, so that sums are exact."""
    value = _unwrap(value)
    if isinstance(value, list | tuple):
        return [as_number(item, what) for item in value]
    return as_number(value, what)


def as_number(value: Any, what: str) -> float:
    value = _unwrap(value)
    if isinstance(value, list) and len(value) == 1:
        return as_number(value[0], what)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise TypeError(f"{what} must be a number, not {reprlib.repr(value)}")


def as_finite(value: Any, what: str) -> float:
    number = as_number(value, what)
    if not math.isfinite(number):
        raise ValueError(f"{what} must be finite, not {number}")
    return number


def as_amount(value: Any, what: str) -> float:
    number = as_finite(value, what)
    if number < 0:
        raise ValueError(f"{what} must not be negative, but is {number}")
    return number


def as_count(value: Any, what: str, least: int = 0) -> int:
    number = as_finite(value, what)
    if number != int(number) or number < least:
        raise ValueError(f"{what} must be a whole number of at least {least}, not {number}")
    return int(number)


def _unwrap(value: Any) -> Any:
    # Unlike float(), tolist() keeps integers and does not warn about a tensor in a graph.
    return value.tolist() if hasattr(value, "tolist") else value
