"""One thread for the slow work that must happen in the user's process."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable

from ray_trackers.common.errors import guarded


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
            with guarded("background work failed", self._warn):
                task()
            self.note_progress()
            with self._idle:
                self._left -= 1
                self._idle.notify_all()


class TaskQueue:
    """One run's share of the background thread. It knows whether any of its tasks still wait."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._pending = 0
        self._lock = threading.Lock()

    def after_pending(self, task: Callable[[], object]) -> None:
        """Run `task` once the earlier ones are done: at once, if they all are."""
        if self._pending:
            self.submit(task)
        else:
            task()

    def submit(self, task: Callable[[], object]) -> None:
        def run() -> None:
            try:
                task()
            finally:
                with self._lock:
                    self._pending -= 1

        with self._lock:
            self._pending += 1
        self._background.submit(run)
