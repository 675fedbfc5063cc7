"""Deleting snapshots that every destination has."""

from __future__ import annotations

import contextlib
import json
import threading
from pathlib import Path

from ray_trackers.journal import attachments
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.outbox import Outbox

NOTE = ".owed"


def expect_delivery(snapshot: Path, number: int | None, destination_ids: list[str] | None) -> None:
    """Note which destinations must reach artifact `number`, or the run's end, before it may go.

    With None for them, it stays.
    """
    snapshot.with_suffix(NOTE).write_text(json.dumps({"number": number, "to": destination_ids}))


def discard_snapshot(snapshot: Path) -> None:
    attachments.discard(snapshot)
    with contextlib.suppress(OSError):
        snapshot.with_suffix(NOTE).unlink()


class SnapshotCleaner:
    """Each lane asks once it has saved its own progress, so the last to finish sees them all."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._outboxes: dict[str, Outbox] = {}
        self._lock = threading.Lock()

    def discard_if_delivered(self, snapshot: str) -> None:
        directory = self._journal.directory / attachments.SNAPSHOTS
        path = directory / Path(snapshot).name
        with self._lock, contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            owed = json.loads(path.with_suffix(NOTE).read_bytes())
            if owed["to"] is None:
                return
            held = (self._holds(id_, path.name, owed["number"]) for id_ in owed["to"])
            if all(held) and not directory.is_symlink() and path.name != "..":
                discard_snapshot(path)

    def discard_all_delivered(self) -> None:
        for entry in _entries(self._journal):
            if entry.suffix == NOTE:
                self.discard_if_delivered(entry.stem)

    def _holds(self, destination_id: str, name: str, number: int | None) -> bool:
        # The cursor first: a record is in the outbox before the cursor passes it.
        cursor = CursorFile(self._journal, destination_id).load()
        if number is None:
            passed = cursor.closed and cursor.offset >= self._journal.size()
        else:
            passed = cursor.last_artifact >= number
        if not passed:
            return False
        if destination_id not in self._outboxes:
            self._outboxes[destination_id] = Outbox(self._journal, destination_id)
        (outbox := self._outboxes[destination_id]).refresh()
        return f"{attachments.SNAPSHOTS}/{name}" not in outbox.owed_snapshots


def discard_unjournalled(journal: Journal) -> None:
    """Delete the snapshots that a killed writer was still taking."""
    for entry in _entries(journal):
        if entry.is_dir() and not entry.with_suffix(NOTE).exists():
            attachments.discard(entry)


def _entries(journal: Journal) -> list[Path]:
    directory = journal.directory / attachments.SNAPSHOTS
    return [] if directory.is_symlink() else list(directory.glob("*"))
