"""Telling whether a run's files have changed, without opening them."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ray_trackers.journal.cursor import DIRECTORY as CURSORS
from ray_trackers.journal.lines import HOME

#: The size, time and inode of each file, by its path.
Stamp = dict[str, tuple[int, int, int]]


def stamp_of_files(directory: Path) -> Stamp:
    """Cover those that lie directly in it."""
    _add_files(directory, stamp := Stamp())
    return stamp


def stamp_of_journals(directory: Path) -> Stamp:
    """Cover their cursors too, but no media or snapshots."""
    stamp: Stamp = {}
    for journal in _add_files(f"{directory}/{HOME}", stamp):
        _add_files(journal, stamp)
        _add_files(f"{journal}/{CURSORS}", stamp)
    return stamp


def stamp_of_tree(path: Path) -> Stamp:
    """Cover all under a directory, or beside a file: other tools' logs may lie at any depth."""
    stamp: Stamp = {}
    pending = [str(path if path.is_dir() else path.parent)]
    while pending:
        pending += _add_files(pending.pop(), stamp)
    return stamp


def size_of(path: str) -> int:
    with contextlib.suppress(OSError):
        return os.path.getsize(path)
    return 0


def _add_files(directory: str | Path, stamp: Stamp) -> list[str]:
    """Return its sub-folders."""
    folders = []
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif not entry.name.endswith(".lock"):  # Asking who holds one may touch it.
                with contextlib.suppress(OSError):  # A draft may be gone already.
                    stat = entry.stat()
                    stamp[entry.path] = stat.st_size, stat.st_mtime_ns, stat.st_ino
    return folders
