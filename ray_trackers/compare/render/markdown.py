"""The report as GitHub-flavoured Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ray_trackers.compare.model.findings import Findings
from ray_trackers.compare.render.tables import Cell, Table, introduction, name, tables


def to_markdown(comparison: Findings) -> str:
    base, experimental = name(comparison.base.name), name(comparison.experimental.name)
    blocks = [
        f"## {_inline(experimental)} against {_inline(base)}",
        "\n".join(f"- {label}: {_inline(cell)}" for label, cell in introduction(comparison)),
        *map(_table, tables(comparison)),
    ]
    if comparison.notes:
        blocks += ["### Notes", "\n".join(f"- {_inline(name(note))}" for note in comparison.notes)]
    return "\n\n".join(blocks) + "\n"


def _table(table: Table) -> str:
    rule = ("---:" if table.is_numeric(index) else "---" for index in range(len(table.header)))
    header, *rows = (_line(map(_inline, row)) for row in [table.header, *table.rows])
    return "\n".join([f"### {' '.join(map(_inline, table.title))}", "", header, _line(rule), *rows])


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
