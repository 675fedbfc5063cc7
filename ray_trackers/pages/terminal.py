"""A document as aligned tables for a terminal or a log."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ray_trackers.pages.document import Cell, Document, TextTable, printable, words

#: Pieces of text, each with its style.
_Line = list[tuple[str, str]]

_COLOURS = {"good": "green", "bad": "bold red", "faint": "dim"}
_NARROWEST_NAME = 16


def to_table(document: Document) -> str:
    """Return plain text in which no row wraps, so that a search for a name finds its values."""
    return "".join(f"{''.join(text for text, _ in line).rstrip()}\n" for line in _lines(document))


def print_tables(document: Document, console: Console) -> None:
    for line in text_lines(document, console.width):
        console.print(line, soft_wrap=True)


def text_lines(document: Document, width: int) -> list[Text]:
    # Rich reads markup and emoji codes in a `str`, but never in a `Text`.
    lines = [Text.assemble(*line) for line in _lines(document, width)]
    for line in lines:
        line.rstrip()
    return lines


def _lines(document: Document, width: int = sys.maxsize) -> Iterator[_Line]:
    for label, cell in document.facts:
        yield [(f"{label:<14}", "bold"), (cell.text, _COLOURS.get(cell.style, ""))]
    for table in document.tables:
        yield from ([], [(words(table.title), "bold")])
        if table.rows:
            yield from _grid(table, width)
        if table.remark:
            yield [(table.remark, "yellow")]
    if document.notes:
        yield []
    for note in document.notes:
        yield [("Note: ", "yellow"), (printable(note), "")]


def _grid(table: TextTable, width: int) -> Iterator[_Line]:
    """Fold long names to fit `width`. A number is never folded or cut.

    Rich's own tables take seconds for a thousand rows.
    """
    columns = list(zip(table.header, *table.rows, strict=True))
    widths = [max(cell_len(cell.text) for cell in column) for column in columns]
    names = [i for i, column in enumerate(columns) if any(c.style == "name" for c in column)]
    gap = " " * (3 if sum(widths) + 3 * len(columns) <= width else 2)
    gaps = len(gap) * (len(columns) - 1)
    for _ in range(sum(widths) + gaps - width):
        widest = max(names, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST_NAME:
            break
        widths[widest] -= 1
    to_the_right = table.numeric_columns()

    def row(cells: list[Cell], style: str = "") -> Iterator[_Line]:
        folded = [_folded(cell.text, room) for cell, room in zip(cells, widths, strict=True)]
        for parts in itertools.zip_longest(*folded, fillvalue=""):
            yield [
                (_padded(part, room, right) + gap, style or _COLOURS.get(cell.style, ""))
                for part, cell, room, right in zip(parts, cells, widths, to_the_right, strict=True)
            ]

    yield from row(table.header, "bold")
    yield [("─" * (sum(widths) + gaps), "")]
    for cells in table.rows:
        yield from row(cells)


def _folded(text: str, room: int) -> list[str]:
    if cell_len(text) <= room:
        return [text]
    return [line.plain.rstrip() for line in Text(text).wrap(Console(), room, overflow="fold")]


def _padded(text: str, room: int, to_the_right: bool) -> str:
    spaces = " " * (room - cell_len(text))
    return spaces + text if to_the_right else text + spaces
