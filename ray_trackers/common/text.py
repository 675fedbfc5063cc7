"""Text files as people save them: from any editor, shell or spreadsheet, on any system."""

from __future__ import annotations

import codecs
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ray_trackers.common.segments import open_whole

_ENCODINGS = ["utf-8", "windows-1252"]
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_PIECE_BYTES = 16 << 10
_FENCED = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)


def read_lines(path: str | os.PathLike[str]) -> Iterator[str]:
    """Stream the lines of a file in UTF-8, Windows-1252, or UTF-16 or UTF-32 with its mark.

    Each ends in "\\n", whatever the file's line ends are. Raises `ValueError`, naming the file
    and the cause.
    """
    # Imported here, since most processes that import this module read no text file.
    from bs4.dammit import UnicodeDammit

    is_first = True
    try:
        with open_whole(Path(path)) as file:
            for data in _pieces(file):
                text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup
                for line in io.StringIO(text, newline=None):
                    # A crash leaves zeros behind, and joining files leaves byte order marks.
                    line = line.strip("\0\ufeff")
                    if is_first and "\0" in line:
                        raise ValueError(
                            f"{path}: is not a text file, is damaged, or is UTF-16 without a byte "
                            "order mark (it holds zero bytes). Save it as UTF-8 text."
                        )
                    is_first = False
                    yield line
    except OSError as error:
        raise ValueError(f"{path}: cannot be read ({error.strerror})") from error


def read_text(path: str | os.PathLike[str]) -> str:
    return "".join(read_lines(path))


def without_fence(text: str) -> str:
    """Drop the Markdown fence around a file that was pasted. Lines keep their numbers."""
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def _pieces(file: io.BufferedReader | io.BufferedRandom) -> Iterator[bytes]:
    """Split a file between lines, so that a long log is never in memory whole."""
    if file.peek().startswith(_WIDE_MARKS):
        yield file.read()  # Its line ends cannot be found before it is decoded.
    while lines := file.readlines(_PIECE_BYTES):
        # Plain lines are quicker together. Any other may have been added by another editor.
        yield from [joined] if (joined := b"".join(lines)).isascii() else lines
