"""JSON for programs and CSV for spreadsheets, at full precision."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Iterable
from typing import Any

from ray_trackers.pages.document import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def strict_json(document: object, indent: int | None = 2) -> str:
    """Strict JSON has no NaN or Infinity, so each becomes the string of its name."""
    named = json.loads(json.dumps(document), parse_constant=str)
    return json.dumps(named, indent=indent, separators=None if indent else (",", ":")) + "\n"


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    # Without the mark, Excel reads anything beyond ASCII in the system's legacy encoding.
    return buffer.getvalue() if buffer.getvalue().isascii() else f"\ufeff{buffer.getvalue()}"


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and not math.isfinite(value):
        value = json.dumps(value)
    if not isinstance(value, str):
        return _defused(json.dumps(value)) if isinstance(value, list | dict) else json.dumps(value)
    return _defused(printable(value))


def _defused(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet could take for a formula."""
    # Where the list separator is ";", a spreadsheet starts a new cell after each one.
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part
        for part in text.split(";")
    )
