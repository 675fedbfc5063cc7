"""Taking turns at a SQLite store. Its own writers sleep and try again, some for seconds."""

from __future__ import annotations

import contextlib
import fcntl
from collections.abc import Iterator
from typing import IO

from ray_trackers.sinks.mlflow.address import sqlite_path


class WriteQueue:
    """One thread's place in the queue `name`. Any other kind of store needs no queue."""

    def __init__(self, uri: str, name: str = "queue") -> None:
        store = sqlite_path(uri)
        self._path = store and store.with_name(f".{store.name}.{name}")
        self._lock: IO[str] | None = None

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """A turn inside another takes it over and ends it, so none lasts for over one request."""
        try:
            if self._path and self._lock is None:
                with contextlib.suppress(OSError):  # Only fairness is at stake.
                    self._lock = self._path.open("a")
                    fcntl.flock(self._lock, fcntl.LOCK_EX)  # `FileLock` would sleep and retry too.
            yield
        finally:
            if self._lock is not None:
                self._lock.close()
                self._lock = None
