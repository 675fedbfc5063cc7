"""Where a sweep's journals live: with their trials, or in a spool that mirrors remote storage."""

from __future__ import annotations

import hashlib
import os
import posixpath
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray_trackers.common import limits
from ray_trackers.common.files import cache_directory
from ray_trackers.common.remote import RemoteFolder, local_path
from ray_trackers.journal import attachments
from ray_trackers.journal.cursor import DIRECTORY as CURSORS
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.lines import Journal, find_journals
from ray_trackers.journal.remote.layout import mend_download
from ray_trackers.journal.remote.mirror import Mirror

SPOOL_VARIABLE = "RAY_TRACKERS_SPOOL_DIR"
_HURRIED_SECONDS = 1.0


class Storage:
    """A sweep's storage when it is a local or mounted path: there is nothing to copy."""

    is_local = True
    #: The experiment's directory in remote storage.
    remote: RemoteFolder | None = None

    def __init__(self, root: Path) -> None:
        #: The experiment's directory on this machine.
        self.root = root
        #: Where people find it: a path or a URI.
        self.place = str(root)

    def fetch(self, journal: Journal, wanted: Callable[[Journal], bool] = lambda _: True) -> None:
        """Bring back a run that an earlier driver left in storage, if its records are `wanted`."""
        if journal.run_directory == self.root and journal.path.exists():
            mend_download(self.root)

    def open(self) -> None:
        """Begin to copy."""

    def watch(self, journal: Journal) -> None:
        """Keep storage's copy of a run up to date."""

    def unwatch(self, journal: Journal, *, ended: bool = False) -> None:
        """Note that a run will soon stop changing."""

    def close(self) -> None:
        """Begin the last copy."""

    def finish(self, *, interrupted: bool, delivered: bool) -> None:
        """Wait for the last copy, and clear the spool if nothing in it is still needed."""


class SpooledStorage(Storage):
    is_local = False

    def __init__(
        self, filesystem: Any, remote: str, name: str, warn: Callable[[str], None]
    ) -> None:
        super().__init__(spool_of(filesystem, remote, name))
        self._mirror = Mirror(RemoteFolder(filesystem, remote), self.root, name, warn)
        self._warn, self._is_open = warn, False
        self.remote = RemoteFolder(filesystem, remote)
        self.place = uri_of(filesystem, remote)

    def fetch(self, journal: Journal, wanted: Callable[[Journal], bool] = lambda _: True) -> None:
        # All that an old spool holds will be copied up, so none of it may be behind storage.
        left = find_journals(self.root) if journal.run_directory == self.root else []
        for each in [journal, *(other for other in left if other.path != journal.path)]:
            if self._is_worth_fetching(each, wanted):
                attachments.discard(each.directory / CURSORS)
                self._mirror.download_files(each)
                self._mirror.download_records(each)

    def _is_worth_fetching(self, journal: Journal, wanted: Callable[[Journal], bool]) -> bool:
        """The spool is ahead after a kill, and storage after another machine or a `sync`."""
        with tempfile.TemporaryDirectory() as scratch:
            self._mirror.download_records(journal, into=Path(scratch))
            stored = Journal.of(Path(scratch), journal.directory.name)
            is_ahead = _how_far(stored) > _how_far(journal)
            return is_ahead and (journal.path.exists() or wanted(stored))

    def open(self) -> None:
        if not self._is_open:
            self._is_open = True
            self._mirror.start()

    def watch(self, journal: Journal) -> None:
        self._mirror.watch(journal, live=True)

    def unwatch(self, journal: Journal, *, ended: bool = False) -> None:
        self._mirror.watch(journal, live=False, ended=ended)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._mirror.stop()
            # Briefly, as the process may be about to exit.
            self._mirror.wait(_HURRIED_SECONDS, records_only=True)

    def finish(self, *, interrupted: bool, delivered: bool) -> None:
        if not interrupted:
            self._mirror.wait(limits.STALL_SECONDS)
        if not self._mirror.is_complete:
            self._warn(f"not all of the journals reached storage; they are kept in {self.root}")
        elif delivered:
            attachments.discard(self.root)


def spool_of(filesystem: Any, remote: str, name: str) -> Path:
    """Return where this machine keeps the journals `name` of a directory in remote storage."""
    spool = os.environ.get(SPOOL_VARIABLE) or cache_directory() / "spool"
    digest = hashlib.sha256(f"{filesystem.type_name}:{remote}:{name}".encode()).hexdigest()
    return Path(spool, f"{posixpath.basename(remote)}-{digest[:10]}").absolute()


def _how_far(journal: Journal) -> tuple[int, int]:
    """Return how much was recorded, and a measure of how much of that was delivered."""
    if not journal.path.exists():
        return 0, 0
    cursors = [file.load() for file in CursorFile.all_of(journal)]
    outboxes = sum(path.stat().st_size for path in (journal.directory / CURSORS).glob("*.files"))
    return journal.size(), outboxes + sum(cursor.offset + cursor.closed for cursor in cursors)


def storage_for(filesystem: Any, path: str, name: str, warn: Callable[[str], None]) -> Storage:
    """Return the storage for the journals `name`, in a directory of a pyarrow filesystem."""
    root = local_path(filesystem, path)
    return Storage(root) if root else SpooledStorage(filesystem, path, name, warn)


def uri_of(filesystem: Any, path: str) -> str:
    if local := local_path(filesystem, path):
        return local.as_uri()
    scheme = {"gcs": "gs"}.get(filesystem.type_name, filesystem.type_name.rpartition("+")[2])
    return f"{scheme}://{path}"
