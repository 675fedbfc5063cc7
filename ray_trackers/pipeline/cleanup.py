"""Deleting snapshots that every destination has."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from ray_trackers.pipeline import attachments
from ray_trackers.pipeline.cursor import Cursor, CursorFile
from ray_trackers.pipeline.journal import Journal

_NOTE = ".owed"


def expect_delivery(snapshot: Path, number: int | None, destination_ids: list[str]) -> None:
    """Note which destinations must reach artifact `number`, or the run's end, before it may go."""
    snapshot.with_suffix(_NOTE).write_text(json.dumps({"number": number, "to": destination_ids}))


def discard_snapshot(snapshot: Path) -> None:
    attachments.discard(snapshot)
    with contextlib.suppress(OSError):
        snapshot.with_suffix(_NOTE).unlink()


def discard_delivered_snapshots(journal: Journal) -> None:
    notes = [entry for entry in _entries(journal) if entry.suffix == _NOTE]
    if not notes:
        return
    cursors = {file.id: file.load() for file in CursorFile.all_of(journal)}

    def has_passed(cursor: Cursor, number: int | None) -> bool:
        if number is None:
            return cursor.closed and cursor.offset >= journal.size()
        return cursor.last_artifact >= number

    for note in notes:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # Lanes race here.
            owed = json.loads(note.read_bytes())
            if all(has_passed(cursors[id_], owed["number"]) for id_ in owed["to"]):
                discard_snapshot(note.with_suffix(""))


def discard_unjournalled(journal: Journal) -> None:
    """Delete the snapshots that a killed writer was still taking."""
    for entry in _entries(journal):
        if entry.is_dir() and not entry.with_suffix(_NOTE).exists():
            attachments.discard(entry)


def _entries(journal: Journal) -> list[Path]:
    directory = journal.directory / attachments.SNAPSHOTS
    return [] if directory.is_symlink() else list(directory.glob("*"))
