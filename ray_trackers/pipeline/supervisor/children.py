"""The supervisor's handle on one logging process."""

from __future__ import annotations

import contextlib
import multiprocessing
from typing import Any

import psutil

from ray_trackers.pipeline import messages
from ray_trackers.pipeline.entry import run_logging_process


class Child:
    def __init__(self, ready: messages.Ready, setup: messages.Configure) -> None:
        context = multiprocessing.get_context("forkserver")
        self.directory = ready.directory
        # A killed reader keeps its queue's lock, so each process gets a new queue.
        self._inbox: multiprocessing.Queue[Any] = context.Queue()
        self._inbox.cancel_join_thread()
        self.reports, theirs = context.Pipe(duplex=False)
        self._process = context.Process(
            target=run_logging_process, args=(ready, setup, self._inbox, theirs)
        )
        with theirs:
            self._process.start()

    def tell(self, message: object) -> None:
        self._inbox.put(message)

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            for member in [*process.children(recursive=True), process]:
                member.kill()
        self.close()

    def close(self) -> None:
        self._inbox.close()
        self.reports.close()

    def exit_code(self) -> int | None:
        self._process.join(1.0)
        return self._process.exitcode
