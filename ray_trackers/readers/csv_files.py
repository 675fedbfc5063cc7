"""Tables of results, as Tune writes them and as a spreadsheet saves them again."""

from __future__ import annotations

import contextlib
import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray_trackers.readers.csv_numbers import NumberReader
from ray_trackers.readers.errors import ReadError, Warn, listed, read_lines

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_SAMPLE_ROWS = 100
# RLlib puts whole lists in one cell, far beyond the csv module's default of 128 KiB.
_LARGEST_CELL = 64 * 1024 * 1024
_BOOLEANS = {"true": True, "false": False}
_NUMBER_START = re.compile(r"[+-]?[.,]?[0-9]")
_PYTHON_WORDS = re.compile(r"\b(nan|inf|True|False|None)\b")
_JSON_WORDS = {"nan": "NaN", "inf": "Infinity", "True": "true", "False": "false", "None": "null"}


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    names: list[str]


def read_csv_rows(
    path: Path,
    warn: Warn,
    *,
    known_columns: Collection[str],
    text_columns: Collection[str] = (),
    other_columns: Collection[str] = (),
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Stream each row's line number and typed values, without its empty cells.

    `known_columns` tell the header from a title. `text_columns` are never read as numbers. These
    and `other_columns` are recognised in any letter case, and with spaces for underscores.
    """
    header = _find_header(path, known_columns, {*known_columns, *text_columns, *other_columns})
    if header is None:
        return
    sample = itertools.islice(_rows(path, header, lambda _: None), _SAMPLE_ROWS)
    numbers = NumberReader(
        header.delimiter,
        (cell for _, row in sample for name, cell in row.items() if name not in text_columns),
    )
    for line, row in _rows(path, header, warn):
        values: dict[str, Any] = {}
        for name, cell in row.items():
            try:
                values[name] = cell if name in text_columns else _typed(cell, numbers)
            except ValueError as error:
                raise ReadError(f"{path}, line {line}, column {name}: {error}") from None
        yield line, values


def column_names(path: Path, known_columns: Collection[str]) -> list[str]:
    header = _find_header(path, known_columns, known_columns)
    return header.names if header else []


def _find_header(
    path: Path, known_columns: Collection[str], spellings: Collection[str]
) -> _Header | None:
    """Return the first row that has a known column, or else the widest row of names."""
    csv.field_size_limit(max(csv.field_size_limit(), _LARGEST_CELL))
    filled = ((n, line) for n, line in enumerate(read_lines(path), start=1) if line.strip())
    candidates = [
        _Header(number, delimiter, [_respelled(name, spellings) for name in cells])
        for number, line in itertools.islice(filled, _HEADER_SEARCH_LINES)
        for delimiter in _DELIMITERS
        for cells in csv.reader([line.replace("\0", "")], delimiter=delimiter)
    ]
    if not candidates:
        return None
    header = next((row for row in candidates if set(row.names) & set(known_columns)), None)
    header = header or max(candidates, key=_count_names)
    if _count_names(header) < 2 and not set(header.names) & set(known_columns):
        raise ReadError(f"{path}, line {candidates[0].line}: expected a row of column names")
    if twice := [name for name, count in Counter(header.names).items() if name and count > 1]:
        raise ReadError(
            f"{path}, line {header.line}: more than one column is named {listed(twice)}"
        )
    return header


def _respelled(name: str, spellings: Collection[str]) -> str:
    name = name.strip()
    plain = name.lower().replace(" ", "_")
    return plain if plain in spellings else name


def _count_names(row: _Header) -> int:
    return 0 if any(map(_NUMBER_START.match, row.names)) else sum(map(bool, row.names))


def _rows(path: Path, header: _Header, warn: Warn) -> Iterator[tuple[int, dict[str, str]]]:
    width = max(index for index, name in enumerate(header.names, start=1) if name)
    fault: str | None = None
    warned_of_unnamed = False
    for line, cells, ended in _split(path, header):
        if not any(cells) or _is_comment(cells) or _repeats(header, cells):
            continue
        if fault:
            raise ReadError(f"{fault}, so its values cannot be matched to their columns")
        if len(cells) < width or any(cells[len(header.names) :]):
            fault = f"{path}, line {line}: has {len(cells)} cells where the header has {width}"
            if len(cells) > width:
                raise ReadError(f"{fault}. Is there a {header.delimiter!r} inside a value?")
            continue
        if not ended and len(cells) == width:
            warn(
                f"{path}, line {line}: has no line end, so its last value ({cells[-1]!r}) "
                "may be cut short; it is used as it stands"
            )
        row = {name: cell for name, cell in zip(header.names, cells, strict=False) if cell}
        if row.pop("", None) and not warned_of_unnamed:
            warned_of_unnamed = True
            warn(f"{path}, line {line}: left out a column that has no name")
        yield line, row
    if fault:
        warn(f"{fault}; left out this last line, which seems to be cut short")


def _is_comment(cells: list[str]) -> bool:
    # A row may start with a spreadsheet's error, such as "#N/A".
    return cells[0].startswith("# ") or (cells[0].startswith("#") and len(cells) == 1)


def _repeats(header: _Header, cells: list[str]) -> bool:
    return cells[0].lower() == header.names[0].lower() and cells[1:] == header.names[1:]


def _split(path: Path, header: _Header) -> Iterator[tuple[int, list[str], bool]]:
    """Yield the line number and cells of each row below the header, and whether it was ended."""
    ended = True

    def lines() -> Iterator[str]:
        nonlocal ended
        for line in itertools.islice(read_lines(path), header.line, None):
            ended = line.endswith("\n")
            yield line

    reader = csv.reader(lines(), delimiter=header.delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield header.line + reader.line_num, [cell.strip() for cell in cells], ended
    except csv.Error as error:
        raise ReadError(f"{path}, line {header.line + reader.line_num}: {error}") from None


def _typed(cell: str, numbers: NumberReader) -> Any:
    if cell.startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(_PYTHON_WORDS.sub(lambda word: _JSON_WORDS[word[0]], cell))
        return cell
    number = numbers.read(cell)
    return _BOOLEANS.get(cell.lower(), cell) if number is None else number
