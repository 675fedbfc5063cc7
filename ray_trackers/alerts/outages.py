"""Noticing that a destination has been failing for long."""

from __future__ import annotations

import time

from ray_trackers.common import limits
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal


class OutageCheck:
    """It follows one run's cursor at a time, so its cost does not grow with the sweep."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        #: The journal that is followed, and the size at which the next one takes its place.
        self._journal: Journal | None = None
        self._size = self._offset = 0
        self._moved_at, self._is_told = 0.0, False

    def new_outage(self, newest: Journal) -> str | None:
        """Return the error, once for each outage. `newest` is that of the last run to start."""
        now = time.monotonic()
        if self._journal is None:
            self._journal, self._size, self._offset, self._moved_at = newest, newest.size(), 0, now
        cursor = CursorFile(self._journal, self.destination.id).load()
        if cursor.offset > self._offset:
            self._offset, self._moved_at = cursor.offset, now
        if cursor.stopped or (cursor.offset >= self._size and not cursor.error):
            self._journal, self._is_told = None, False
        elif not cursor.error:
            self._moved_at = now  # It waits for its turn, or its sink buffers.
        elif now - self._moved_at >= limits.OUTAGE_SECONDS and not self._is_told:
            self._is_told = True
            return cursor.error
        return None
