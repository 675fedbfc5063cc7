"""The files' lane: empties an outbox in a thread of its own, so that no result waits for it."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from ray_trackers.common.errors import describe, log_traceback
from ray_trackers.common.secrets import explain
from ray_trackers.events.records import Artifact, Record, Result
from ray_trackers.journal import attachments
from ray_trackers.journal.cleanup import SnapshotCleaner
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.outbox import Outbox
from ray_trackers.pipeline.worker import heartbeat
from ray_trackers.pipeline.worker.reporting import Reporter, retry_delay
from ray_trackers.sinks.shared.contract import BadValueError, FatalError, Receipt, Sink

#: A round ends after this many failures in a row, or failures that took this long, so that the
#: run can be closed well before the wait at the end gives up.
_TRIES, _TRYING_SECONDS = 3, 10.0
#: A file whose slow tries have failed this often no longer holds up the wait at the end.
_PATIENT_TRIES = 2
#: A round that is told to end gets this long, so that even the shortest turn sends something.
_LAST_SECONDS = 1.0


class Uploader:
    """Works in rounds, each with one copy of the sink. `since` is when the session began."""

    def __init__(
        self,
        journal: Journal,
        outbox: Outbox,
        cleaner: SnapshotCleaner,
        reporter: Reporter,
        since: float,
        on_rest: Callable[[], None],
    ) -> None:
        self._journal, self._outbox, self._cleaner = journal, outbox, cleaner
        self._reporter, self._since, self._on_rest = reporter, since, on_rest
        #: What this process has not tried yet, and what failed. A fatal error's is in neither.
        self._new = deque(sorted(outbox.owed, key=lambda key: bool(outbox.owed[key].error)))
        self._failed: deque[str] = deque()
        self._wake = threading.Event()
        self._retry_at, self._end_at = 0.0, math.inf
        self.failures = 0
        self.rounds = 0
        self.busy = self.has_failed = False

    @property
    def is_due(self) -> bool:
        return not self.busy and bool(
            self._new or (self._failed and time.monotonic() >= self._retry_at)
        )

    @property
    def has_work(self) -> bool:
        return self.busy or bool(self._new or self._failed)

    def take(self, record: Record) -> bool:
        """Put a record into the outbox, and tell whether that was possible."""
        home = os.path.realpath(self._journal.directory)
        try:
            relative = attachments.with_paths(record, lambda p: str(Path(p).relative_to(home)))
            key = self._outbox.add(relative)
        except (OSError, ValueError):  # A full disk; or a file that the sink made itself.
            return False
        if key:
            self._new.append(key)
            self._wake.set()
        return True

    def start(self, sink: Sink) -> None:
        self.busy, self._end_at = True, math.inf
        self.rounds += 1
        threading.Thread(target=self._round, args=(sink,), daemon=True).start()

    def wind_down(self, seconds: float = _LAST_SECONDS) -> None:
        """End the round soon, but never in the middle of a request."""
        self._end_at = min(self._end_at, time.monotonic() + seconds)
        self._wake.set()

    def _round(self, sink: Sink) -> None:
        try:
            for key in self._turns():
                self._try(key, sink)
        except BaseException as error:
            log_traceback(error)
            os._exit(1)  # Such as a sink's sys.exit(). The supervisor counts it as a crash.
        self.busy = False
        self._on_rest()

    def _turns(self) -> Iterator[str]:
        before, well_at = self.failures, time.monotonic()
        while (now := time.monotonic()) < self._end_at:
            self._wake.clear()
            if self.failures <= before:
                before, well_at = self.failures, now
            has_failed = self.failures >= before + _TRIES or now > well_at + _TRYING_SECONDS
            if has_failed or not (self._new or self._failed):
                return
            if self._new:
                yield self._new.popleft()
            elif now >= self._retry_at:
                yield self._failed.popleft()
            else:
                self._wake.wait(min(self._retry_at, self._end_at) - now)

    def _try(self, key: str, sink: Sink) -> None:
        started = time.monotonic()
        try:
            finished = self._upload(key, sink)
        except Exception as error:
            stopped = isinstance(error, FatalError)
            cause = explain(error) if stopped or isinstance(error, OSError) else describe(error)
            self._outbox.fail(key, cause, slow=time.monotonic() - started > heartbeat.SECONDS)
            self.failures += 1
            self.has_failed = True
            if stopped or self.failures > 1:
                self._reporter.uploads_failing(cause, stopped=stopped)
            if not stopped:
                self._failed.append(key)
                self._retry_at = time.monotonic() + retry_delay(self.failures, error)
            return
        if not finished:
            self._new.appendleft(key)
            return
        record = self._outbox.owed[key].record
        self._outbox.settle(key)
        if isinstance(record, Artifact) and record.path:
            self._cleaner.discard_if_delivered(record.path)

    def _upload(self, key: str, sink: Sink) -> bool:
        """Send the parts that are left, and tell whether there was time for all."""
        owed = self._outbox.owed[key]
        try:
            locate = functools.partial(attachments.locate, self._journal)
            record = attachments.with_paths(self._outbox.current(key), lambda p: str(locate(p)))
            is_patient = sum(at > self._since for at in owed.slow_failures) < _PATIENT_TRIES
            size = _size(record) if is_patient else 0
            with heartbeat.heartbeats(size, self._reporter.progress):
                for name, send in sink.uploads(record):
                    if name not in owed.settled_parts:
                        if time.monotonic() >= self._end_at:
                            return False
                        self._send(key, name, send)
        except (BadValueError, attachments.AttachmentError) as error:
            self._drop(key, "", f"{_label(owed.record)}: {explain(error)}")
        return True

    def _send(self, key: str, name: str, send: Callable[[], object]) -> None:
        try:
            answer = send()
        except BadValueError as error:
            self._drop(key, name, f"{error.key or name!r}: {explain(error)}")
        else:
            receipt = answer.text if isinstance(answer, Receipt) else None
            self._outbox.settle_part(key, name, receipt=receipt)
        self.failures, self._retry_at = 0, 0.0
        self._reporter.progress()

    def _drop(self, key: str, part: str, reason: str) -> None:
        if part not in self._outbox.owed[key].settled_parts:
            self._reporter.dropped(reason)
            self._outbox.settle_part(key, part, dropped=reason)


def _size(record: Record) -> int:
    if isinstance(record, Result):
        with contextlib.suppress(OSError):
            return sum(os.path.getsize(m.path) for m in record.media.values() if m.path)
    return record.size_bytes if isinstance(record, Artifact) else 0


def _label(record: Record) -> str:
    if isinstance(record, Result):
        return ", ".join(map(repr, record.media))
    return f"an artifact of type {record.type!r}" if isinstance(record, Artifact) else "a file"
