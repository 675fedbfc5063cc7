"""Telling a run's directory that was moved, whose run goes on, from a copy, which starts anew."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from ray_trackers.common.files import write_atomically
from ray_trackers.common.notices import say
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.lines import HOME, Journal, JournalError
from ray_trackers.journal.remote.layout import outputs_of

#: Beside the journal: where it was last written to.
_LOCATION = "location.json"
_COPIED = "copied"


def note_location(journal: Journal) -> None:
    with contextlib.suppress(OSError):  # A later copy is then known only by its name.
        location = {"directory": str(journal.run_directory), "inode": journal.path.stat().st_ino}
        write_atomically(journal.directory / _LOCATION, json.dumps(location).encode())


def start_anew_if_copied(journal: Journal, name: str | None) -> None:
    """Keep what is logged to a copy out of the original's runs. `name` is the user's, if any."""
    if _is_copy(journal, name):
        say(
            f"{journal.run_directory} is a copy of another run's directory, so a new run starts "
            f"there. The copied records are kept in {_set_aside(journal)}"
        )


def _is_copy(journal: Journal, name: str | None) -> bool:
    if (info := journal.info()) is None:
        return False
    try:
        location = json.loads((journal.directory / _LOCATION).read_bytes())
        original, inode = Path(location["directory"]), location["inode"]
    except (OSError, ValueError, KeyError, TypeError):  # Earlier releases kept no such note.
        original, inode = journal.run_directory.parent / info.name, None
    if original == journal.run_directory:
        return False
    if _is_elsewhere(info, Journal.of(original, journal.directory.name), journal):
        return True
    # The original may have moved since, or be on another machine. New files under a new name
    # are a new run.
    is_new_file = inode is not None and inode != journal.path.stat().st_ino
    return is_new_file and name not in (None, info.name)


def _set_aside(journal: Journal) -> Path:
    """Move a copied journal, and what its sinks would append to, out of a new run's way."""
    info, root = journal.info(), journal.run_directory
    assert info is not None
    place = root / HOME / _COPIED / info.key[:8]
    patterns = outputs_of(file.id for file in CursorFile.all_of(journal))
    for path in [each for pattern in patterns for each in root.glob(pattern)]:
        (target := place / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    place.mkdir(parents=True, exist_ok=True)
    journal.directory.replace(place / journal.directory.name)
    return place


def _is_elsewhere(info: RunInfo, other: Journal, journal: Journal) -> bool:
    try:
        theirs = other.info()
        return bool(
            theirs and theirs.key == info.key and not other.directory.samefile(journal.directory)
        )
    except (OSError, ValueError, JournalError):
        return False
