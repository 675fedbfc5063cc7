"""Keeping a run's writes in order among threads and signal handlers."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable


class OneAtATime:
    """A signal handler cannot wait for the call that it interrupted, so that call runs its task."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._tasks: deque[Callable[[], object]] = deque()
        self._is_running = False

    def __call__(self, task: Callable[[], object]) -> None:
        with self._lock:
            self._tasks.append(task)
            if not self._is_running:
                self._run_all()

    @property
    def is_interrupted(self) -> bool:
        """Tell whether this thread is in the middle of a task."""
        with self._lock:
            return self._is_running

    def _run_all(self) -> None:
        while self._tasks:
            try:
                self._is_running = True
                if self._tasks:  # A handler may have run them since the last look.
                    self._tasks.popleft()()
            except BaseException:  # Such as the handler's own `sys.exit`.
                self._is_running = False
                self._run_all()
                raise
            self._is_running = False
