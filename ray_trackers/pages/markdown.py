"""A document as GitHub-flavoured Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ray_trackers.pages.document import Cell, Document, TextTable, name


def to_markdown(document: Document) -> str:
    blocks = [
        f"## {' '.join(map(_inline, document.title))}",
        "\n".join(f"- {label}: {_inline(cell)}" for label, cell in document.facts),
        *map(_table, document.tables),
    ]
    if document.notes:
        blocks += ["### Notes", "\n".join(f"- {_inline(name(note))}" for note in document.notes)]
    return "\n\n".join(blocks) + "\n"


def _table(table: TextTable) -> str:
    rule = ("---:" if is_numeric else "---" for is_numeric in table.numeric_columns())
    header, *rows = (_line(map(_inline, row)) for row in [table.header, *table.rows])
    grid = "\n".join([header, _line(rule), *rows]) if rows else ""
    title = f"### {' '.join(map(_inline, table.title))}"
    return "\n\n".join(filter(None, [title, grid, table.remark]))


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _inline(cell: Cell) -> str:
    if cell.style == "bad":
        return f"**{cell.text}**"
    if cell.style != "name" or not cell.text:
        return cell.text
    # Only a code span also stops bare links, @mentions and #references.
    fence = "`" * (max(map(len, re.findall("`+", cell.text)), default=0) + 1)
    padding = " " if "`" in cell.text else ""
    return f"{fence}{padding}{cell.text}{padding}{fence}"
