"""One thread for the slow work that must happen in the user's process."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable

from ray_trackers.common.secrets import explain


class Background:
    """Runs tasks in order. Unlike an executor's, its thread never holds up the exit."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._idle = threading.Condition()
        self._left = 0
        #: Like `Session.active_until`: when it last got on, or until when that is assumed.
        self.active_until = 0.0

    def submit(self, task: Callable[[], object]) -> None:
        with self._idle:
            self._left += 1
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="ray_trackers", daemon=True)
                self._thread.start()
        self._tasks.put(task)

    def note_progress(self, busy_seconds: float = 0.0) -> None:
        self.active_until = time.monotonic() + busy_seconds

    def wait(self, timeout: float) -> bool:
        with self._idle:
            return self._idle.wait_for(lambda: self._left == 0, timeout)

    def close(self) -> None:
        self._tasks.put(None)

    def _work(self) -> None:
        while (task := self._tasks.get()) is not None:
            try:
                task()
            except Exception as error:
                self._warn(f"background work failed: {type(error).__name__}: {explain(error)}")
            self.note_progress()
            with self._idle:
                self._left -= 1
                self._idle.notify_all()
