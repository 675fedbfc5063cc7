"""Capture tables as JSON: `{"columns": [...], "rows": [[...], ...]}`."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ray_trackers.common.imports import is_a
from ray_trackers.events.media.capture import Captured
from ray_trackers.events.media.inputs import as_numpy, encodable, is_array

Rows = list[list[Any]]
#: Captures the media in a cell, and returns None for any other value. It is passed in, since
#: capturing a value and capturing a table each call the other.
Capture = Callable[[object], Captured | None]


def is_data_frame(value: object) -> bool:
    return is_a(value, "pandas", "DataFrame")


def capture_table(data: Any, columns: Sequence[Any] | None, capture: Capture) -> Captured:
    """Copy the rows now, and put off the slow walk over their cells."""
    if isinstance(columns, str):
        raise ValueError("columns must be a list of names, not one string")
    wanted = None if columns is None else list(columns)
    if is_data_frame(data):
        frame = (data if wanted is None else data[wanted]).copy()
        return Captured("table", "json", lambda: _encode(*_frame_rows(frame), capture))
    names, rows = _rows(data, wanted)
    for number, row in enumerate(rows):
        if len(row) != len(names):
            raise ValueError(f"row {number} has {len(row)} cells for {len(names)} columns")
    return Captured("table", "json", lambda: _encode(names, rows, capture))


def _frame_rows(frame: Any) -> tuple[list[Any], Rows]:
    if any(name is not None for name in frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    # As objects, integers beside floats stay integers, and each kind of gap can become None.
    cells = frame.astype(object).where(frame.notna(), None)
    return list(frame.columns), cells.to_numpy().tolist()


def _rows(data: Any, wanted: list[Any] | None) -> tuple[list[Any], Rows]:
    if isinstance(data, Mapping):
        names = _pick(list(data), wanted)
        columns = [_items(data[name], f"column {name!r}") for name in names]
        if len(lengths := {len(column) for column in columns}) > 1:
            raise ValueError(f"the columns differ in length: {sorted(lengths)}")
        return names, [list(row) for row in zip(*columns, strict=True)]
    records = _items(data, "a table's data")
    if records and all(isinstance(record, Mapping) for record in records):
        names = _pick(list(dict.fromkeys(name for record in records for name in record)), wanted)
        return names, [[record.get(name) for name in names] for record in records]
    rows = [_items(record, "each row") for record in records]
    return (list(range(len(rows[0]) if rows else 0)) if wanted is None else wanted), rows


def _pick(names: list[Any], wanted: list[Any] | None) -> list[Any]:
    if missing := [name for name in wanted or () if name not in names]:
        raise ValueError(f"the data has no column {missing[0]!r}")
    return names if wanted is None else wanted


def _items(value: Any, role: str) -> list[Any]:
    if is_array(value):
        value = as_numpy(value).copy()[()]
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise ValueError(f"{role} must be a list or an array, not {type(value).__name__}")
    return list(value)


def _encode(names: list[Any], rows: Rows, capture: Capture) -> bytes:
    cells = [[_cell(cell, capture) for cell in row] for row in rows]
    return json.dumps({"columns": _distinct(names), "rows": cells}, allow_nan=False).encode()


def _distinct(names: list[Any]) -> list[str]:
    """Number repeated names, since W&B keeps one type for each name."""
    taken: dict[str, None] = {}
    for name in names:
        levels = name if isinstance(name, tuple) else (name,)
        base = label = encodable("/".join(str(level) for level in levels if level != ""))
        repeat = 1
        while label in taken:
            repeat += 1
            label = f"{base} ({repeat})"
        taken[label] = None
    return list(taken)


def _cell(value: Any, capture: Capture) -> Any:
    """Return a JSON scalar or list, or a dict that stands for media."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return None
        return float(value) if math.isfinite(value) else json.dumps(float(value))
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return encodable(value)
    if is_array(value) and len(value.shape) < 3:
        return _cell(as_numpy(value).tolist(), capture)
    if isinstance(value, list | tuple):
        cells = [_cell(item, capture) for item in value]
        if not any(isinstance(cell, dict) for cell in cells):
            return cells
    try:
        media = capture(value)
        return encodable(str(value)) if media is None else _media_cell(media.rendered())
    except ValueError as error:
        return encodable(f"<{error}>")


def _media_cell(media: Captured) -> dict[str, Any]:
    content = base64.b64encode(media.payload).decode() if isinstance(media.payload, bytes) else ""
    return {"kind": media.kind, "format": media.format, "meta": media.meta, "base64": content}
