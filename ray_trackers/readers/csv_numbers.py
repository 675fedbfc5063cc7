"""Numbers in CSV cells, as Python writes them and as a spreadsheet saves them again."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_AS_PYTHON_WRITES = re.compile(r"-?[0-9]+\.[0-9]+(e[+-][0-9]+)?")
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
# Spaces and apostrophes only ever group digits, so they say nothing about the decimal mark.
_NEUTRAL_GROUPING = re.compile(r"(?<=[0-9])[ '\u2019](?=[0-9]{3}(?![0-9]))")
_ACCOUNTING_NEGATIVE = re.compile(r"^\(([0-9.,]*[0-9])\)$|^([0-9.,]+)-$")
_OTHER_MARK = {".": ",", ",": "."}
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"([eE][+-]?[0-9]+)?"
    )
    for mark, group in _OTHER_MARK.items()
}
_USUAL_MARK = {",": ".", "\t": ".", "|": ".", ";": ","}


class NumberReader:
    """Reads the numbers of one file, whose decimal mark it learns from a sample of its cells."""

    def __init__(self, delimiter: str, sample: Iterable[str]) -> None:
        self._delimiter = delimiter
        evident = [marks[0] for cell in sample if len(marks := _marks(_digits(cell))) == 1]
        self._mark = max(".,", key=evident.count) if evident else None
        self._as_tune_writes = delimiter == "," and self._mark == "."
        self._mixed = len(set(evident)) > 1 and not self._as_tune_writes

    def read(self, cell: str) -> int | float | None:
        """Return the cell's number, None if it is text, or raise `ValueError` if it is unclear."""
        if self._as_tune_writes and _AS_PYTHON_WRITES.fullmatch(cell):
            return float(cell)  # Most cells, so it pays to skip the rest.
        digits = _digits(cell)
        if _NOT_FINITE.fullmatch(digits):
            return float(digits)
        marks = _marks(digits)
        mark = self._choose_mark(cell, digits, marks) if marks else None
        if mark is None:
            return None
        plain = digits.replace(_OTHER_MARK[mark], "").replace(mark, ".")
        number = int(plain) if _INTEGER.fullmatch(plain) else float(plain)
        return number / 100 if cell.endswith("%") else number

    def _choose_mark(self, cell: str, digits: str, marks: list[str]) -> str | None:
        if "." not in digits and "," not in digits:
            return "."
        if self._mark in marks and not self._mixed:
            return self._mark
        if self._as_tune_writes:
            return None  # So "1,2" is a string that Tune was given.
        if len(marks) == 1 and (self._mark is None or _OTHER_MARK[marks[0]] not in digits):
            return marks[0]
        usual = _USUAL_MARK[self._delimiter]
        if len(marks) == 2 and usual in digits and self._mark in (None, usual):
            return usual
        if self._mark:
            raise ValueError(
                f"{cell!r} is unclear, because the file has both decimal points and decimal "
                "commas. Use one of them throughout."
            )
        raise ValueError(
            f"{cell!r} could have a decimal mark or a thousands separator, and no other number "
            "shows which. Save the file with commas between cells and points in numbers."
        )


def _digits(cell: str) -> str:
    plain = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").removesuffix("%").strip()
    return _ACCOUNTING_NEGATIVE.sub(r"-\1\2", _NEUTRAL_GROUPING.sub("", plain))


def _marks(digits: str) -> list[str]:
    """Return the decimal marks under which `digits` is a number."""
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(digits)]
