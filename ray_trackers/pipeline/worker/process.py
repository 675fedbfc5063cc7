"""A logging process: one run, with one lane for each sink."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import queue
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

from ray_trackers.common.secrets import explain
from ray_trackers.common.shortages import is_shortage
from ray_trackers.journal.lines import Journal, JournalError
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.worker.lane import Lane, LaneControl

#: The waits that progress ends are tens of seconds, so more would only keep others busy.
_PROGRESS_SECONDS = 0.25


def run(
    first: messages.Ready,
    setup: messages.Configure,
    inbox: multiprocessing.Queue[Any],
    reports: Connection,
) -> None:
    os.environ.clear()  # The fork server may have been started for another session.
    os.environ.update(setup.environment)
    with contextlib.suppress(OSError):
        os.chdir(setup.working_directory)
    worker = _Worker(first, setup, reports)
    try:
        worker.run(inbox)
    except Exception as error:
        worker.exit_if_shortage(error)
        if not isinstance(error, JournalError | OSError):
            raise
        worker.report(messages.Warn(f"cannot deliver {first.directory}: {explain(error)}"))
        worker.report(messages.Done(first.directory, first.ticket))
    os._exit(0)  # An SDK's stray thread must not keep the process, and its slot.


class _Worker:
    def __init__(self, first: messages.Ready, setup: messages.Configure, reports: Connection):
        self._control = LaneControl(
            first, setup.started, self.report, self._report_written, self.exit_if_shortage
        )
        self._sinks, self._reports = setup.sinks, reports
        self._report_lock = threading.Lock()
        self._progress_at = 0.0
        self._lanes: list[Lane] = []

    def run(self, inbox: multiprocessing.Queue[Any]) -> None:
        control = self._control
        info = Journal(control.ready.directory).info()
        if info is None:
            raise JournalError("its journal is gone")
        self._lanes = [Lane(control, info, *sink) for sink in self._sinks]
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()
        for lane in self._lanes:
            lane.start()
        with control.changed:
            control.wait_for(lambda: control.making_way or self._is_done())
            self._control.receive(messages.MakeWay())
        for lane in self._lanes:
            lane.join()
        if ticket := min(control.ready.ticket, *(lane.done or 0 for lane in self._lanes)):
            self.report(messages.Done(control.ready.directory, ticket))
        else:
            self.report(messages.Yielded(failing=any(lane.failing for lane in self._lanes)))

    def report(self, message: object) -> None:
        with self._report_lock, contextlib.suppress(OSError):
            if isinstance(message, messages.MadeProgress):
                if time.monotonic() < self._progress_at + _PROGRESS_SECONDS:
                    return
                self._progress_at = time.monotonic()
            self._reports.send(message)

    def exit_if_shortage(self, error: BaseException) -> None:
        """Give up this turn, so that the supervisor has others make way before the next."""
        if is_shortage(error):
            self.report(messages.OutOfResources(explain(error)))
            os._exit(0)

    def _report_written(self) -> None:
        ready = self._control.ready
        ticket = min(ready.ticket, *(lane.written for lane in self._lanes))
        whole = all(lane.whole for lane in self._lanes)
        self.report(messages.Written(ready.directory, ticket, whole))

    def _is_done(self) -> bool:
        return all((lane.done or 0) >= self._control.ready.ticket for lane in self._lanes)

    def _listen(self, inbox: multiprocessing.Queue[Any]) -> None:
        supervisor = multiprocessing.parent_process()
        while supervisor is None or supervisor.is_alive():
            with contextlib.suppress(queue.Empty):
                self._control.receive(inbox.get(timeout=1.0))
        self._control.receive(messages.MakeWay())  # A new supervisor's process wants the locks.
        time.sleep(5.0)
        os._exit(1)
