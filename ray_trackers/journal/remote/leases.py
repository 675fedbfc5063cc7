"""Remote storage has no locks, so the process that works on a directory renews a lease file."""

from __future__ import annotations

import json
import posixpath
import time
from collections.abc import Iterable

from ray_trackers.common import limits
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.journal.lines import HOME

_SUFFIX = ".lease"


class Lease:
    """Covers every run under the directory in whose `HOME` it lies."""

    def __init__(self, folder: RemoteFolder, name: str) -> None:
        self._folder, self._name = folder, name

    @classmethod
    def of(cls, folder: RemoteFolder, holder: str) -> Lease:
        # A folder of its own, so that a renewal does not pass for progress of the mirror.
        return cls(folder.at("."), f"{HOME}/{holder}{_SUFFIX}")

    @classmethod
    def among(cls, folder: RemoteFolder, names: Iterable[str]) -> list[Lease]:
        return [
            cls(folder, name)
            for name in names
            if name.endswith(_SUFFIX) and posixpath.basename(posixpath.dirname(name)) == HOME
        ]

    @property
    def directory(self) -> str:
        return posixpath.dirname(posixpath.dirname(self._name))

    def renew(self) -> None:
        self._folder.replace(self._name, [json.dumps({"renewed": time.time()}).encode()])

    def release(self) -> None:
        self._folder.delete(self._name)

    def renewed(self) -> float | None:
        """Return when it was last renewed, or None if it has run out or was released."""
        try:
            renewed = float(self._folder.read_json(self._name)["renewed"])
        except (ValueError, KeyError, TypeError):
            return None
        return renewed if abs(time.time() - renewed) < limits.LEASE_SECONDS else None

    def is_being_renewed(self) -> bool:
        """Wait until it is renewed or has run out. A holder that just died looks alive."""
        first = latest = self.renewed()
        while latest is not None and latest == first:
            time.sleep(limits.MIRROR_SECONDS / 10)
            latest = self.renewed()
        return latest is not None
