"""One run's time in a logging process, with one lane for each sink."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from ray_trackers.common.secrets import explain
from ray_trackers.common.shortages import is_shortage
from ray_trackers.journal.lines import Journal, JournalError
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.worker.lane import Lane, LaneControl


class Turn:
    def __init__(
        self, begin: messages.Begin, setup: messages.Configure, send: Callable[[object], None]
    ) -> None:
        self._control = LaneControl(
            begin.ready, setup.started, self._report, self._report_written, self._exit_if_shortage
        )
        self._sinks = [sink for sink in setup.sinks if sink[0].id in begin.destination_ids]
        self._send = send
        #: For a run that was over before its first turn, `Done` alone is answer enough.
        self._last_ready = begin.ready if begin.ready.fresh and not begin.ready.live else None
        self._reporting = threading.Lock()
        self._over = threading.Event()
        self._lanes: list[Lane] = []
        #: It has ended with no error that may have left something behind in the process.
        self.is_clean = False

    def run(self) -> messages.Done | messages.Yielded:
        """Deliver until the run rests or must make way, and return the report that says which."""
        first = self._control.ready
        try:
            return self._deliver()
        except Exception as error:
            self._exit_if_shortage(error)
            if not isinstance(error, JournalError | OSError):
                raise
            self._report(messages.Warn(f"cannot deliver {first.directory}: {explain(error)}"))
            return messages.Done(first.directory, first.ticket)
        finally:
            with self._reporting:
                self._over.set()

    def receive(self, message: messages.Ready | messages.MakeWay) -> None:
        self._control.receive(message)

    def wait(self, seconds: float) -> None:
        self._over.wait(seconds)

    def _deliver(self) -> messages.Done | messages.Yielded:
        control = self._control
        info = Journal(control.ready.directory).info()
        if info is None:
            raise JournalError("its journal is gone")
        lanes = self._lanes = [Lane(control, info, *sink) for sink in self._sinks]
        for lane in lanes:
            lane.start()
        with control.changed:
            control.wait_for(lambda: control.making_way or self._is_done())
            control.receive(messages.MakeWay())
        for lane in lanes:
            lane.join()
        self.is_clean = all(lane.is_clean for lane in lanes)
        if ticket := min(control.ready.ticket, *(lane.done or 0 for lane in lanes)):
            return messages.Done(control.ready.directory, ticket, self._is_whole())
        return messages.Yielded(failing=any(lane.failing for lane in lanes))

    def _is_done(self) -> bool:
        return all((lane.done or 0) >= self._control.ready.ticket for lane in self._lanes)

    def _is_whole(self) -> bool:
        return all(lane.whole for lane in self._lanes)

    def _report(self, message: object) -> None:
        with self._reporting:
            if not self._over.is_set():  # A sink's stray thread would be taken for the next run.
                self._send(message)

    def _report_written(self) -> None:
        ready = self._control.ready
        if ready != self._last_ready:
            ticket = min(ready.ticket, *(lane.written for lane in self._lanes))
            self._report(messages.Written(ready.directory, ticket, self._is_whole()))

    def _exit_if_shortage(self, error: BaseException) -> None:
        """Give up this turn, so that the supervisor has others make way before the next."""
        if is_shortage(error):
            self._report(messages.OutOfResources(explain(error)))
            os._exit(0)
