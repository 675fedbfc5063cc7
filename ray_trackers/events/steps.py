"""Steps with a fraction, such as epochs, on trackers that count in whole numbers.

Once a scope has had one, its results lie on an axis of their own: `step` is in millionths, and
the true step is among the values, under that axis's name.
"""

from __future__ import annotations

from collections.abc import Mapping

EXACT = "--exact"
_PARTS = 1_000_000
_MAX_STEP = 2**63 - 1  # What MLflow and TensorBoard can store.

#: The last whole `step` of each axis and scope.
LastSteps = Mapping[tuple[str, str], int]


def as_step(value: object) -> float | None:
    """Return a cleaned value as a step, an `int` if it is whole, or None if it cannot be one."""
    if isinstance(value, int | float) and abs(value) <= _MAX_STEP:
        return int(value) if value == int(value) else value
    return None


def place(step: float, axis: str, scope: str, last: LastSteps) -> tuple[int, str]:
    """Return the whole step and the axis that a result at `step` is journalled with."""
    if step == int(step) and (axis + EXACT, scope) not in last:
        return int(step), axis
    return max(-_MAX_STEP, min(round(step * _PARTS), _MAX_STEP)), axis + EXACT


def last_step(axis: str, scope: str, last: LastSteps) -> float | None:
    parts = last.get((axis + EXACT, scope))
    return last.get((axis, scope)) if parts is None else parts / _PARTS
