"""Capture the rows that are appended to a table. Each call's are a small table of their own."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ray_trackers.events.media.capture import Captured
from ray_trackers.events.media.record import ROW_COUNT


def as_rows(table: Captured) -> Captured:
    """Mark a table whose slow work is done as rows to append."""
    assert isinstance(table.payload, bytes)
    rows = json.loads(table.payload)["rows"]
    meta: dict[str, Any] = {ROW_COUNT: len(rows)}
    if any(isinstance(cell, dict) for row in rows for cell in row):
        meta["has_media"] = True
    return replace(table, meta=table.meta | meta)


def json_rows(columns: Sequence[object], rows: Sequence[Sequence[object]]) -> Captured:
    """Capture rows of any JSON. A dict would stand for media, so a column with one becomes text."""
    nested = {n for row in rows for n, cell in enumerate(row) if isinstance(cell, dict)}
    cells = [
        [json.dumps(cell, default=str) if n in nested else cell for n, cell in enumerate(row)]
        for row in rows
    ]
    payload = json.dumps({"columns": list(map(str, columns)), "rows": cells}, default=str)
    meta: dict[str, Any] = {"json_columns": sorted(nested)} if nested else {}
    return Captured("table", "json", payload.encode(), meta | {ROW_COUNT: len(rows)})
