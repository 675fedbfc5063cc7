"""One run's directory in remote storage, and its working copy on this machine."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import os
import threading
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ray_trackers.common.files import chunks_of, replacing
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.common.segments import SegmentedFile
from ray_trackers.journal import attachments
from ray_trackers.journal.cursor import DIRECTORY as CURSORS
from ray_trackers.journal.lines import FILE, HOME
from ray_trackers.journal.remote import layout

_Stamp = tuple[int, int]
_START_BYTES = 64


@dataclass
class _MirroredFile:
    stored: SegmentedFile
    #: The local file's size and time when it was last sent or downloaded.
    stamp: _Stamp | None = None
    #: Of each segment that was sent, by its offset. A sink cuts its files back for a replay.
    checksums: dict[int, int | None] = field(default_factory=dict)
    #: How it began when it was last sent. A journal's version, which stands there, may rise.
    start: bytes = b""


class StoredRun:
    """Names are relative to the run's directory, which is `prefix` under both roots.

    The `read_only` files are somebody else's, and are never sent.
    """

    def __init__(
        self, folder: RemoteFolder, root: Path, prefix: str, read_only: Container[Path] = ()
    ) -> None:
        self.folder, self.directory, self._read_only = folder, root / prefix, read_only
        self._prefix = "" if prefix in ("", ".") else f"{prefix}/"
        self._files: dict[str, _MirroredFile] = {}
        self._is_listed = False
        self._lock = threading.RLock()

    def remote_name(self, name: str) -> str:
        return self._prefix + name

    def set_listing(self, listing: Mapping[str, Any]) -> None:
        """Note what storage holds, from a part of `folder.files()`."""
        plain = {n: i for n, i in listing.items() if layout.snapshot_of(n[len(self._prefix) :])}
        files = SegmentedFile.all_of(self.folder, {n: listing[n] for n in listing.keys() - plain})
        for name, info in plain.items():  # A snapshot's files may have any name, and never grow.
            files[name] = SegmentedFile(self.folder, name)
            files[name].sizes[0] = info.size
        self._files = {
            name.removeprefix(self._prefix): _MirroredFile(file)
            for name, file in files.items()
            if 0 in file.sizes
        }
        self._is_listed = True

    def names(self) -> list[str]:
        with self._lock:
            if not self._is_listed:
                self.set_listing(self._listing())
            return list(self._files)

    def size_of(self, name: str) -> int:
        return self._files[name].stored.size

    def download(self, names: Iterable[str], into: Path | None = None) -> None:
        """Download into the working copy, or else into the directory `into`."""
        for name in names:
            file, path = self._files[name], (into or self.directory) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                draft.writelines(self._content_of(name))
            if modified := file.stored.modified:  # An abandoned run ends at its last write.
                os.utime(path, (modified, modified))
            if into is None:
                file.stamp = _stamp(path.stat())

    def upload(self) -> bool:
        """Send what has changed, apart from snapshots, and tell whether anything had.

        A cursor refers to its outbox, an outbox to the journal, and all of them to other files.
        So they are measured in that order and sent in reverse: wherever this is cut short,
        storage holds all that its records refer to.
        """
        with self._lock, contextlib.ExitStack() as stack:
            self.names()
            patterns = (f"*/{CURSORS}/*.json", f"*/{CURSORS}/*.files", f"*/{FILE}")
            records = [
                opened
                for pattern in patterns
                for path in (self.directory / HOME).glob(pattern)
                if (opened := self._open_if_changed(self._name_of(path), stack))
            ]
            others, changed = set(self._other_files()), bool(records)
            for name in sorted(others):
                with contextlib.ExitStack() as one:
                    if opened := self._open_if_changed(name, one):
                        self._send(*opened)
                        changed = True
            for opened in reversed(records):
                self._send(*opened)
            if records:
                self._delete_offline_runs_but(others)
            return changed

    def merge(self, *, downloaded_too: bool = False) -> None:
        """Leave whole files in storage. A file that was only downloaded may have grown there."""
        with self._lock:
            for name, file in self._files.items():
                is_ours = file.checksums or (downloaded_too and file.stamp)
                if is_ours or downloaded_too:
                    file.stored.recover()
                if is_ours and len(file.stored.sizes) > 1 and file.stamp:
                    with (self.directory / name).open("rb") as source:
                        _write(file, source, 0, file.stamp[0])

    def _listing(self) -> dict[str, Any]:
        if self._prefix:
            return self.folder.files(self._prefix.rstrip("/"))
        # The root also holds a sweep's trials or Train's checkpoints, which are not this run's.
        listing = self.folder.files(recursive=False)
        for directory in (HOME, "tensorboard", "wandb"):
            listing |= self.folder.files(directory)
        return listing

    def _content_of(self, name: str) -> Iterable[bytes]:
        stored = self._files[name].stored
        is_cursor = PurePosixPath("/", name).match(f"/{HOME}/*/{CURSORS}/*.json")
        # A live driver keeps replacing it.
        if is_cursor and (fields := self.folder.read_json(stored.name)) is not None:
            return [json.dumps(fields).encode()]
        return stored.chunks()

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()

    def _other_files(self) -> Iterator[str]:
        for parent, children, names in os.walk(self.directory):
            directory = Path(parent)
            if directory.parent == self.directory / HOME:
                children[:] = [child for child in children if child == attachments.MEDIA]
                continue
            children[:] = [child for child in children if not (directory / child / HOME).is_dir()]
            prefix = "" if directory == self.directory else f"{self._name_of(directory)}/"
            is_media = prefix.startswith(f"{HOME}/")  # Many, and they never change.
            for name in (prefix + each for each in names):
                is_sent = is_media and name in self._files and self._files[name].stamp
                if not is_sent and not layout.is_temporary(name):
                    yield name

    def _open_if_changed(
        self, name: str, stack: contextlib.ExitStack
    ) -> tuple[_MirroredFile, IO[bytes], _Stamp] | None:
        path, known = self.directory / name, self._files.get(name)
        try:
            is_unchanged = known and known.stamp == _stamp(path.stat())
            if is_unchanged or path in self._read_only or path.is_symlink():
                return None
            source = stack.enter_context(path.open("rb"))
        except FileNotFoundError:  # A logging process has deleted it since it was listed.
            return None
        # A store takes UTF-8 alone, and one odd name must not hold up the journal.
        remote = self.remote_name(name).encode(errors="backslashreplace").decode()
        file = self._files.setdefault(name, _MirroredFile(SegmentedFile(self.folder, remote)))
        return file, source, _stamp(os.fstat(source.fileno()))

    def _send(self, file: _MirroredFile, source: IO[bytes], stamp: _Stamp) -> None:
        size, spans = stamp[0], file.stored.spans()
        whole = sum(length for _, length in spans)
        start = os.pread(source.fileno(), _START_BYTES, 0)
        if not start.startswith(file.start):
            spans = []
        while spans and (sum(spans[-1]) > size or not _is_intact(file, source, *spans[-1])):
            spans.pop()
        end = sum(spans[-1]) if spans else 0
        _write(file, source, file.stored.offset_for_appending(end) if end == whole else end, size)
        file.stamp, file.start = stamp, start

    def _delete_offline_runs_but(self, present: set[str]) -> None:
        for name in fnmatch.filter(self._files.keys() - present, layout.OFFLINE_RUNS):
            if self._files[name].stamp:
                self._files[name].stored.delete()
                del self._files[name]


def _stamp(stat: os.stat_result) -> _Stamp:
    return stat.st_size, stat.st_mtime_ns


def _is_intact(file: _MirroredFile, source: IO[bytes], offset: int, size: int) -> bool:
    if file.checksums.get(offset) is None:
        return False
    source.seek(offset)
    checksum = 0
    for chunk in chunks_of(source, size):
        checksum = zlib.crc32(chunk, checksum)
    return checksum == file.checksums[offset]


def _write(file: _MirroredFile, source: IO[bytes], offset: int, end: int) -> None:
    checksum = 0

    def chunks() -> Iterator[bytes]:
        nonlocal checksum
        for chunk in chunks_of(source, end - offset):
            checksum = zlib.crc32(chunk, checksum)
            yield chunk

    source.seek(offset)
    # After an error, storage may hold either version of all from `offset` on.
    file.checksums |= {start: None for start in file.checksums if start >= offset}
    file.stored.write(offset, end - offset, chunks())
    file.checksums[offset] = checksum
