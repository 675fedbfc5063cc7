"""Tables that grow, for a tracker that can only replace a table as a whole."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

from ray_trackers.events.media.record import FIRST_ROW, ROW_COUNT
from ray_trackers.events.records import Media, Record, Result
from ray_trackers.sinks.shared.contract import BadValueError, Run

#: All versions of a table together take at most this many times its size, and this much more. So
#: a small one is sent at each change, and a large one whenever it has grown by half.
_TIMES, _SPARE_BYTES = 3, 64 << 10


def due_tables(run: Run, batch: Iterable[Record], *, is_final: bool = False) -> dict[str, int]:
    """Note a batch's rows, and return the tables to send now, with their numbers of rows."""
    for record in batch:
        for key, part in record.media.items() if isinstance(record, Result) else ():
            if part.appends:
                _note(run.state.setdefault("tables", {}), key, part)
    due = {}
    for key, table in run.state.get("tables", {}).items():
        is_affordable = table["spent"] + table["size"] <= _TIMES * table["size"] + _SPARE_BYTES
        if table["rows"] > table["sent"] and (is_affordable or is_final):
            due[key] = table["sent"] = table["rows"]
            table["spent"] += table["size"]
    return due


def _note(tables: dict[str, dict[str, int]], key: str, part: Media) -> None:
    table = tables.setdefault(key, {"rows": 0, "size": 0, "sent": 0, "spent": 0})
    if (end := end_of(part)) > table["rows"]:  # Else it is a replay.
        table["rows"] = end
        table["size"] += os.path.getsize(part.path or "")


def end_of(part: Media) -> int:
    """Return how many rows the table has with this part."""
    return int(part.meta[FIRST_ROW] + part.meta[ROW_COUNT])


def joined(
    run: Run, key: str, parts: list[Media], read: Callable[[Media], list[dict[str, Any]]]
) -> tuple[list[str], list[list[Any]]]:
    """Return the columns and rows of all parts. A row has None in the columns that it lacks."""
    rows: list[dict[str, Any]] = []
    if parts and sum(part.meta[ROW_COUNT] for part in parts) < end_of(parts[-1]):
        run.warn(f"the table {key!r} lacks some rows, whose files are no longer beside the journal")
    for part in parts:
        try:
            rows += read(part)
        except BadValueError as error:
            run.warn(f"the table {key!r} lacks some rows: {error}")
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return columns, [[row.get(name) for name in columns] for row in rows]
