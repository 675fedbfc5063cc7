"""Keeping a place in a log that Ray may rotate, as it does with `RAY_ROTATION_MAX_BYTES`.

Ray renames `log` to `log.1`, that to `log.2` and so on, and deletes the oldest.

This module is pickled by value, and must import nothing of ours: a node may not have us installed.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import time
import zlib
from collections.abc import Iterator
from typing import BinaryIO

#: A place: the file's inode, the offset in it, and the end and checksum of some bytes near that.
#: The checksum is needed because a new file often gets the inode of the one just deleted.
Mark = list[int]
#: The place in a file that is gone.
GONE: Mark = [-1, 0, 0, 0]

_CHECKED_BYTES = 256
_TRIES, _RETRY_SECONDS = 20, 0.001


def mark(file: BinaryIO, offset: int) -> Mark:
    return _mark(file, offset, max(offset, min(size(file), _CHECKED_BYTES)))


def _mark(file: BinaryIO, offset: int, stop: int) -> Mark:
    start = max(0, stop - _CHECKED_BYTES)
    checked = os.pread(file.fileno(), stop - start, start)
    return [os.fstat(file.fileno()).st_ino, offset, stop, zlib.crc32(checked)]


def size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def end_of(log: str) -> Mark:
    with opened(log) as files:
        return mark(files[-1], size(files[-1]))


def index_of(files: list[BinaryIO], place: Mark) -> int | None:
    """Return which of the files has the place, or None if that one is gone."""
    marks = [_mark(file, *place[1:3]) for file in files]
    return marks.index(place) if place in marks else None


@contextlib.contextmanager
def opened(log: str) -> Iterator[list[BinaryIO]]:
    """Open a log and its backups, oldest first, at a moment between two rotations."""
    for tries_left in reversed(range(_TRIES)):
        with contextlib.ExitStack() as stack:
            files: list[BinaryIO] = []
            with contextlib.suppress(FileNotFoundError):
                for name in itertools.chain([log], (f"{log}.{n}" for n in itertools.count(1))):
                    files.insert(0, stack.enter_context(open(name, "rb")))
            if files and (not tries_left or _are_all(files, log)):
                yield files
                return
        time.sleep(_RETRY_SECONDS)
    raise FileNotFoundError(f"{log} is gone")


def _are_all(files: list[BinaryIO], log: str) -> bool:
    """While files are renamed, one may be met twice, or the numbers may have a gap."""
    inodes = [os.fstat(file.fileno()).st_ino for file in files]
    try:
        has_gap = os.path.exists(f"{log}.{len(files) + 1}")
        return not has_gap and len(set(inodes)) == len(inodes) and os.stat(log).st_ino == inodes[-1]
    except FileNotFoundError:
        return False
