"""A report as tables of text cells, which the terminal, Markdown and HTML each lay out."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from typing import Literal

#: "name" is text from a user's file. Every other style is for text of our own.
Style = Literal["plain", "name", "number", "good", "bad", "faint"]
Format = Literal["table", "markdown", "csv", "json", "html"]

# Controls, invisible formatting, lone surrogates, and line and paragraph separators.
_UNPRINTABLE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})


@dataclass(frozen=True)
class Cell:
    text: str
    style: Style = "plain"
    #: What `text` rounds, for a page that sorts.
    number: float | None = None


@dataclass(frozen=True)
class TextTable:
    title: list[Cell]
    header: list[Cell]
    rows: list[list[Cell]]
    #: A sentence of our own, below the rows or in their place.
    remark: str = ""

    def numeric_columns(self) -> list[bool]:
        """Tell for each column whether it holds numbers, which are aligned to the right."""
        columns = range(len(self.header))
        return [any(row[column].style == "number" for row in self.rows) for column in columns]


@dataclass(frozen=True)
class Document:
    title: list[Cell]
    #: Each with its label.
    facts: list[tuple[str, Cell]]
    tables: list[TextTable]
    notes: list[str]


def words(cells: list[Cell]) -> str:
    return " ".join(cell.text for cell in cells)


def printable(text: str) -> str:
    """Spell out each character that could move the cursor, break a line or reorder text."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in _UNPRINTABLE else character
        for character in text
    )


def name(text: str) -> Cell:
    return Cell(printable(text), "name")
