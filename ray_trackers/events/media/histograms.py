"""Capture collections of numbers, and count them into bins."""

from __future__ import annotations

import json
import math
import numbers
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_trackers.events.media.capture import Captured
from ray_trackers.events.media.inputs import Array, capture_array, real_array

DEFAULT_BINS = 64
#: W&B refuses more.
MAX_BINS = 512
#: RLlib reports lists of 100 episodes with every result, and those should cost no file.
_MAX_INLINE_NUMBERS = 256
#: Large weights are widened to float64 this many at a time, to bound the memory used.
_CHUNK_SIZE = 1 << 16
_NON_FINITE_NOTE = "NaN or infinite values in the histogram cannot be shown"


@dataclass
class Bins:
    """`counts[i]` values lie between `edges[i]` and `edges[i + 1]`."""

    counts: Sequence[float]
    edges: Sequence[float]
    sum: float
    sum_squares: float
    non_finite: int = 0

    def as_json(self) -> dict[str, Any]:
        return dict(vars(self))


def capture_numbers(array: Array) -> Captured:
    """Keep the numbers themselves, and leave the counting to the logging process."""
    if array.size > _MAX_INLINE_NUMBERS:
        return capture_array("histogram", array, {})
    if array.dtype.kind != "f":
        return Captured("histogram", meta={"values": array.tolist()})
    array = array.astype(np.float64)
    if np.isfinite(array).all():
        return Captured("histogram", meta={"values": array.tolist()})
    # JSON has no NaN or infinity, so they become the strings that `float` reads back.
    values = json.loads(json.dumps(array.tolist()), parse_constant=str)
    return Captured("histogram", meta={"values": values, "notes": [_NON_FINITE_NOTE]})


def capture_histogram(values: object, bins: object, optional: bool) -> Captured:
    if not isinstance(bins, numbers.Integral) or not 1 <= int(bins) <= MAX_BINS:
        raise ValueError(f"bins must be a whole number from 1 to {MAX_BINS}, not {bins!r}")
    array = real_array(list(values) if isinstance(values, deque | Iterator) else values)
    return capture_bins(count(array, int(bins)), optional)


def capture_bins(bins: Bins, optional: bool = False) -> Captured:
    meta = bins.as_json()
    if bins.non_finite:
        meta["notes"] = [_NON_FINITE_NOTE]
    return Captured("histogram", meta=meta, optional=bool(optional))


def from_counts(counts: Any, edges: Any) -> Bins:
    """Check bins that were counted elsewhere, and estimate their sums from their centres."""
    heights, bounds = real_array(counts), real_array(edges).astype(np.float64)
    if heights.ndim != 1 or bounds.shape != (heights.size + 1,):
        raise ValueError("a histogram needs one more edge than it has counts")
    if not (np.isfinite(heights).all() and np.isfinite(bounds).all()):
        raise ValueError("a histogram's counts and edges must be finite")
    centres = bounds[:-1] / 2 + bounds[1:] / 2
    with np.errstate(all="ignore"):
        sums = _clamped((heights * centres).sum()), _clamped((heights * centres**2).sum())
    return Bins(heights.tolist(), bounds.tolist(), *sums)


def count(array: Array, bins: int = DEFAULT_BINS) -> Bins:
    """Count the finite values into equal bins that span them."""
    values = array.ravel(order="K")
    low, high = float(values.min()), float(values.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        values = values[np.isfinite(values)]
        if not values.size:
            raise ValueError("every value is NaN or infinite")
        low, high = float(values.min()), float(values.max())
    edges = _edges(low, high, bins)
    counts, total, squares = np.zeros(len(edges) - 1, np.int64), 0.0, 0.0
    with np.errstate(all="ignore"):
        for start in range(0, values.size, _CHUNK_SIZE):
            chunk = values[start : start + _CHUNK_SIZE].astype(np.float64)
            counts += np.histogram(chunk, edges)[0]
            total += chunk.sum()
            squares += np.square(chunk).sum()
    non_finite = array.size - values.size
    return Bins(counts.tolist(), edges.tolist(), _clamped(total), _clamped(squares), non_finite)


def _edges(low: float, high: float, bins: int) -> Array:
    """numpy's own edges fail on a range that overflows, or that holds too few floats."""
    if low == high:
        margin = max(0.5, math.ulp(low))
        return np.array([_clamped(low - margin), _clamped(high + margin)])
    shares = np.linspace(0, 1, bins + 1)
    return np.unique(np.clip(low * (1 - shares) + high * shares, low, high))


def _clamped(number: float) -> float:
    largest = sys.float_info.max
    return 0.0 if math.isnan(number) else float(min(max(number, -largest), largest))
