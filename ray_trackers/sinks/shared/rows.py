"""Reading the rows that one call has appended to a table."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from ray_trackers.events.media.record import FIRST_ROW
from ray_trackers.events.media.stored import StoredMedia
from ray_trackers.events.records import Media
from ray_trackers.sinks.shared import encoding


def read_rows(part: Media, show: Callable[[StoredMedia, str], Any]) -> list[dict[str, Any]]:
    """Return rows by column. `show` makes a cell of media, which it gets with a name of its own."""
    with encoding.decoded(part) as value:
        columns, rows = value.table()
        for number, row in enumerate(rows, int(part.meta[FIRST_ROW])):
            for column in part.meta.get("json_columns", ()):
                row[column] = json.loads(row[column])
            for column, cell in enumerate(row):
                if isinstance(cell, StoredMedia):
                    row[column] = show(cell, f"row{number}.column{column}")
        return [dict(zip(columns, row, strict=True)) for row in rows]
