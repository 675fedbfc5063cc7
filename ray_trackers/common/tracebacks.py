"""Finding the error in a traceback, and telling which errors are alike."""

from __future__ import annotations

import re

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_FRAME = re.compile(r'\s+File "(?:.*[/\\])?(?P<file>.*)", line (?P<line>\d+)')
_HEADINGS = ("Traceback (most recent call last)", "ray::")
_BARE_TYPE = re.compile(r"[\w.]+:?")
#: What differs between two cases of one error: paths, ids, addresses, measurements and sizes.
#: A small whole number does not count, since it is often a code, as in `HTTP 401`.
_PARTICULARS = re.compile(
    r"(?<![\w.])/\S+|\b(0x)?[0-9a-f]{8,}\b|-?\d+\.\d+(e[+-]?\d+)?|-?\d+e[+-]?\d+|\d{4,}"
    r"|\d+(?= ?([kKMGT]i?B|bytes)\b)"
)
_LONGEST = 300


def error_in(traceback: str) -> str:
    """Return the line that names the last exception, or else the first, as of a dead actor.

    Where that line says too little, what follows it or the place that raised is added.
    """
    lines = plain_lines(traceback)
    frames = {number: found for number, line in enumerate(lines) if (found := _FRAME.match(line))}
    last_frame = max(frames, default=0)
    starts = (
        number
        for number, line in enumerate(lines[last_frame:], start=last_frame)
        if line[:1].strip() and not line.startswith(_HEADINGS)
    )
    if (start := next(starts, None)) is None:
        return "No error was recorded"
    error, *rest = filter(None, map(str.strip, lines[start:]))
    if error.endswith(":") and rest:
        error = f"{error} {rest[0]}"
    elif frames and _BARE_TYPE.fullmatch(error):
        frame = frames[last_frame]
        source = f": {lines[last_frame + 1].strip()}" if last_frame + 1 < start else ""
        error = f"{error.rstrip(':')} at {frame['file']}:{frame['line']}{source}"
    half = _LONGEST // 2
    return error if len(error) <= _LONGEST else f"{error[:half]}…{error[-half:]}"


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text)


def plain_lines(traceback: str) -> list[str]:
    """Return the lines without terminal colours."""
    return without_colours(traceback).splitlines()


def pattern_of(error: str) -> str:
    """Return what two cases of one error have in common."""
    return _PARTICULARS.sub("#", error)
