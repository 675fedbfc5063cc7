"""Files that grow in storage which cannot append.

To send such a file again whenever it grows would cost the square of its length. So `name` holds
its start, and `name.from-<offset>` goes on where the segment before it ends. A segment that no
other leads to is a leftover, and means nothing. When the file stops growing, it is merged.
A segment that is written again is kept safe by a backup: see `backups.py`.
"""

from __future__ import annotations

import io
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ray_trackers.common import backups
from ray_trackers.common.files import chunks_of, replacing

if TYPE_CHECKING:
    from ray_trackers.common.remote import RemoteFolder

#: A small last segment is written this many times before the next begins. That makes for fewer
#: objects, and sends each byte 4.5 times on average.
_WRITES_PER_SEGMENT = 8
_SMALL_BYTES = 256 << 10
_SEGMENT = re.compile(r"(.+)\.from-(\d{12})", re.DOTALL)


def segment_name(name: str, offset: int) -> str:
    return f"{name}.from-{offset:012}" if offset else name


def split_name(segment: str) -> tuple[str, int]:
    match = _SEGMENT.fullmatch(segment)
    return (match[1], int(match[2])) if match else (segment, 0)


class SegmentedFile:
    """One file in remote storage. `sizes` has the segments that are there, by their offsets."""

    def __init__(self, folder: RemoteFolder, name: str) -> None:
        self._folder, self.name = folder, name
        self.sizes: dict[int, int] = {}
        self.modified = 0.0
        #: The offset of the last write, and how many in a row began there.
        self._last_offset = self._writes = 0

    @classmethod
    def all_of(cls, folder: RemoteFolder, listing: Mapping[str, Any]) -> dict[str, SegmentedFile]:
        files: dict[str, SegmentedFile] = {}
        for segment, info in listing.items():
            name, offset = split_name(segment)
            file = files.setdefault(name, cls(folder, name))
            file.sizes[offset] = info.size
            file.modified = max(file.modified, (info.mtime_ns or 0) / 1e9)
        return files

    def spans(self) -> list[tuple[int, int]]:
        """Return the offset and size of each segment that counts."""
        return list(_chain(lambda offset: self.sizes.get(offset, 0)))

    @property
    def size(self) -> int:
        return sum(size for _, size in self.spans())

    def offset_for_appending(self, end: int) -> int:
        """Return where to write from: the file's `end`, or the start of a small last segment."""
        is_small = 0 < end - self._last_offset < _SMALL_BYTES
        return self._last_offset if is_small and 0 < self._writes < _WRITES_PER_SEGMENT else end

    def chunks(self, offset: int = 0) -> Iterator[bytes]:
        """Follow what is read rather than what was listed, as a writer may have gone on since."""
        start = -1
        while start < offset and offset in self.sizes:
            start = offset
            name = segment_name(self.name, start)
            for chunk in self._folder.chunks(name, listed=self.sizes[start]):
                offset += len(chunk)
                yield chunk

    def delete(self) -> None:
        self._delete_from(0, lambda: None)

    def write(
        self,
        offset: int,
        size: int,
        chunks: Iterable[bytes],
        progress: Callable[[], object] = lambda: None,
    ) -> None:
        """Replace all from the segment at `offset` on. A kill at any point leaves a sound file."""
        writes, self._writes = self._writes if offset == self._last_offset else 0, 0
        self._delete_from(max(offset + size, 1), progress)
        if size or not offset:
            name, is_new = segment_name(self.name, offset), max(self.sizes, default=-1) < offset
            self.sizes.setdefault(offset, 0)  # It may arrive although the reply does not.
            if is_new:
                self._folder.write(name, chunks)
            else:
                self._folder.replace(name, chunks, progress)
            self.sizes[offset] = size
            self._delete_from(offset + 1, progress)
        self._last_offset, self._writes = offset, writes + 1

    def recover(self) -> None:
        """Finish any write that was cut short, so that other tools can read the file too."""
        for offset in self.sizes:
            self._folder.recover(segment_name(self.name, offset))

    def cut(self, size: int) -> None:
        for offset, length in self.spans():
            if offset + length > size:
                self._rewrite(offset, size - offset, [(offset, size - offset)])
                return

    def merge(self, progress: Callable[[], object]) -> None:
        if len(self.sizes) > 1:
            self._rewrite(0, self.size, self.spans(), progress)

    def _rewrite(
        self,
        offset: int,
        size: int,
        spans: list[tuple[int, int]],
        progress: Callable[[], object] = lambda: None,
    ) -> None:
        def chunks() -> Iterator[bytes]:
            for start, length in spans:
                for chunk in self._folder.chunks(segment_name(self.name, start), length):
                    yield chunk
                    progress()

        self.write(offset, size, chunks(), progress)
        self._writes = 0

    def _delete_from(self, start: int, progress: Callable[[], object]) -> None:
        for offset in sorted((each for each in self.sizes if each >= start), reverse=True):
            self._folder.delete(segment_name(self.name, offset))
            del self.sizes[offset]
            progress()


def open_whole(path: Path) -> io.BufferedReader | io.BufferedRandom:
    """Open a local file for reading, with any segments and backups that lie beside it."""
    parts = _parts(path)
    if parts in ([], [(path, 0)]):
        return path.open("rb")
    whole = tempfile.TemporaryFile()  # noqa: SIM115
    _concatenate(parts, whole)
    whole.seek(0)
    return whole


def join(path: Path, others: Iterable[Path]) -> None:
    """Make one file of a local one and its segments and backups, so that it can be appended to."""
    if parts := _parts(path):
        modified = max(part.stat().st_mtime for part, _ in parts)
        with replacing(path) as whole:
            _concatenate(parts, whole)
        os.utime(path, (modified, modified))
    # The file's own backup goes first: while it counts, so do the segments that follow it.
    path.with_name(backups.backup_name(path.name)).unlink(missing_ok=True)
    for other in others if parts else ():
        other.unlink(missing_ok=True)


def _chain(size_at: Callable[[int], int]) -> Iterator[tuple[int, int]]:
    offset = 0
    while size := size_at(offset):
        yield offset, size
        offset += size


def _parts(path: Path) -> list[tuple[Path, int]]:
    """Return the local files that make up `path`, and where the content begins in each."""
    parts: dict[int, tuple[Path, int]] = {}
    folder = os.path.dirname(path)

    def size_at(offset: int) -> int:
        name = segment_name(path.name, offset)
        # As text, since this runs for each file that is read, and mostly finds none of them.
        backup, segment = (os.path.join(folder, each) for each in (backups.backup_name(name), name))
        if size := _size(backup):
            with open(backup, "rb") as file:
                if backups.is_whole(file.read(backups.HEADER_BYTES), size):
                    parts[offset] = Path(backup), backups.HEADER_BYTES
                    return size - backups.HEADER_BYTES
        if size := _size(segment):
            parts[offset] = Path(segment) if offset else path, 0
        return size

    list(_chain(size_at))
    return list(parts.values())


def _size(path: str | Path) -> int:
    try:
        facts = os.lstat(path)
    except OSError:
        return 0
    return 0 if stat.S_ISLNK(facts.st_mode) else facts.st_size  # A link could lead to any file.


def _concatenate(parts: list[tuple[Path, int]], target: IO[bytes]) -> None:
    for part, start in parts:
        with part.open("rb") as file:
            file.seek(start)
            target.writelines(chunks_of(file))
