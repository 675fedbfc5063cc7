"""The records whose files one destination is still owed, although its cursor has passed them.

Like the journal it is only appended to, so its cost is linear however long a store is down.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from ray_trackers.common.segments import open_whole
from ray_trackers.events.records import REGISTERED_MODEL, Artifact, Record
from ray_trackers.journal.cursor import CursorFile, count_drop
from ray_trackers.journal.lines import Journal, from_fields, to_fields, to_json


@dataclass
class Owed:
    #: Its paths are relative to the journal.
    record: Record
    #: The names of the parts that need no more sending.
    settled_parts: set[str] = field(default_factory=set)
    error: str | None = None
    #: When each slow try ended in an error, since a part last got through.
    slow_failures: list[float] = field(default_factory=list)


class Outbox:
    """Anyone may read it. Only the holder of the cursor's lock writes, after `take_over`."""

    def __init__(self, journal: Journal, destination_id: str) -> None:
        self.path = CursorFile(journal, destination_id).outbox_path
        self.owed: dict[str, Owed] = {}
        self.owed_snapshots: set[str | None] = set()
        self.dropped: dict[str, int] = {}
        #: The numbers of the artifacts that lack a file.
        self.broken_artifacts: set[int] = set()
        #: By a registered model's name: the sink's receipt, or why some of it was dropped.
        self.models: dict[str, str] = {}
        self._known: set[str] = set()
        self._alias_holders: Counter[tuple[str, str]] = Counter()
        self._offset = 0
        self._lock = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Read what was appended since the last look."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), open_whole(self.path) as f:
            f.seek(self._offset)
            for line in f:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                try:
                    self._apply(json.loads(line))
                except (ValueError, KeyError, TypeError, AttributeError):
                    count_drop(self.dropped, f"a line of {self.path.name} is damaged")

    def take_over(self) -> None:
        """Remove the half line that a killed writer may have left."""
        with contextlib.suppress(OSError):
            os.truncate(self.path, self._offset)

    def add(self, record: Record) -> str | None:
        """Return a new record's key, or None for a replay. Raise if it cannot be stored."""
        fields = to_fields(record)
        key = f"{fields['record']}-{fields.get('number', '')}-{record.time!r}"
        if key in self._known:
            return None
        entry = {"key": key, "owe": fields}
        with self._lock:
            self._append(entry)
            self._apply(json.loads(to_json(entry)))
        return key

    def settle_part(
        self, key: str, part: str, dropped: str | None = None, receipt: str | None = None
    ) -> None:
        remarks = {"dropped": dropped, "receipt": receipt}
        self._note({"key": key, "part": part} | {k: text for k, text in remarks.items() if text})

    def settle(self, key: str) -> None:
        self._note({"key": key, "done": True})

    def fail(self, key: str, error: str, *, slow: bool) -> None:
        if slow or error != self.owed[key].error:
            self._note({"key": key, "error": error} | ({"at": time.time()} if slow else {}))

    def current(self, key: str) -> Record:
        """Return a record without the aliases that a newer version took while it waited."""
        record = self.owed[key].record
        if not isinstance(record, Artifact):
            return record
        holders = self._alias_holders
        kept = [alias for alias in record.aliases if holders[record.name, alias] < record.number]
        return replace(record, aliases=kept)

    def _note(self, entry: dict[str, Any]) -> None:
        with self._lock:
            # On a full disk, delivery goes on from memory: a later replay is harmless.
            with contextlib.suppress(OSError):
                self._append(entry)
            self._apply(entry)

    def _append(self, entry: dict[str, Any]) -> None:
        line = to_json(entry).encode() + b"\n"
        try:
            with self.path.open("ab") as file:
                file.write(line)
        except OSError:
            self.take_over()
            raise
        self._offset += len(line)

    def _apply(self, entry: dict[str, Any]) -> None:
        key = entry["key"]
        if "owe" in entry:
            self.owed[key] = Owed(from_fields(entry["owe"]))
            self.owed_snapshots.add(entry["owe"].get("path"))
            self._known.add(key)
            return
        owed = self.owed[key]
        artifact = owed.record if isinstance(owed.record, Artifact) else None
        if "part" in entry:
            owed.settled_parts.add(entry["part"])
            owed.slow_failures.clear()
        if "dropped" in entry:
            count_drop(self.dropped, str(entry["dropped"]))
            self.broken_artifacts.update([artifact.number] if artifact else [])
        outcome = entry.get("receipt") or entry.get("dropped")
        if outcome and artifact and artifact.source == REGISTERED_MODEL:
            self.models[artifact.name] = str(outcome).removeprefix(f"'models:/{artifact.name}': ")
        if "error" in entry:
            owed.error = str(entry["error"])
            owed.slow_failures += [float(entry["at"])] if "at" in entry else []
        if "done" in entry:
            del self.owed[key]
            if artifact:
                self.owed_snapshots.discard(artifact.path)
                for alias in artifact.aliases:
                    held = self._alias_holders[artifact.name, alias]
                    self._alias_holders[artifact.name, alias] = max(held, artifact.number)
