"""The folder that a file sink writes one run into, on this machine or in remote storage."""

from __future__ import annotations

import contextlib
import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path

from ray_trackers.common.files import link_or_copy, write_atomically
from ray_trackers.common.secrets import explain
from ray_trackers.sinks.shared.contract import BadValueError, FatalError, Run
from ray_trackers.sinks.shared.names import safe_file_name

CLAIM = ".ray_trackers_run"

_FORBIDDEN = (errno.EACCES, errno.EPERM, errno.EROFS)
_TAKEN = {errno.ENOTDIR, errno.EISDIR, errno.EEXIST}
#: Too long, not in the disk's alphabet, too large for it, or taken by a file of another kind.
_NEVER_FITS = {errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL, errno.EFBIG, *_TAKEN}


class Folder(ABC):
    """Building one cuts its appended files back to the cursor, so a replay repeats nothing."""

    #: A file is put there so quickly that it needs no lane of its own.
    is_local: bool

    def __init__(self, run: Run) -> None:
        self._run = run
        #: How much of each appended file the cursor accounts for.
        self._sizes: dict[str, int] = run.state.setdefault("sizes", {})

    @abstractmethod
    def is_taken(self, name: str) -> bool:
        """Tell whether somebody else may have put a file of this name there."""

    @abstractmethod
    def is_empty(self, name: str) -> bool: ...

    @abstractmethod
    def append(self, contents: Mapping[str, bytes | bytearray]) -> None:
        """Append to the named files. Call it once in a `write`, as the last step."""

    @abstractmethod
    def put(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def copy(self, name: str, source: Path) -> None: ...

    @abstractmethod
    def close(self, *, ended: bool) -> None: ...


def folder_names(run: Run) -> tuple[str, str]:
    """Return the name of a run's folder, and the one for when another run has that."""
    info = run.info
    return safe_file_name(info.name, run.warn), safe_file_name(f"{info.name}-{info.key}")


class LocalFolder(Folder):
    is_local = True

    def __init__(self, run: Run, home: Path) -> None:
        super().__init__(run)
        self.home = home
        with _sorted_errors(FatalError):
            home.mkdir(parents=True, exist_ok=True)
            for name, size in self._sizes.items():
                path = home / os.path.basename(name)
                if path.is_file() and not path.is_symlink() and path.stat().st_size > size:
                    os.truncate(path, size)

    @classmethod
    def claim(cls, run: Run, directory: str) -> LocalFolder:
        wanted, spare = (Path(directory, name) for name in folder_names(run))
        with _sorted_errors(FatalError):
            wanted.mkdir(parents=True, exist_ok=True)
            with (wanted / CLAIM).open("a+") as claims:
                if claims.tell() == 0:
                    print(run.info.key, file=claims, flush=True)
                claims.seek(0)
                owner = claims.readline().strip()
        return cls(run, wanted if owner == run.info.key else spare)

    def is_taken(self, name: str) -> bool:
        return (self.home / name).exists()

    def is_empty(self, name: str) -> bool:
        return not self.is_taken(name) or (self.home / name).stat().st_size == 0

    def append(self, contents: Mapping[str, bytes | bytearray]) -> None:
        # A name is refused before anything is appended, as the rest is then written again.
        if new := [name for name in contents if name not in self._sizes]:
            with _sorted_errors(BadValueError):
                self._sizes |= {name: self._create(name) for name in new}
            self._run.save_state()
        for name, content in contents.items():
            with _sorted_errors(FatalError), (self.home / name).open("ab") as file:
                file.write(content)
                self._sizes[name] = file.tell()

    def put(self, name: str, content: bytes) -> None:
        with _sorted_errors(BadValueError):
            write_atomically(self._place_for(name), content)

    def copy(self, name: str, source: Path) -> None:
        with _sorted_errors(BadValueError):
            link_or_copy(source, self._place_for(name))

    def close(self, *, ended: bool) -> None:
        # Whatever is appended from now on is somebody else's, and must not be cut.
        self._sizes.clear()

    def _create(self, name: str) -> int:
        with (self.home / name).open("ab") as file:
            return file.tell()

    def _place_for(self, name: str) -> Path:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        return self.home / name


@contextlib.contextmanager
def _sorted_errors(never_fits: type[BadValueError | FatalError]) -> Iterator[None]:
    """A full disk or a lost mount may pass, so those errors stay as they are."""
    try:
        yield
    except OSError as error:
        if error.errno in _FORBIDDEN:
            raise FatalError(f"{explain(error)}. Make the directory writable.") from error
        if error.errno not in _NEVER_FITS:
            raise
        if never_fits is BadValueError:
            cause = f"another name has taken the path {error.filename!r}"
            if error.errno not in _TAKEN:
                cause = f"the disk cannot take its file ({error.strerror})"
            raise BadValueError(cause) from error
        raise FatalError(f"{explain(error)}. Clear the way, or use another directory.") from error
