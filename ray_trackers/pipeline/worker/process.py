"""A logging process: serves the runs of one session, one after another."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import queue
import threading
import time
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import psutil

from ray_trackers.common import limits
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.worker.turn import Turn

#: The waits that progress ends are tens of seconds, so more would only keep others busy.
_PROGRESS_SECONDS = 0.25


def run(setup: messages.Configure, inbox: multiprocessing.Queue[Any], reports: Connection) -> None:
    os.nice(setup.niceness)
    _Worker(setup, inbox, reports).serve()
    os._exit(0)  # An SDK's stray thread must not keep the process.


class _Worker:
    def __init__(
        self, setup: messages.Configure, inbox: multiprocessing.Queue[Any], reports: Connection
    ) -> None:
        self._setup, self._inbox, self._reports = setup, inbox, reports
        self._sending = threading.Lock()
        self._progress_at = 0.0
        self._turns: queue.SimpleQueue[Turn] = queue.SimpleQueue()
        self._process = psutil.Process()
        self._bytes_at_start = self._process.memory_info().rss

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        is_reusable = True
        while is_reusable:
            turn = self._turns.get()
            self._reset()
            last_report = turn.run()
            is_reusable = turn.is_clean and not self._has_grown()
            self._send(replace(last_report, is_reusable=is_reusable))

    def _reset(self) -> None:
        """Undo what the last run's sinks set. And the fork server may be another session's."""
        wanted = self._setup.environment
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted.items() - os.environ.items())
        with contextlib.suppress(OSError):
            os.chdir(self._setup.working_directory)

    def _has_grown(self) -> bool:
        try:
            return (
                self._process.memory_info().rss > self._bytes_at_start + limits.REUSE_GROWTH_BYTES
                or self._process.num_fds() > limits.REUSE_DESCRIPTORS
                or threading.active_count() > limits.REUSE_THREADS
            )
        except OSError:  # There is no descriptor left to look with.
            return True

    def _send(self, message: object) -> None:
        with self._sending, contextlib.suppress(OSError):
            if isinstance(message, messages.MadeProgress):
                if time.monotonic() < self._progress_at + _PROGRESS_SECONDS:
                    return
                self._progress_at = time.monotonic()
            self._reports.send(message)

    def _listen(self) -> None:
        supervisor, turn = multiprocessing.parent_process(), None
        while True:
            try:
                message = self._inbox.get(timeout=1.0)
            except queue.Empty:
                if supervisor is None or supervisor.is_alive():
                    continue
                break
            if isinstance(message, messages.Begin):
                self._turns.put(turn := Turn(message, self._setup, self._send))
            elif turn:  # One that crossed the run's last report reaches a turn that is over.
                turn.receive(message)
        if turn:
            turn.receive(messages.MakeWay())  # A new supervisor's process wants the locks.
            turn.wait(5.0)
        os._exit(1)
