"""Measuring and deleting one journal's media and snapshots, on a disk or in remote storage.

A name is a path as a record holds it: of a media file, or of a snapshot's directory.
"""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from ray_trackers.common.remote import RemoteFolder
from ray_trackers.journal import attachments
from ray_trackers.journal.cleanup import NOTE
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.remote.layout import PARTIAL
from ray_trackers.journal.remote.stored_snapshots import delete_stored


class LocalFiles:
    def __init__(self, journal: Journal) -> None:
        self._home = Path(os.path.realpath(journal.directory))

    def sizes(self, names: Collection[str]) -> dict[str, int]:
        """Return the bytes that deleting would free, of those that exist and lie behind no link."""
        paths = {name: self._home / name for name in names}
        return {
            name: attachments.own_size(path)
            for name, path in paths.items()
            if path.exists() and path.resolve() == path
        }

    def delete(self, names: Iterable[str]) -> None:
        (self._home / attachments.CLEANED).touch()
        for path in (self._home / name for name in names):
            if not path.is_dir():
                path.unlink(missing_ok=True)
                continue
            path.with_suffix(PARTIAL).touch()  # If this is cut short, `sync` sends no half of it.
            shutil.rmtree(path)
            path.with_suffix(NOTE).unlink(missing_ok=True)
            path.with_suffix(PARTIAL).unlink()


class StoredFiles:
    def __init__(self, journal_folder: RemoteFolder) -> None:
        self._folder = journal_folder

    def sizes(self, names: Collection[str]) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for file, info in self._folder.files().items() if names else ():
            if (name := "/".join(file.split("/")[:2])) in names:
                sizes[name] += info.size
        return sizes

    def delete(self, names: Iterable[str]) -> None:
        self._folder.write(attachments.CLEANED, [])
        for name in names:
            if name.startswith(attachments.SNAPSHOTS):
                delete_stored(self._folder, name)
            else:
                self._folder.delete(name)
