"""The parts of a table that grows, for a destination that cannot append to what it holds."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from ray_trackers.events.media.record import FIRST_ROW
from ray_trackers.events.records import Media, Result
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import Journal


def table_parts(journal: Journal, until: int | None, key: str) -> list[Media]:
    """Return them in order, up to the offset `until`, without those whose file is gone."""
    parts = []
    for record, position in journal.read(only=Result, mentioning=f'"{FIRST_ROW}"'.encode()):
        if until is not None and position.offset > until:
            break
        if isinstance(record, Result) and (part := record.media.get(key)) and part.appends:
            with contextlib.suppress(ValueError):
                parts.append(replace(part, path=str(attachments.locate(journal, part.path or ""))))
    return parts
