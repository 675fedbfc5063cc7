"""The report as aligned tables for a terminal or a log."""

from __future__ import annotations

import io

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ray_trackers.compare.model.findings import Findings
from ray_trackers.compare.render.tables import Cell, Table, introduction, printable, tables

_COLOURS = {"good": "green", "bad": "bold red"}
_UNLIMITED_WIDTH = 10_000
_NARROWEST_NAME = 16


def to_table(comparison: Findings) -> str:
    """Return plain text in which no row wraps, so that a search for a name finds its values."""
    buffer = io.StringIO()
    console = Console(file=buffer, width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False)
    print_tables(comparison, console)
    return "".join(f"{line.rstrip()}\n" for line in buffer.getvalue().splitlines())


def print_tables(comparison: Findings, console: Console) -> None:
    # Rich reads markup and emoji codes in a `str`, but never in a `Text`.
    for label, cell in introduction(comparison):
        console.print(Text.assemble((f"{label:<14}", "bold"), cell.text), soft_wrap=True)
    for table in tables(comparison):
        console.print()
        console.print(Text(" ".join(cell.text for cell in table.title), "bold"), soft_wrap=True)
        console.print(_lay_out(table, console.width), crop=False)
    if comparison.notes:
        console.print()
    for note in comparison.notes:
        console.print(Text.assemble(("Note: ", "yellow"), printable(note)), soft_wrap=True)


def _lay_out(table: Table, width: int) -> RichTable:
    """Fold long names to fit `width`. A number is never folded or cut."""
    columns = list(zip(table.header, *table.rows, strict=True))
    widths = [max(cell_len(cell.text) for cell in column) for column in columns]
    names = [i for i, column in enumerate(columns) if any(c.style == "name" for c in column)]
    padding = 2 if sum(widths) + 3 * len(columns) <= width else 1
    gaps = (padding + 1) * len(columns) - 1
    for _ in range(sum(widths) + gaps - width):
        widest = max(names, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_NAME:
            break
        widths[widest] -= 1
    # Rich's releases disagree on the widths under `pad_edge=False`, so pad on the right only.
    laid_out = RichTable(
        box=box.SIMPLE_HEAD, show_edge=False, padding=(0, padding, 0, 0), width=sum(widths) + gaps
    )
    for index, heading in enumerate(table.header):
        laid_out.add_column(
            _text(heading),
            justify="right" if table.is_numeric(index) else "left",
            overflow="fold",
            width=widths[index],
        )
    for row in table.rows:
        laid_out.add_row(*map(_text, row))
    return laid_out


def _text(cell: Cell) -> Text:
    return Text(cell.text, _COLOURS.get(cell.style, ""))
