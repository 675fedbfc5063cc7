"""How far one destination is known to hold one journal."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from ray_trackers.common.files import write_atomically
from ray_trackers.common.segments import open_whole
from ray_trackers.events.records import Status
from ray_trackers.journal.lines import Journal, JournalError, Position

VERSION = 2
DIRECTORY = "cursors"
_MAX_REASONS = 200


@dataclass
class Cursor:
    destination: dict[str, Any] = field(default_factory=dict)
    offset: int = 0
    line: int = 0
    #: The numbers of the last result and the last artifact before the cursor.
    last_result: int = 0
    last_artifact: int = 0
    #: How many results and artifacts were delivered, or put into the outbox.
    results: int = 0
    artifacts: int = 0
    #: How many values were not, by reason.
    dropped: dict[str, int] = field(default_factory=dict)
    #: The run's status at the cursor, and whether the destination shows it yet.
    status: Status | None = None
    closed: bool = False
    #: Why the last try failed, and whether that stopped the sink.
    error: str | None = None
    stopped: bool = False
    #: The sink's own `Run.state`.
    state: dict[str, Any] = field(default_factory=dict)

    @property
    def position(self) -> Position:
        return Position(self.offset, self.line)

    @property
    def owes_close(self) -> bool:
        return self.status is not None and not self.closed

    def copy(self) -> Cursor:
        return replace(self, dropped=dict(self.dropped), state=json.loads(json.dumps(self.state)))


def count_drop(dropped: dict[str, int], reason: str) -> None:
    if reason not in dropped and len(dropped) >= _MAX_REASONS:
        reason = "other reasons"
    dropped[reason] = dropped.get(reason, 0) + 1


class CursorFile:
    def __init__(self, journal: Journal, destination_id: str) -> None:
        self.id = destination_id
        self.path: Path = journal.directory / DIRECTORY / f"{destination_id}.json"
        self.outbox_path = self.path.with_suffix(".files")

    @classmethod
    def all_of(cls, journal: Journal) -> list[CursorFile]:
        return [
            cls(journal, p.stem) for p in sorted((journal.directory / DIRECTORY).glob("*.json"))
        ]

    def load(self) -> Cursor:
        """Return the saved cursor. A missing or unreadable one starts from the beginning."""
        try:
            with open_whole(self.path) as file:
                fields = json.load(file)
            version = int(fields.pop("version"))
            if version <= VERSION:
                return Cursor(**fields)
        except (FileNotFoundError, NotADirectoryError):
            return Cursor()
        except (ValueError, KeyError, TypeError, AttributeError):
            return Cursor(error=f"{self.path.name} is damaged, so delivery starts again")
        raise JournalError(
            f"{self.path} is a version {version} cursor, and this release reads up to version "
            f"{VERSION}. Upgrade ray_trackers to open it."
        )

    def save(self, cursor: Cursor) -> None:
        write_atomically(self.path, json.dumps({"version": VERSION, **vars(cursor)}).encode())

    def lock(self) -> BaseFileLock:
        """Return the lock that keeps two deliverers off this cursor."""
        return FileLock(self.path.with_suffix(".lock"), thread_local=False)
