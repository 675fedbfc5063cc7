"""Logging a directory's TensorBoard event files while they grow."""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
from collections.abc import Callable, Container
from pathlib import Path

from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings
from ray_trackers.event_files.finding import event_files_under
from ray_trackers.event_files.reading import Event, EventReader

_BATCH_EVENTS, _BATCH_BYTES = 500, 1 << 20
#: A large tree is searched less often, so that searching takes at most this share of the time.
_SEARCH_SHARE = 0.02


class Follower:
    """Hands new events to `log`, which tells whether the run is still there.

    It takes no lock, so that a signal handler can close the run. Two reads at once may hand over
    an event twice, as a retry does, and the run's host passes over the repeat.
    """

    def __init__(
        self, directory: Path, log: Callable[[list[Event]], bool], skipped: Container[Path] = ()
    ) -> None:
        self._skipped = skipped
        #: Directories that a later follower has taken over, and the files there that it skips.
        self._given_up: list[tuple[Path, Container[Path]]] = []
        self._directory, self._log, self._pid = directory, log, os.getpid()
        self._warn = Warnings()
        self._reader = EventReader(directory, self._warn, skips_ours=True)
        self._offsets: dict[str, int] = {}
        self._pause_seconds = limits.FOLLOW_SECONDS
        self._has_found_files = False
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="ray_trackers", daemon=True)
        self._thread.start()
        atexit.register(self.stop)

    def read(self, timeout: float | None = None, *, is_last: bool = False) -> bool:
        """Log what the files hold now, and tell whether that was done in time."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with guarded(f"the event files in {self._directory} are not all logged", self._warn):
            return self._read(deadline, is_last)
        return False

    def give_up(self, directory: Path, kept: Container[Path]) -> None:
        """Leave the files in `directory` to another follower, all but `kept`."""
        if directory.is_relative_to(self._directory):
            self._given_up.append((directory, kept))

    def stop(self, timeout: float | None = None) -> None:
        """Log the last events."""
        if self._stopped.is_set() or os.getpid() != self._pid:
            return
        self._stopped.set()
        atexit.unregister(self.stop)
        if not self.read(timeout, is_last=True):
            self._warn(f"the last events in {self._directory} may be missing")
        elif not self._has_found_files:
            self._warn(f"found no TensorBoard event files in {self._directory}")

    def _follow(self) -> None:
        while not self._stopped.wait(self._pause_seconds):
            self.read()

    def _read(self, deadline: float, is_last: bool) -> bool:
        batch: list[Event] = []
        offsets, size_bytes = dict(self._offsets), 0
        for event in self._reader.read(self._find(), self._offsets, is_last=is_last):
            # One step's values stay together, and so make one row.
            is_full = len(batch) >= _BATCH_EVENTS and event.step != batch[-1].step
            if is_full or size_bytes >= _BATCH_BYTES:
                if not self._hand_over(batch, is_last) or time.monotonic() > deadline:
                    return False
                batch, size_bytes = [], 0
            size_bytes += event.end - offsets.get(event.file_id, 0)
            offsets[event.file_id] = event.end
            batch.append(event)
        return not batch or self._hand_over(batch, is_last)

    def _hand_over(self, batch: list[Event], is_last: bool) -> bool:
        if self._stopped.is_set() and not is_last:
            return False
        if not self._log(batch):
            self._stopped.set()
            return False
        self._offsets |= {event.file_id: event.end for event in batch}
        return True

    def _find(self) -> list[Path]:
        def warn(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):  # The writer has yet to make it.
                self._warn(f"cannot look for event files in {error.filename} ({error.strerror})")

        began = time.monotonic()
        paths = [p for p in event_files_under(self._directory, warn) if self._is_own(p)]
        self._pause_seconds = max(limits.FOLLOW_SECONDS, (time.monotonic() - began) / _SEARCH_SHARE)
        self._has_found_files |= bool(paths)
        return paths

    def _is_own(self, path: Path) -> bool:
        is_taken = any(path.is_relative_to(d) and path not in kept for d, kept in self._given_up)
        return not is_taken and path not in self._skipped
