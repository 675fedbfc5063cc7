"""A user's config, whatever kind of object it is, as plain JSON."""

from __future__ import annotations

from typing import Any

from ray_trackers.common.secrets import remember_variables
from ray_trackers.events.cleaning import Cleaner, Drop
from ray_trackers.events.selection import Selection
from ray_trackers.events.structures import fields_of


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
