"""Copies of the files that a trial logged, so that it can read them back without a server."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Mapping
from pathlib import Path

_KEPT_BYTES = 1 << 30
_CHUNK_BYTES = 4 << 20
#: These never make way, because `log_table` reads one in order to add to it.
_TABLES = (".json", ".parquet")


class Copies:
    """They are in SQLite's nameless file, as Ray kills an actor before it could remove a folder."""

    def __init__(self, kept_bytes: int = _KEPT_BYTES) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE chunks (name TEXT, data BLOB)")
        self._database.execute("CREATE INDEX by_name ON chunks (name)")
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}
        #: How many rows of each table's copy the run has.
        self.rows_sent: dict[str, int] = {}
        #: The names that may make way, oldest first, and the room that is left beside them.
        self._spare: dict[str, None] = {}
        self._room_bytes = kept_bytes

    def add(self, files: Mapping[str, Path]) -> None:
        """Keep these whatever their size, and as many of those before as there is room for."""
        with self._lock, self._database:
            for name in files:
                self._remove(name)
            needed_bytes = sum(file.stat().st_size for file in files.values())
            while self._spare and needed_bytes > self._room_bytes:
                self._remove(next(iter(self._spare)))
            for name, file in files.items():
                with file.open("rb") as stream:
                    while data := stream.read(_CHUNK_BYTES):
                        self._database.execute("INSERT INTO chunks VALUES (?, ?)", [name, data])
                    self._sizes[name] = stream.tell()
                if not name.endswith(_TABLES):
                    self._spare[name] = None
                    self._room_bytes -= self._sizes[name]

    def listing(self, folder: str) -> dict[str, int | None]:
        """Return a folder's entries with their sizes. A folder's is None."""
        start = f"{folder}/" if folder else ""
        with self._lock:
            inside = [(n[len(start) :], s) for n, s in self._sizes.items() if n.startswith(start)]
        return {name.partition("/")[0]: None if "/" in name else size for name, size in inside}

    def restore(self, name: str, target: Path) -> bool:
        """Write a file's copy to `target`, and tell whether there is one."""
        with self._lock:
            if name not in self._sizes:
                return False
            query = "SELECT data FROM chunks WHERE name = ? ORDER BY rowid"
            with target.open("wb") as stream:
                stream.writelines(data for (data,) in self._database.execute(query, [name]))
            return True

    def _remove(self, name: str) -> None:
        self._database.execute("DELETE FROM chunks WHERE name = ?", [name])
        self.rows_sent.pop(name, None)
        size = self._sizes.pop(name, 0)
        if name in self._spare:
            del self._spare[name]
            self._room_bytes += size
