"""Files in any storage that pyarrow opens."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pyarrow import fs

from ray_trackers.common.files import chunks_of
from ray_trackers.common.locations import escaped
from ray_trackers.common.secrets import Secret

#: pyarrow sends in the background, and would otherwise take all of a large file into memory.
_UNSENT_BYTES = 16 << 20
_REREADS = 5
#: These have no directories. Creating one would cost a request and an empty object for each level.
_FLAT = ("s3", "gcs")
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


def advice_on(error: BaseException) -> str | None:
    """Return what a person must do about an error, or None if it may pass by itself."""
    found = (advice for sign, advice in _ADVICE.items() if re.search(sign, str(error), re.I))
    return next(found, None)


def local_path(filesystem: Any, path: str) -> Path | None:
    """Return where `path` is on this machine, or None if the filesystem is remote."""
    while isinstance(filesystem, fs.SubTreeFileSystem):
        path = posixpath.join(filesystem.base_path, path.lstrip("/"))
        filesystem = filesystem.base_fs
    return Path(os.path.abspath(path)) if isinstance(filesystem, fs.LocalFileSystem) else None


class RemoteFolder:
    """A directory of a pyarrow filesystem. All names are relative to it."""

    def __init__(self, filesystem: Any, path: str) -> None:
        self._filesystem, self.path = filesystem, path.rstrip("/")
        self._directories: set[str] = set()
        #: When storage last accepted something.
        self.active_at = 0.0

    @classmethod
    def from_uri(cls, uri: str) -> RemoteFolder:
        """Raise `ValueError` for a URI that pyarrow does not open. It may ask for the region."""
        whole = escaped(uri)
        for spelling in (uri, whole):
            Secret(spelling if "@" in spelling else None)  # pyarrow's errors quote the URI.
        try:
            return cls(*fs.FileSystem.from_uri(whole))
        except (ImportError, NotImplementedError) as error:
            raise ValueError(str(error)) from None

    def at(self, name: str) -> RemoteFolder:
        return RemoteFolder(self._filesystem, posixpath.normpath(self._path_of(name)))

    def files(
        self, under: str = "", *, recursive: bool = True, missing_ok: bool = True
    ) -> dict[str, Any]:
        """Return each file's `FileInfo`. No name leads out of the folder."""
        selector = fs.FileSelector(
            self._path_of(under), recursive=recursive, allow_not_found=missing_ok
        )
        named = (
            (posixpath.relpath("/" + info.path.lstrip("/"), "/" + self.path.lstrip("/")), info)
            for info in self._filesystem.get_file_info(selector)
        )
        return {name: info for name, info in named if info.is_file and name.split("/")[0] != ".."}

    def chunks(self, name: str, size: int | None = None) -> Iterator[bytes]:
        with self._filesystem.open_input_stream(self._path_of(name), compression=None) as stream:
            yield from chunks_of(stream, size)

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
                data = self.read(name)
                return None if data is None else json.loads(data)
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
        path, unsent = self._path_of(name), 0
        directory = posixpath.dirname(path)
        if self._filesystem.type_name not in _FLAT and directory not in self._directories:
            self._filesystem.create_dir(directory)
            self._directories.add(directory)
        with self._filesystem.open_output_stream(path, compression=None) as stream:
            for chunk in chunks:
                stream.write(chunk)
                if (unsent := unsent + len(chunk)) >= _UNSENT_BYTES:
                    stream.flush()
                    unsent, self.active_at = 0, time.monotonic()
        self.active_at = time.monotonic()

    def upload(self, name: str, source: Path) -> None:
        with source.open("rb") as file:
            self.write(name, chunks_of(file))

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._filesystem.delete_file(self._path_of(name))
        self.active_at = time.monotonic()

    def delete_directory(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._filesystem.delete_dir(self._path_of(name))
        self.active_at = time.monotonic()

    def _path_of(self, name: str) -> str:
        return self.path if name in ("", ".") else f"{self.path}/{name}"
