"""How readers report input that they cannot use, or can use only in part."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ray_trackers.common import text

#: Takes a sentence about something that was left out or assumed.
Warn = Callable[[str], None]
#: Takes a path that a search does not count as a run, and what such paths are, in the plural.
PassOver = Callable[[Path, str], None]

_MOST_NAMES = 8
_MOST_NOTES = 100


class ReadError(ValueError):
    """A file or folder cannot be read as a run. The message names it, and the cause."""


class Notes:
    """Each sentence once, and no more of them than anyone would read."""

    def __init__(self) -> None:
        self._kept: list[str] = []
        self._overflowed = False

    def add(self, sentence: str) -> None:
        if sentence in self._kept:
            return
        if len(self._kept) < _MOST_NOTES:
            self._kept.append(sentence)
        else:
            self._overflowed = True

    def sentences(self) -> list[str]:
        more = [f"there are more notes than these {_MOST_NOTES}"] if self._overflowed else []
        return self._kept + more


def read_lines(path: Path) -> Iterator[str]:
    """Stream the lines of a text file, raising only `ReadError`."""
    try:
        yield from text.read_lines(path)
    except ValueError as error:
        raise ReadError(str(error)) from error


def listed(names: Iterable[str]) -> str:
    """Name the first few of `names` in a message, and count the rest."""
    ordered = sorted(names)
    shown = ", ".join(ordered[:_MOST_NAMES]) or "none"
    hidden = len(ordered) - _MOST_NAMES
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def suggest(wanted: str, names: Iterable[str]) -> str:
    """Return a sentence for someone who asked for a name that does not exist."""
    known = sorted(names)
    close = [name for name in known if name.endswith(f"/{wanted}")]
    close = close or difflib.get_close_matches(wanted, known)
    return f"Did you mean: {listed(close)}?" if close else f"Available: {listed(known)}."
