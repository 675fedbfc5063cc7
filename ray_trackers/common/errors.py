"""Errors that we catch so that the user's work goes on. Each keeps a traceback for a bug report."""

from __future__ import annotations

import contextlib
import os
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from ray_trackers.common.files import cache_directory
from ray_trackers.common.secrets import explain, redact
from ray_trackers.common.version import VERSION

#: A log that has grown past this is kept as `errors.log.1`, in place of the one before.
_LOG_BYTES = 1 << 20

#: Where the errors that this process has logged were raised. A loop may meet one again and again.
_logged: set[tuple[object, ...]] = set()


@contextlib.contextmanager
def guarded(consequence: str, warn: Callable[[str], None]) -> Iterator[None]:
    """Turn any error of the block into a warning that starts with `consequence`."""
    try:
        yield
    except Exception as error:
        warn(f"{consequence}: {describe(error)}")


def describe(error: BaseException) -> str:
    """Log the traceback, and return one line with the error and the log's path."""
    kind, cause = type(error).__name__, explain(error)
    line = cause if cause == kind else f"{kind}: {cause}"
    return f"{line} (traceback in {path})" if (path := log_traceback(error)) else line


def log_traceback(error: BaseException) -> Path | None:
    """Append a scrubbed traceback to the error log. Return its path, or None if that fails."""
    path = cache_directory() / "errors.log"
    lines = ((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__))
    if (place := (path, type(error), *lines)) in _logged:
        return path
    heading = f"{time.strftime('%F %T %z')}, ray_trackers {VERSION}, process {os.getpid()}"
    text = redact("".join(traceback.format_exception(error)))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size > _LOG_BYTES:
            path.replace(f"{path}.1")
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as log:
            log.write(f"{heading}\n{text}\n".encode(errors="backslashreplace"))
    except OSError:
        return None
    _logged.add(place)
    return path
