"""A lane is one destination's thread in a logging process. It delivers, retries and closes."""

from __future__ import annotations

import contextlib
import os
import pickle
import threading
import traceback
from collections.abc import Callable

from filelock import Timeout

from ray_trackers.common import limits
from ray_trackers.common.errors import describe, log_traceback
from ray_trackers.common.secrets import explain
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal, JournalError
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.worker.delivery import Delivery, Step
from ray_trackers.pipeline.worker.reporting import Reporter, retry_delay
from ray_trackers.sinks.shared.contract import FatalError, Sink

_POLL_SECONDS = 0.25
_EVERY_TICKET = 1 << 62


class LaneControl:
    """What a logging process's lanes share: the supervisor's last messages, and ways to reply."""

    def __init__(
        self,
        ready: messages.Ready,
        since: float,
        report: Callable[[object], None],
        on_written: Callable[[], None],
        exit_if_shortage: Callable[[BaseException], None],
    ) -> None:
        self.ready, self.since, self.report, self.on_written = ready, since, report, on_written
        self.exit_if_shortage = exit_if_shortage
        self.making_way = False
        self.count = 0
        self.changed = threading.Condition()

    def receive(self, message: messages.Ready | messages.MakeWay) -> None:
        with self.changed:
            if isinstance(message, messages.Ready):
                self.ready = message
            else:
                self.making_way = True
            self.count += 1
            self.changed.notify_all()

    def notify(self) -> None:
        with self.changed:
            self.changed.notify_all()

    def wait_for(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        with self.changed:
            self.changed.wait_for(condition, seconds)


class Lane(threading.Thread):
    """Each destination has its own, so that one which is down holds up no other."""

    def __init__(self, control: LaneControl, info: RunInfo, destination: Destination, sink: bytes):
        super().__init__(name=destination.id, daemon=True)
        self._control, self._info = control, info
        self._journal = Journal(control.ready.directory)
        self._destination, self._pickled_sink = destination, sink
        self._fresh = control.ready.fresh  # Only the first `Ready` says so.
        self._reporter = Reporter(destination.description, control.report)
        #: The last ticket for which all that can be was written, and whether that was all.
        self.written, self.whole = 0, True
        #: The ticket at which the sink was closed with nothing left to try.
        self.done: int | None = None
        self.failing = False
        #: Its sink has met no error, and can share a process with later runs.
        self.is_clean = True

    def run(self) -> None:
        control = self._control
        lock = CursorFile(self._journal, self._destination.id).lock()
        try:
            while not control.making_way:
                self.done = None
                with contextlib.suppress(Timeout), lock.acquire(timeout=_POLL_SECONDS):
                    self._deliver()
                # While another lane is still busy, the run may resume and need this one again.
                control.notify()
                control.wait_for(
                    lambda: control.making_way or control.ready.ticket > (self.done or 0)
                )
        except (JournalError, OSError) as error:
            control.exit_if_shortage(error)
            self._give_up(error)
        except BaseException as error:
            log_traceback(error)
            traceback.print_exc()
            os._exit(1)  # Such as a sink's sys.exit(). The supervisor counts it as a crash.

    def _deliver(self) -> None:
        control = self._control
        fresh, self._fresh = self._fresh, False
        delivery = Delivery(
            self._journal,
            self._info,
            self._destination,
            self._make_sink,
            self._reporter,
            fresh=fresh,
            until=control.ready.until,
            since=control.since,
            on_rest=control.notify,
        )
        try:
            self._retry(delivery)
        finally:
            delivery.release()

    def _retry(self, delivery: Delivery) -> None:
        control = self._control
        while True:
            try:
                self._follow(delivery)
                self.is_clean &= not delivery.files.has_failed
                self.failing = delivery.files.failures > 0
                return
            except FatalError as error:
                delivery.recover(error, stopped=True)
                self._give_up(error)
                break
            except Exception as error:
                # An error of unknown kind may pass, and to skip the batch could lose data.
                self.is_clean = False
                delivery.recover(error)
                control.exit_if_shortage(error)
                if delivery.failures == 2:  # One failure that a retry mends is not worth a word.
                    self._reporter.failing(_describe(error))
                control.wait_for(lambda: control.making_way, retry_delay(delivery.failures, error))
            if control.making_way:
                self.failing = delivery.failures > 1
                break
        control.wait_for(lambda: not delivery.files.busy)  # It writes under the cursor's lock.

    def _follow(self, delivery: Delivery) -> None:
        control, files = self._control, delivery.files
        closed_after = files.rounds
        while True:
            with control.changed:  # Read before the journal, so the ticket claims no more.
                count, ready, making_way = control.count, control.ready, control.making_way
            step = delivery.step()
            if step is Step.MOVED and making_way:
                step = delivery.step()  # It may have been the last batch.
            caught_up = step is Step.CAUGHT_UP
            is_over = making_way or (caught_up and not ready.live)
            # Uploads that fail get one round, and then the status goes first.
            closes_first = is_over and files.failures and files.rounds > closed_after
            if files.is_due and not closes_first and not (making_way and files.rounds):
                delivery.start_uploads()
            if making_way:
                files.wind_down()
            busy, has_work = files.busy, files.has_work
            if caught_up and not has_work and self.written < ready.ticket:
                self.written, self.whole = ready.ticket, not delivery.owes_files
                control.on_written()
            if is_over and not busy:
                delivery.close(caught_up=caught_up)
                closed_after = files.rounds
                if caught_up and not has_work:
                    self.done = ready.ticket
                if making_way or not has_work:
                    return
            if step is not Step.MOVED:
                is_idle = caught_up and (busy or not has_work)
                seconds = 2 * limits.BATCH_SECONDS if is_idle else _POLL_SECONDS
                self._wait_for_change(delivery, (count, busy), seconds)

    def _wait_for_change(self, delivery: Delivery, known: object, seconds: float) -> None:
        control = self._control
        control.wait_for(lambda: (control.count, delivery.files.busy) != known, seconds)

    def _make_sink(self) -> Sink:
        try:
            sink: Sink = pickle.loads(self._pickled_sink)
        except Exception as error:
            self._control.exit_if_shortage(error)
            raise FatalError(
                f"the logging process cannot load the sink: {describe(error)}"
            ) from error
        self.is_clean &= sink.reuses_process
        return sink

    def _give_up(self, error: Exception) -> None:
        self.is_clean = False
        self._reporter.stopped(error)
        self._control.report(messages.Stopped(self._destination.id))
        self.whole, self.written, self.done = False, _EVERY_TICKET, _EVERY_TICKET
        self._control.on_written()
        self._control.notify()


def _describe(error: Exception) -> str:
    """An error of another kind than the network's or the disk's is a bug, and keeps a traceback."""
    return explain(error) if isinstance(error, OSError) else describe(error)
