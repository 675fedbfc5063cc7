"""Copies snapshots that wait for upload to storage, so that they outlive this machine."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable

from ray_trackers.common.remote import RemoteFolder
from ray_trackers.journal import attachments
from ray_trackers.journal.cleanup import NOTE
from ray_trackers.journal.lines import FILE, HOME
from ray_trackers.journal.remote import layout
from ray_trackers.journal.remote.stored_run import StoredRun


class StoredSnapshots:
    """A snapshot is known by its directory's name relative to the run's."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self._seen_at: dict[str, float] = {}
        #: Those that storage holds some of, and whether it holds all.
        self._stored: dict[str, bool] = {}

    @property
    def is_idle(self) -> bool:
        return not self._stored and not self._seen_at

    def note_downloaded(self, names: Iterable[str]) -> None:
        self._stored |= dict.fromkeys(filter(None, map(layout.snapshot_of, names)), True)

    def update(self, after_seconds: float) -> None:
        """Copy those that have waited this long, and delete the copies of those that are gone."""
        home, now = self._run.directory, time.monotonic()
        # The note is written once a snapshot is whole.
        notes = home.glob(f"{HOME}/*/{attachments.SNAPSHOTS}/*{NOTE}")
        waiting = [note.with_suffix("").relative_to(home).as_posix() for note in notes]
        self._seen_at = {name: self._seen_at.get(name, now) for name in waiting}
        for name, seen_at in self._seen_at.items():
            if now - seen_at >= after_seconds and not self._stored.get(name):
                with contextlib.suppress(FileNotFoundError):  # It was delivered meanwhile.
                    self._upload(name)
        gone = [
            name
            for name in self._stored
            # A spool that somebody has emptied does not show that anything was delivered.
            if not (home / name).exists() and (home / name).parent.with_name(FILE).exists()
        ]
        if gone:
            self._run.upload()  # First the cursors, which show that they were delivered.
        for name in gone:
            delete_stored(self._run.folder, self._run.remote_name(name))
            del self._stored[name]

    def _upload(self, name: str) -> None:
        folder, remote = self._run.folder, self._run.remote_name(name)
        source = self._run.directory / name
        files = [path for path in source.rglob("*") if path.is_file() and not path.is_symlink()]
        self._stored[name] = False
        if folder.exists(remote + NOTE) and not folder.exists(remote + layout.PARTIAL):
            self._stored[name] = True  # An earlier try stored all of it, and it never changes.
            return
        folder.write(remote + layout.PARTIAL, [])
        for path in files:
            folder.upload(f"{remote}/{path.relative_to(source).as_posix()}", path)
        folder.upload(remote + NOTE, source.with_suffix(NOTE))
        folder.delete(remote + layout.PARTIAL)
        self._stored[name] = True


def delete_stored(folder: RemoteFolder, snapshot: str) -> None:
    folder.write(snapshot + layout.PARTIAL, [])
    folder.delete_directory(snapshot)
    folder.delete(snapshot + NOTE)
    folder.delete(snapshot + layout.PARTIAL)
