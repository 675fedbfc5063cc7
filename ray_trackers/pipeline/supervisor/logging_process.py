"""The supervisor's handle on one logging process."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
from typing import Any

import psutil

from ray_trackers.common.shortages import check_spare
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.entry import run_logging_process
from ray_trackers.pipeline.supervisor.priority import wants_cpu

#: To start one takes 12 descriptors for a moment, and the supervisor needs a few for itself.
_SPARE_DESCRIPTORS = 20
#: A logging process with its threads, and its queue's thread here.
_SPARE_THREADS = 8


def check_room() -> None:
    """Raise the system's error if another logging process would take the last of something."""
    multiprocessing.active_children()  # This closes the descriptors of those that have ended.
    check_spare(_SPARE_DESCRIPTORS, _SPARE_THREADS)


class LoggingProcess:
    def __init__(self, setup: messages.Configure, first: messages.Begin) -> None:
        context = multiprocessing.get_context("forkserver")
        # A killed reader keeps its queue's lock, so each process gets a new queue.
        self._inbox: multiprocessing.Queue[Any] = context.Queue()
        self._inbox.cancel_join_thread()
        with contextlib.ExitStack() as on_error:
            on_error.callback(self._inbox.close)
            self.begin(first)  # The first message starts the queue's thread, which may fail.
            self.reports, theirs = context.Pipe(duplex=False)
            on_error.callback(self.reports.close)
            self._process = context.Process(
                target=run_logging_process, args=(setup, self._inbox, theirs)
            )
            with theirs:
                self._process.start()
            on_error.pop_all()
        assert self._process.pid is not None
        self.pid, self.niceness = self._process.pid, setup.niceness

    def begin(self, message: messages.Begin) -> None:
        #: Of the run that it serves, or served last.
        self.directory = message.ready.directory
        self.send(message)

    def send(self, message: object) -> None:
        self._inbox.put(message)

    def wants_cpu(self, *, or_disk: bool) -> bool:
        return wants_cpu(self.pid, or_disk=or_disk)

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            try:
                process = psutil.Process(self.pid)
                for each in [*process.children(recursive=True), process]:
                    each.kill()
            except OSError:  # There is no descriptor left to look for its children with.
                os.kill(self.pid, signal.SIGKILL)
        self.close()

    def close(self) -> None:
        self._inbox.close()
        self.reports.close()

    def exit_code(self) -> int | None:
        self._process.join(1.0)
        return self._process.exitcode
