"""Configs under flat keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def flatten_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten to `a/b` keys. A list of dicts goes by their `name`s if it can, else by position."""
    flat: dict[str, Any] = {}
    pending = list(config.items())
    while pending:
        key, value = pending.pop()
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            names = [item.get("name") for item in value]
            named = len({name for name in names if isinstance(name, str)}) == len(value)
            value = dict(zip(names if named else range(len(value)), value, strict=True))
        if isinstance(value, dict) and value:
            pending.extend((f"{key}/{name}", inner) for name, inner in value.items())
        else:
            flat[key] = value
    return flat


def update_config(flat: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        for stale in [name for name in flat if name.startswith(f"{key}/")]:
            del flat[stale]
        flat.update(flatten_config({key: value}))
