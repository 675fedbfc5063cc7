"""Checks for the options that callbacks and `Tracker` share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ray_trackers.common.secrets import remember_variables
from ray_trackers.events.cleaning import Cleaner, Drop
from ray_trackers.events.selection import Selection
from ray_trackers.events.structures import fields_of


def check_goals(goals: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(goals, Mapping | None):
        raise TypeError(f"goals must look like {{'loss': 'min'}}, not {goals!r}")
    for key, mode in (goals or {}).items():
        if mode not in ("min", "max"):
            raise ValueError(f"the goal for {key!r} must be 'min' or 'max', not {mode!r}")
    return dict(goals or {})


def check_positive(option: str, value: object, *, or_zero: bool = False) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (is_number and (value >= 0 if or_zero else value >= 1)):  # type: ignore[operator]
        raise ValueError(f"{option} must be a number, {0 if or_zero else 1} or more, not {value!r}")


def clean_config(config: object, selection: Selection, drop: Drop) -> dict[str, Any]:
    """Return a config as nested JSON. `selection` comes from `Selection.for_config`."""
    remember_variables()  # Every run begins with its config.
    fields = fields_of(config, selection.mentioned_in)
    for method in ("to_dict", "model_dump"):
        if fields is None and callable(getattr(config, method, None)):
            fields = fields_of(getattr(config, method)(), selection.mentioned_in)
    if fields is None:
        raise TypeError(
            f"config must be a mapping, a dataclass or the like, not {type(config).__name__}"
        )
    cleaner = Cleaner(selection, lambda key, cause: drop(f"config/{key}", cause), open_objects=True)
    return cleaner.tree(config, fields)
