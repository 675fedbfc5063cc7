"""Deleting snapshots that every destination has."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ray_trackers.pipeline import attachments
from ray_trackers.pipeline.cursor import CursorFile
from ray_trackers.pipeline.journal import Journal


def expect_delivery(snapshot: Path, destination_ids: list[str]) -> None:
    """Note beside a snapshot which destinations must have it before it may go."""
    snapshot.with_suffix(".owed").write_text("\n".join(destination_ids))


def discard_snapshot(snapshot: Path) -> None:
    attachments.discard(snapshot)
    with contextlib.suppress(OSError):
        snapshot.with_suffix(".owed").unlink()


def discard_delivered_snapshots(journal: Journal) -> None:
    directory = journal.directory / attachments.SNAPSHOTS
    if directory.is_symlink():
        return
    reached = {file.id: file.load().last_artifact for file in CursorFile.all_of(journal)}
    for note in directory.glob("*.owed"):
        with contextlib.suppress(OSError, ValueError):  # Another lane may be at it too.
            owed = note.read_text().split()
            if all(reached.get(destination, 0) >= int(note.stem) for destination in owed):
                discard_snapshot(note.with_suffix(""))
