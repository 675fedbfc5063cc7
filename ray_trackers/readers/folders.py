"""Finding the runs in a tree of directories."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from ray_trackers.readers.errors import ReadError


def find_folders(root: Path, wanted: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield the outermost `wanted` directories at or under `root`, in order of path."""
    if not root.is_dir():
        return
    seen: set[str] = set()
    pending = [root]
    while pending:
        directory = pending.pop()
        # Links are followed, and one such as `latest` must not count its target twice.
        real = os.path.realpath(directory)
        if real in seen:
            continue
        seen.add(real)
        try:
            found = wanted(directory)
            children = [] if found else subfolders(directory)
        except OSError as error:
            raise ReadError(f"{directory}: cannot be read ({error.strerror})") from error
        if found:
            yield directory
        pending.extend(child for child in reversed(children) if not child.name.startswith("."))


def subfolders(directory: Path) -> list[Path]:
    """Return the directories in `directory`, sorted; none if it is not a directory."""
    if not directory.is_dir():
        return []
    return sorted(child for child in directory.iterdir() if child.is_dir())
