"""A logging process: one run, with one thread for each sink."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import queue
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

from filelock import Timeout

from ray_trackers.common import limits
from ray_trackers.common.secrets import explain
from ray_trackers.events.records import RunInfo
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.cleanup import discard_delivered_snapshots
from ray_trackers.pipeline.cursor import CursorFile
from ray_trackers.pipeline.delivery import Delivery, Step
from ray_trackers.pipeline.destinations import Destination
from ray_trackers.pipeline.journal import Journal, JournalError
from ray_trackers.sinks.base import FatalError, Sink

_POLL_SECONDS = 0.25


def run_logging_process(
    first: messages.Ready,
    setup: messages.Configure,
    inbox: multiprocessing.Queue[Any],
    reports: Connection,
) -> None:
    os.environ.update(setup.environment)
    worker = _Worker(first, reports)
    try:
        worker.run(setup.sinks, inbox)
    except (JournalError, OSError) as error:
        worker.warn(f"cannot deliver {first.directory}: {explain(error)}")
        worker.report(messages.Done(first.directory, first.ticket))
    os._exit(0)  # An SDK's stray thread must not keep the process, and its slot.


class _Worker:
    def __init__(self, first: messages.Ready, reports: Connection) -> None:
        self.journal = Journal(first.directory)
        self.ready = first
        self.making_way = False
        self.changed = threading.Condition()
        self._reports = reports
        self._report_lock = threading.Lock()
        self._warned: set[str] = set()
        self._lanes: list[_Lane] = []

    def run(
        self, sinks: list[tuple[Destination, bytes]], inbox: multiprocessing.Queue[Any]
    ) -> None:
        info = self.journal.info()
        if info is None:
            raise JournalError("its journal is gone")
        self._lanes = [_Lane(self, info, *sink) for sink in sinks]
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()
        for lane in self._lanes:
            lane.start()
        with self.changed:
            self.changed.wait_for(self._is_idle)
            self.making_way = True
            self.changed.notify_all()
        for lane in self._lanes:
            lane.join()
        tickets = [lane.done for lane in self._lanes]
        if None in tickets:
            self.report(messages.Left(failing=any(lane.failures for lane in self._lanes)))
        else:
            ticket = min(self.ready.ticket, *(t for t in tickets if t is not None))
            self.report(messages.Done(self.ready.directory, ticket))

    def report(self, message: object) -> None:
        with self._report_lock, contextlib.suppress(OSError):
            self._reports.send(message)

    def report_written(self) -> None:
        ticket = min(self.ready.ticket, *(lane.written for lane in self._lanes))
        self.report(messages.Written(self.ready.directory, ticket))

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.report(messages.Warn(text))

    def progress(self, busy_seconds: float = 0.0) -> None:
        self.report(messages.Progress(busy_seconds))

    def artifacts_delivered(self) -> None:
        discard_delivered_snapshots(self.journal)

    def _is_idle(self) -> bool:
        ticket = self.ready.ticket
        return self.making_way or all((lane.done or 0) >= ticket for lane in self._lanes)

    def _listen(self, inbox: multiprocessing.Queue[Any]) -> None:
        supervisor = multiprocessing.parent_process()
        while supervisor is None or supervisor.is_alive():
            with contextlib.suppress(queue.Empty):
                self._handle(inbox.get(timeout=1.0))
        self._handle(messages.MakeWay())  # A new supervisor's process wants the locks.
        time.sleep(5.0)
        os._exit(1)

    def _handle(self, message: object) -> None:
        with self.changed:
            if isinstance(message, messages.Ready):
                self.ready = message
            else:
                self.making_way = True
            self.changed.notify_all()


class _Lane(threading.Thread):
    """Delivers to one destination, so that one which is down holds up no other."""

    def __init__(self, worker: _Worker, info: RunInfo, destination: Destination, sink: bytes):
        super().__init__(name=destination.id, daemon=True)
        self._worker, self._info = worker, info
        self._destination, self._pickled_sink = destination, sink
        #: The last ticket whose records were all written, and the one it was closed at.
        self.written = 0
        self.done: int | None = None
        self.failures = 0

    def run(self) -> None:
        worker = self._worker
        lock = CursorFile(worker.journal, self._destination.id).lock()
        try:
            while not worker.making_way:
                self.done = None
                with contextlib.suppress(Timeout), lock.acquire(timeout=_POLL_SECONDS):
                    self._deliver()
                # While another lane is still busy, the run may resume and need this one again.
                with worker.changed:
                    worker.changed.notify_all()
                    worker.changed.wait_for(
                        lambda: worker.making_way or worker.ready.ticket > (self.done or 0)
                    )
        except (JournalError, OSError) as error:
            self._give_up(error)
        except BaseException:
            traceback.print_exc()
            os._exit(1)  # Such as a sink's sys.exit(). The supervisor counts it as a crash.

    def _deliver(self) -> None:
        worker = self._worker
        delivery = Delivery(
            worker.journal,
            self._info,
            self._destination,
            self._make_sink,
            worker,
            fresh=worker.ready.fresh,
            until=worker.ready.until,
        )
        while True:
            try:
                self._follow(delivery)
                return
            except FatalError as error:
                delivery.recover(error, stopped=True)
                self._give_up(error)
                return
            except Exception as error:
                # An error of unknown kind may pass, and to skip the batch could lose data.
                delivery.recover(error)
                self._back_off(error)
            if worker.making_way:
                return

    def _follow(self, delivery: Delivery) -> None:
        worker = self._worker
        while True:
            ready = worker.ready  # Read before the journal, so the ticket claims no more.
            step = delivery.step()
            caught_up = step is Step.CAUGHT_UP
            if caught_up and self.written < ready.ticket:
                self.written, self.failures = ready.ticket, 0
                worker.report_written()
            if step is Step.MOVED and worker.making_way:
                caught_up = delivery.step() is Step.CAUGHT_UP
            if worker.making_way or (caught_up and not ready.live):
                delivery.close(caught_up=caught_up)
                self.done, self.failures = ready.ticket if caught_up else None, 0
                return
            if step is not Step.MOVED:
                self._sleep(2 * limits.BATCH_SECONDS if caught_up else _POLL_SECONDS, ready)

    def _make_sink(self) -> Sink:
        try:
            sink: Sink = pickle.loads(self._pickled_sink)
        except Exception as error:
            raise FatalError(f"the logging process cannot load the sink: {error!r}") from error
        return sink

    def _back_off(self, error: Exception) -> None:
        self.failures += 1
        if self.failures == 2:  # One failure that a retry mends is not worth a word.
            name = self._destination.description
            cause = "" if isinstance(error, OSError) else f" ({type(error).__name__})"
            self._worker.warn(
                f"{name} is failing{cause}. Results are kept in the journal and tried again; "
                f"`ray-trackers status` shows the error."
            )
        delay = limits.FIRST_RETRY_SECONDS * 2 ** min(self.failures - 1, 10)
        self._sleep(min(delay, limits.LONGEST_RETRY_SECONDS))

    def _sleep(self, seconds: float, unless_after: messages.Ready | None = None) -> None:
        worker = self._worker
        with worker.changed:
            worker.changed.wait_for(
                lambda: worker.making_way or unless_after not in (None, worker.ready), seconds
            )

    def _give_up(self, error: Exception) -> None:
        worker = self._worker
        worker.warn(f"{self._destination.description} stopped: {explain(error)}")
        worker.report(messages.Stopped(self._destination.id))
        self.written = self.done = 1 << 62
        worker.report_written()
        with worker.changed:
            worker.changed.notify_all()
