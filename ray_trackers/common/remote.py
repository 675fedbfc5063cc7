"""Files in any storage that pyarrow opens."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import json
import os
import posixpath
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ray_trackers.common import backups
from ray_trackers.common.files import CHUNK_BYTES, chunks_of
from ray_trackers.common.locations import escaped
from ray_trackers.common.secrets import Secret

#: pyarrow sends in the background, and would otherwise take all of a large file into memory.
_UNSENT_BYTES = 16 << 20
_REREADS = 5
#: These have no directories. Creating one would cost a request and an empty object for each level.
_FLAT = ("s3", "gcs")
#: These keep the old content until a stream is closed. But pyarrow also closes a stream that has
#: failed halfway, so only content that is written in one call is safe without a backup.
_ATOMIC = ("s3", "gcs")
# pyarrow raises a plain OSError, with the service's name for the error in its text.
_ADVICE = {
    r"NO_?SUCH_?BUCKET|Bucket '.*' not found|(bucket|container) does not exist": (
        "Create the bucket, or correct its name"
    ),
    r"ACCESS_?DENIED|INVALID_?ACCESS_?KEY|SIGNATURE_?DOES_?NOT_?MATCH|(Expired|Invalid)Token"
    r"|AllAccessDisabled|PERMISSION_DENIED|UNAUTHENTICATED|AuthenticationFailed"
    r"|Authorization(Failure|PermissionMismatch)|HTTP status 40[13]": (
        "Put credentials that may read and write there into the environment, such as "
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    ),
    r"PermanentRedirect|AuthorizationHeaderMalformed": "Name the bucket's region in the URI",
}


def _fs() -> Any:
    """A `Tracker` on a local disk never needs pyarrow, which takes long to load."""
    return importlib.import_module("pyarrow.fs")


def advice_on(error: BaseException) -> str | None:
    """Return what a person must do about an error, or None if it may pass by itself."""
    found = (advice for sign, advice in _ADVICE.items() if re.search(sign, str(error), re.I))
    return next(found, None)


def local_path(filesystem: Any, path: str) -> Path | None:
    """Return where `path` is on this machine, or None if the filesystem is remote."""
    while isinstance(filesystem, _fs().SubTreeFileSystem):
        path = posixpath.join(filesystem.base_path, path.lstrip("/"))
        filesystem = filesystem.base_fs
    return Path(os.path.abspath(path)) if isinstance(filesystem, _fs().LocalFileSystem) else None


class RemoteFolder:
    """A directory of a pyarrow filesystem. All names are relative to it."""

    def __init__(self, filesystem: Any, path: str) -> None:
        self.filesystem, self.path = filesystem, path.rstrip("/")
        self._directories: set[str] = set()
        #: By a file's name: whether a backup may stand beside it. Absent if that is not known.
        self._has_backup: dict[str, bool] = {}
        #: When storage last accepted something.
        self.active_at = 0.0

    @classmethod
    def from_uri(cls, uri: str) -> RemoteFolder:
        """Raise `ValueError` for a URI that pyarrow does not open. It may ask for the region."""
        whole = escaped(uri)
        for spelling in (uri, whole):
            Secret(spelling if "@" in spelling else None)  # pyarrow's errors quote the URI.
        try:
            return cls(*_fs().FileSystem.from_uri(whole))
        except (ImportError, NotImplementedError) as error:
            raise ValueError(str(error)) from None

    def at(self, name: str) -> RemoteFolder:
        return RemoteFolder(self.filesystem, posixpath.normpath(self._path_of(name)))

    def files(
        self, under: str = "", *, recursive: bool = True, missing_ok: bool = True
    ) -> dict[str, Any]:
        """Return each file's `FileInfo`, or its whole backup's. No name leads out of the folder."""
        selector = _fs().FileSelector(
            self._path_of(under), recursive=recursive, allow_not_found=missing_ok
        )
        named = (
            (posixpath.relpath("/" + info.path.lstrip("/"), "/" + self.path.lstrip("/")), info)
            for info in self.filesystem.get_file_info(selector)
        )
        files = {name: info for name, info in named if info.is_file and name.split("/")[0] != ".."}
        for name in list(files):
            if original := backups.original_name(name):
                info, self._has_backup[original] = files.pop(name), True
                if self._backup_chunks(original, 0):
                    size = max(0, info.size - backups.HEADER_BYTES)
                    path, time_ns = self._path_of(original), info.mtime_ns
                    files[original] = _fs().FileInfo(path, info.type, size=size, mtime_ns=time_ns)
        return files

    def exists(self, name: str) -> bool:
        names = (name, backups.backup_name(name))
        return any(self.read(each, 0) is not None for each in names)

    def chunks(self, name: str, size: int | None = None, *, listed: int = 0) -> Iterator[bytes]:
        """Read a file. If it has less than its `listed` size, somebody may be replacing it."""
        if listed and not self._has_backup.get(name):
            chunks, first = self._file_chunks(name, size), b""
            with contextlib.suppress(OSError):  # An error that lasts is raised by the next read.
                first = next(chunks, b"")
            if len(first) >= min(listed, CHUNK_BYTES):
                return itertools.chain([first], chunks)
        backup = self._backup_chunks(name, size) if listed or self._has_backup.get(name) else None
        return backup or self._file_chunks(name, size)

    def read(self, name: str, size: int | None = None) -> bytes | None:
        try:
            return b"".join(self.chunks(name, size))
        except FileNotFoundError:
            return None

    def read_json(self, name: str) -> Any:
        """Read a small file that somebody may be replacing. None if it is missing or no JSON."""
        # A read asks for the size first, and may then get that much of the next version, or fail.
        for left in reversed(range(_REREADS)):
            try:
                return json.loads(b"".join(self._backup_chunks(name) or self._file_chunks(name)))
            except FileNotFoundError:
                if left < _REREADS - 1:  # Some stores delete a file that is opened for writing.
                    return None
                continue
            except OSError as error:
                if not left or advice_on(error):
                    raise
            except ValueError:
                pass
            time.sleep(0.1)
        return None

    def download(self, name: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            file.writelines(self.chunks(name))

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        """Store a new file. For one that may exist, use `replace`."""
        path, unsent = self._path_of(name), 0
        directory = posixpath.dirname(path)
        if self.filesystem.type_name not in _FLAT and directory not in self._directories:
            self.filesystem.create_dir(directory)
            self._directories.add(directory)
        with self.filesystem.open_output_stream(path, compression=None) as stream:
            for chunk in chunks:
                stream.write(chunk)
                if (unsent := unsent + len(chunk)) >= _UNSENT_BYTES:
                    stream.flush()
                    unsent, self.active_at = 0, time.monotonic()
        self.active_at = time.monotonic()

    def upload(self, name: str, source: Path) -> None:
        with source.open("rb") as file:
            self.write(name, chunks_of(file))

    def replace(
        self, name: str, chunks: Iterable[bytes], progress: Callable[[], object] = lambda: None
    ) -> None:
        """Store a file so that a kill or an error leaves its old content or its new, whole."""
        with _buffered(chunks) as content:
            self._has_backup.setdefault(name, True)
            self.recover(name, progress)  # An earlier backup may be the only good copy.
            size = content.tell()
            if self.filesystem.type_name in _ATOMIC and size <= CHUNK_BYTES:
                self.write(name, list(_from_start(content, progress)))
                return
            self._has_backup[name] = True
            backup = itertools.chain([backups.header(size)], _from_start(content, progress))
            self.write(backups.backup_name(name), backup)
            self.write(name, _from_start(content, progress))
            self._delete_backup(name)

    def recover(self, name: str, progress: Callable[[], object] = lambda: None) -> None:
        """Finish a `replace` that was cut short, if a listing or an error has shown one."""
        if not self._has_backup.get(name):
            return
        if backup := self._backup_chunks(name):
            with _buffered(backup) as content:
                self.write(name, _from_start(content, progress))
        elif self.read(backups.backup_name(name), 0) is None:
            self._has_backup[name] = False
            return
        self._delete_backup(name)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(self._path_of(name))
        self.active_at = time.monotonic()
        if self._has_backup.get(name):
            self._delete_backup(name)

    def delete_directory(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_dir(self._path_of(name))
        self.active_at = time.monotonic()

    def _file_chunks(self, name: str, size: int | None = None) -> Iterator[bytes]:
        with self.filesystem.open_input_stream(self._path_of(name), compression=None) as stream:
            yield from chunks_of(stream, size)

    def _backup_chunks(self, name: str, size: int | None = None) -> Iterator[bytes] | None:
        """Return the content of a file's backup, or None if it has no whole one."""

        def chunks() -> Iterator[bytes]:
            with self.filesystem.open_input_file(self._path_of(backups.backup_name(name))) as file:
                if backups.is_whole(file.read(backups.HEADER_BYTES), file.size()):
                    yield from chunks_of(file, size)
                    yield b""

        def opened() -> Iterator[bytes] | None:
            try:
                return itertools.chain([next(rest := chunks())], rest)
            except (FileNotFoundError, StopIteration):
                return None

        with contextlib.suppress(OSError):  # Its writer may delete it between two requests.
            return opened()
        return opened()

    def _delete_backup(self, name: str) -> None:
        self.delete(backups.backup_name(name))
        self._has_backup[name] = False

    def _path_of(self, name: str) -> str:
        return self.path if name in ("", ".") else f"{self.path}/{name}"


@contextlib.contextmanager
def _buffered(chunks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """Take in all of a source, so that it cannot fail once storage has been touched."""
    with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as file:
        for chunk in chunks:
            file.write(chunk)
        yield file


def _from_start(file: IO[bytes], progress: Callable[[], object]) -> Iterator[bytes]:
    file.seek(0)
    for chunk in chunks_of(file):
        yield chunk
        progress()
