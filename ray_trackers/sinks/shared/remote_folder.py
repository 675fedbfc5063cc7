"""A run's folder in remote storage. Its run owns all of it, so no replay can double a line."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ray_trackers.common.backups import backup_name
from ray_trackers.common.files import chunks_of
from ray_trackers.common.remote import RemoteFolder, advice_on
from ray_trackers.common.secrets import explain
from ray_trackers.common.segments import SegmentedFile, segment_name
from ray_trackers.sinks.shared.contract import BadValueError, FatalError, Run
from ray_trackers.sinks.shared.folders import CLAIM, Folder, folder_names
from ray_trackers.sinks.shared.names import digest

#: The limit of S3, GCS and Azure alike.
_MAX_NAME_BYTES = 1024
_NEVER_FITS = re.compile(r"KeyTooLong|EntityTooLarge|Invalid(Object|Resource)Name|InvalidURI")


class StoredFolder(Folder):
    is_local = False

    def __init__(self, run: Run, uri: str) -> None:
        super().__init__(run)
        with _sorted_errors(FatalError):
            try:
                self._remote = _claim(RemoteFolder.from_uri(uri), run)
            except ValueError as error:
                raise FatalError(f"{explain(error)}. Correct the URI.") from None
            self._files = SegmentedFile.all_of(self._remote, self._remote.files(recursive=False))
            #: What the last segment of each file holds, for as long as it may be written again.
            self._tails: dict[str, bytes] = {}
            for file in self._files.values():
                file.recover()
            for name in self._sizes:
                self._go_back_to_cursor(name)

    def is_taken(self, name: str) -> bool:
        return False

    def is_empty(self, name: str) -> bool:
        return not self._sizes.get(name)

    def append(self, contents: Mapping[str, bytes | bytearray]) -> None:
        for name in contents:  # Before anything is appended, as the rest is then written again.
            self._check(segment_name(name, 1))
        for name, content in contents.items():
            if content:
                with _sorted_errors(FatalError):
                    self._append(name, bytes(content))
                self._run.progress()

    def put(self, name: str, content: bytes) -> None:
        self._store(name, [content])

    def copy(self, name: str, source: Path) -> None:
        with source.open("rb") as file:
            self._store(name, chunks_of(file))

    def close(self, *, ended: bool) -> None:
        # Not at a pause: to merge at each would cost the square of the run's length.
        for name in self._sizes if ended else ():
            with _sorted_errors(FatalError):
                self._file(name).merge(self._run.progress)

    def _store(self, name: str, chunks: Iterable[bytes]) -> None:
        self._check(name)
        with _sorted_errors(BadValueError):
            store = self._remote.replace if self._remote.exists(name) else self._remote.write
            store(name, chunks)

    def _file(self, name: str) -> SegmentedFile:
        return self._files.setdefault(name, SegmentedFile(self._remote, name))

    def _go_back_to_cursor(self, name: str) -> None:
        file = self._file(name)
        file.cut(self._sizes[name])
        if file.size < self._sizes[name]:
            self._run.warn(f"a part of {self._remote.path}/{name} was deleted after it was written")
            self._sizes[name] = file.size

    def _append(self, name: str, content: bytes) -> None:
        file, end = self._file(name), self._sizes.get(name, 0)
        offset = file.offset_for_appending(end)
        tail = self._tails[name] + content if offset < end else content
        file.write(offset, len(tail), [tail])
        self._tails[name], self._sizes[name] = tail, offset + len(tail)

    def _check(self, name: str) -> None:
        try:
            length = len(f"{self._remote.path}/{backup_name(name)}".partition("/")[2].encode())
        except UnicodeEncodeError:
            raise BadValueError("the name of its file is not UTF-8") from None
        if length > _MAX_NAME_BYTES:
            raise BadValueError(f"the name of its file has more than {_MAX_NAME_BYTES:,} bytes")


def _claim(directory: RemoteFolder, run: Run) -> RemoteFolder:
    """Storage has no locks. But of several runs that each leave a bid, one at most is alone."""
    wanted, spare = map(directory.at, folder_names(run))
    key = run.info.key.encode()
    owner = wanted.read(CLAIM, len(key) + 1)
    if owner is not None and owner.strip() == key:
        return wanted
    bid = f"{CLAIM}.{digest(run.info.key)}"
    if owner is None:
        wanted.write(bid, [])
    elif not key.startswith(owner):  # Otherwise it may be this run's claim, cut short.
        return spare
    if wanted.files(recursive=False).keys() != ({bid} if owner is None else {bid, CLAIM}):
        return spare
    wanted.write(CLAIM, [key + b"\n"])
    return wanted


@contextlib.contextmanager
def _sorted_errors(never_fits: type[BadValueError | FatalError]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if advice := advice_on(error):
            raise FatalError(f"{advice}, and run `ray-trackers sync`: {explain(error)}") from error
        if refusal := _NEVER_FITS.search(str(error)):
            raise never_fits(f"storage cannot take its file ({refusal[0]})") from error
        raise
