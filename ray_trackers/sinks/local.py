"""What the sinks that write plain files share."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray_trackers.common.files import check_directory
from ray_trackers.events.records import Status
from ray_trackers.sinks.base import Sink
from ray_trackers.sinks.names import safe_file_name

_CLAIM = ".ray_trackers_run"


class LocalSink(Sink):
    """Appends to files. A replay first cuts them back to the cursor, so it repeats nothing."""

    #: Where it writes inside the run's own directory, when it is given none.
    default_subdirectory = ""

    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        self.directory = os.path.abspath(os.path.expanduser(directory)) if directory else None

    def options(self) -> dict[str, Any]:
        return {"directory": self.directory}

    def describe(self) -> str:
        return f"{self.kind} {self.directory}" if self.directory else self.kind

    def prepare(self, directory: Path | None) -> None:
        if self.directory:
            check_directory(self.directory)

    def open(self) -> None:
        self.home = self._claim_directory()
        self.home.mkdir(parents=True, exist_ok=True)
        for name, size in self._sizes().items():
            path = self.home / os.path.basename(name)
            if path.is_file() and not path.is_symlink() and path.stat().st_size > size:
                os.truncate(path, size)

    def close(self, status: Status | None) -> None:
        # Whatever is appended from now on is somebody else's, and must not be cut.
        self._sizes().clear()

    def append(self, contents: Mapping[str, bytes | bytearray]) -> None:
        """Append to the named files. Call it once in a `write`, as the last step."""
        sizes = self._sizes()
        if new := [name for name in contents if name not in sizes]:
            for name in new:
                path = self.home / name
                sizes[name] = path.stat().st_size if path.exists() else 0
            self.run.save_state()
        for name, content in contents.items():
            with (self.home / name).open("ab") as file:
                file.write(content)
                sizes[name] = file.tell()

    def _sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = self.run.state.setdefault("sizes", {})
        return sizes

    def _claim_directory(self) -> Path:
        """Return `<directory>/<run name>`, with the run's key added if another run has that."""
        if self.directory is None:
            return self.run.directory / self.default_subdirectory
        info = self.run.info
        home = Path(self.directory, safe_file_name(info.name, self.run.warn))
        home.mkdir(parents=True, exist_ok=True)
        with (home / _CLAIM).open("a+") as claims:
            if claims.tell() == 0:
                print(info.key, file=claims, flush=True)
            claims.seek(0)
            owner = claims.readline().strip()
        return (
            home if owner == info.key else home.with_name(safe_file_name(f"{info.name}-{info.key}"))
        )
