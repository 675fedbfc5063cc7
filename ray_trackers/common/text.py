"""Text files as people save them: from any editor, shell or spreadsheet, on any system."""

from __future__ import annotations

import codecs
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ray_trackers.common.segments import open_whole

_AS_WINDOWS_1252 = "ray_trackers.windows-1252"
_FENCED = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)


def read_lines(path: str | os.PathLike[str]) -> Iterator[str]:
    """Stream the lines of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, each ending in "\\n".

    Raises `ValueError`, naming the file and the cause.
    """
    try:
        with open_whole(Path(path)) as file:
            encoding = json.detect_encoding(file.peek())
            errors = _AS_WINDOWS_1252 if encoding.startswith("utf-8") else "replace"
            with io.TextIOWrapper(file, encoding, errors) as lines:
                for number, line in enumerate(lines):
                    # A crash leaves zeros behind, and joining files leaves byte order marks.
                    line = line.strip("\0\ufeff")
                    if number == 0 and "\0" in line:
                        raise ValueError(
                            f"{path}: is not a text file (it holds zero bytes). "
                            "Save it as UTF-8 text."
                        )
                    yield line
    except OSError as error:
        raise ValueError(f"{path}: cannot be read ({error.strerror})") from error


def read_text(path: str | os.PathLike[str]) -> str:
    return "".join(read_lines(path))


def without_fence(text: str) -> str:
    """Drop the Markdown fence around a file that was pasted. Lines keep their numbers."""
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)
