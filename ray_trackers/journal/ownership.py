"""Telling a run that is still being written from one whose writer died."""

from __future__ import annotations

import time

from filelock import BaseFileLock, FileLock, Timeout

from ray_trackers.events.records import RunInfo
from ray_trackers.journal.cursor import DIRECTORY as CURSORS
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.history import History
from ray_trackers.journal.lines import Journal

_FILE = "writer.lock"


def writer_lock(journal: Journal) -> BaseFileLock:
    """Return the lock that the writer of a `Tracker`'s or a sweep's journal holds."""
    return FileLock(journal.directory / _FILE, thread_local=False)


def _guarding_lock(journal: Journal, info: RunInfo) -> BaseFileLock:
    # One lock stands for all trials of a sweep, so that paused ones keep no file open.
    sweep = Journal.of(journal.run_directory.parent, journal.directory.name)
    return writer_lock(sweep if info.kind == "trial" and sweep.directory.is_dir() else journal)


def has_writer(journal: Journal, info: RunInfo, wait_seconds: float = 0.05) -> bool:
    return _is_held(_guarding_lock(journal, info), wait_seconds)


def is_being_delivered(journal: Journal) -> bool:
    locks = (journal.directory / CURSORS).glob("*.lock")
    return any(_is_held(CursorFile(journal, path.stem).lock()) for path in locks)


def _is_held(lock: BaseFileLock, wait_seconds: float = 0.05) -> bool:
    """The wait is for another process that is asking just now."""
    try:
        with lock.acquire(timeout=wait_seconds, poll_interval=0.01):
            return False
    except Timeout:
        return True
    except OSError:
        return False  # Read-only storage, to which nobody writes.


def end_if_abandoned(journal: Journal, wait_seconds: float = 0.05) -> None:
    """Mark a run as interrupted if it has not ended and its writer is gone."""
    info = journal.info()
    if info is None:
        return
    try:
        with _guarding_lock(journal, info).acquire(timeout=wait_seconds, poll_interval=0.01):
            history = History.read(journal, info)
            if history.status is None:
                journal.drop_torn_tail(history.end)
                last_write = min(journal.path.stat().st_mtime, time.time())
                journal.append(*history.ending("interrupted", last_write))
    except Timeout:
        pass
    finally:
        journal.close()
