"""JSON documents and JSON lines. Both may hold a bare `NaN` or `Infinity`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ray_trackers.common.text import without_fence
from ray_trackers.readers.errors import ReadError, Warn, read_lines

_COMMENT_MARKS = ("#", "//")
_RULE = "Each line must be one whole JSON object."
_STRING = r'"(?:\\.|[^"\\\n])*"?'
#: What editing by hand leaves. Each matches strings too, so that their contents are left alone.
_COMMENT = re.compile(rf"({_STRING})|(?://|#).*")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[]}}])")


def read_json_object(path: Path) -> dict[str, Any]:
    text = "".join(read_lines(path))
    if not text.strip():
        raise ReadError(f"{path}: the file is empty")
    try:
        document = _loads_edited(text)
    except (ValueError, RecursionError) as error:
        line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise ReadError(f"{path}{line}: {_cause(error)}") from None
    if not isinstance(document, dict):
        raise ReadError(f"{path}: expected a JSON object, in braces")
    return document


def read_json_lines(path: Path, warn: Warn) -> Iterator[tuple[int, dict[str, Any]]]:
    """Stream each line's number and object.

    A title and a last line that was cut short are passed over with a warning. Damage between
    whole lines is an error, because nothing says how much is missing there.
    """
    started = False
    title: int | None = None
    fault: str | None = None
    for number, raw in enumerate(read_lines(path), start=1):
        line = raw.strip()
        if not line or line.startswith(_COMMENT_MARKS):
            continue
        if fault:
            raise ReadError(f"{fault}. {_RULE}")
        if not started and not line.startswith(("{", "[")):
            title = title or number
            continue
        if title and not started:
            warn(f"{path}, line {title}: passed over the text above the first result")
        started = True
        if line.startswith("["):
            raise ReadError(f"{path}, line {number}: is not in braces but starts a list. {_RULE}")
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            fault = f"{path}, line {number}: {_cause(error)}"
            if not _may_be_cut_short(line, error):
                raise ReadError(f"{fault}. {_RULE}") from None
            continue
        if not isinstance(row, dict):
            raise ReadError(f"{path}, line {number}: is not in braces. {_RULE}")
        yield number, row
    if title and not started:
        raise ReadError(f"{path}, line {title}: is not JSON. {_RULE}")
    if fault:
        warn(f"{fault}; left out this last line, which seems to be cut short")


def _loads_edited(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", without_fence(text))))


def _may_be_cut_short(line: str, error: Exception) -> bool:
    if not isinstance(error, json.JSONDecodeError):
        return False
    ran_out = error.pos >= len(line) or error.msg.startswith("Unterminated")
    return ran_out or not line.endswith("}")


def _cause(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error})"
    found = repr(error.doc[error.pos]) if error.pos < len(error.doc) else "nothing"
    return (
        f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno}, found {found})"
    )
