"""Which files are event files. Importing this loads no library."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

#: The profiler and SageMaker leave empty markers that are named like event files.
_MARKERS = (".profile-empty", ".sagemaker-uploaded")


def is_event_file(name: str) -> bool:
    return ".tfevents." in name and not name.startswith(".") and not name.endswith(_MARKERS)


def event_files_under(directory: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """Yield those at any depth, except in hidden folders and behind links to folders."""
    for folder, children, names in os.walk(directory, onerror=on_error):
        children[:] = sorted(name for name in children if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(filter(is_event_file, names)))
