"""A run's tags, for a destination that takes them most cheaply along with the new run."""

from __future__ import annotations

from ray_trackers.events.records import Scalar, Tags
from ray_trackers.journal.lines import Journal


def latest_tags(journal: Journal, until: int | None) -> dict[str, Scalar]:
    """Return the last value of each, up to the offset `until`."""
    tags: dict[str, Scalar] = {}
    for record, position in journal.read(only=Tags):
        if until is not None and position.offset > until:
            break
        if isinstance(record, Tags):
            tags |= record.values
    return tags
