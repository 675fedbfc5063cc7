"""File operations that leave nothing half done."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

CHUNK_BYTES = 1 << 20
#: A socket's path may have about 100 bytes, and multiprocessing adds 32 to its directory's.
_LONGEST_SOCKET_DIRECTORY = 45


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Replace `path`, so that a reader sees the old content or the new and never a part."""
    draft = path.with_name(f".{path.name[:40]}.{os.getpid()}.{threading.get_ident()}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def chunks_of(file: IO[bytes], size: int | None = None) -> Iterator[bytes]:
    """Yield the next `size` bytes, or all the rest."""
    left = sys.maxsize if size is None else size
    while left and (chunk := file.read(min(left, CHUNK_BYTES))):
        left -= len(chunk)
        yield chunk


def link_or_copy(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """Hard-link a file that nobody will change, or copy it where links are not possible."""
    Path(target).unlink(missing_ok=True)
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copyfile(source, target)


def check_directory(path: str | os.PathLike[str]) -> None:
    """Raise `ValueError` if no directory can have this path, whatever the disk's state."""
    for candidate in (path, *(Path("/", part) for part in Path(path).parts)):
        try:
            os.lstat(candidate)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)!r} cannot be a directory: {error}") from None
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise ValueError(
                    f"{os.fspath(path)!r} cannot be a directory: {error.strerror}"
                ) from None


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ray_trackers")


def socket_directory() -> str:
    """Return a new private directory whose path is short enough for a socket."""
    for parent in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"):
        if len(os.fsencode(parent)) <= _LONGEST_SOCKET_DIRECTORY:
            with contextlib.suppress(OSError):
                return tempfile.mkdtemp(prefix="ray_trackers-", dir=parent)
    return tempfile.mkdtemp()
