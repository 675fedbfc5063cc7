"""Moves one journal into one destination. Live delivery, recovery and `sync` all run this."""

from __future__ import annotations

import contextlib
import enum
import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from ray_trackers.common.secrets import explain, redact
from ray_trackers.events.records import (
    SINCE_VERSION_2,
    TRIAL_DIRECTORY,
    Artifact,
    Record,
    Result,
    RunInfo,
)
from ray_trackers.journal.cleanup import SnapshotCleaner
from ray_trackers.journal.cursor import Cursor, CursorFile, count_drop
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.outbox import Outbox
from ray_trackers.journal.output import OutputReader
from ray_trackers.journal.table_parts import table_parts
from ray_trackers.journal.tags import latest_tags
from ray_trackers.pipeline.worker.batches import RecordBatch, next_batch
from ray_trackers.pipeline.worker.heartbeat import heartbeats
from ray_trackers.pipeline.worker.reporting import Reporter
from ray_trackers.pipeline.worker.uploader import Uploader
from ray_trackers.sinks.shared.contract import BadValueError, Run, Sink

_MAX_UNCONFIRMED = 32


class Step(enum.Enum):
    MOVED = enum.auto()
    CAUGHT_UP = enum.auto()
    #: The next record names a file that is still being rendered.
    BLOCKED = enum.auto()


class Delivery:
    """The caller holds the cursor's lock, and calls `recover` after any error."""

    def __init__(
        self,
        journal: Journal,
        info: RunInfo,
        destination: Destination,
        make_sink: Callable[[], Sink],
        reporter: Reporter,
        *,
        fresh: bool = False,
        until: int | None = None,
        since: float = 0.0,
        on_rest: Callable[[], None] = lambda: None,
    ) -> None:
        self._journal, self._info, self._until = journal, info, until
        self._make_sink, self._reporter = make_sink, reporter
        self._file = CursorFile(journal, destination.id)
        #: What the destination is known to hold, and what it was given.
        self._held = self._file.load()
        self._held.destination, self._held.stopped = vars(destination), False
        self._written = self._held.copy()
        self._saving = threading.RLock()
        self._is_released = False
        self._unconfirmed: deque[Cursor] = deque()
        self._unconfirmed_snapshots: list[tuple[int, str]] = []
        self._furthest, self._was_closed = self._held.offset, self._held.closed
        is_new = not self._file.path.exists()
        self._fresh = fresh and is_new
        self._sink: Sink | None = None
        #: Errors since the destination last accepted something.
        self.failures = 0
        if is_new:  # Without its cursor, delivery starts again, and so do the files.
            self._file.outbox_path.unlink(missing_ok=True)
        self._outbox = Outbox(journal, destination.id)
        self._outbox.take_over()
        self._cleaner = SnapshotCleaner(journal)
        self._output = OutputReader(journal, until)
        self.files = Uploader(journal, self._outbox, self._cleaner, reporter, since, on_rest)

    @property
    def owes_files(self) -> bool:
        return bool(self._outbox.owed)

    def step(self) -> Step:
        """Deliver the next batch, if there is one."""
        if self._fresh:  # That may take seconds, and what arrives meanwhile joins the first batch.
            self._open()
        start = self._written.offset
        if self._sink is not None and self._has_more():
            with self._sink.write_lock():  # First, so that what arrives during the wait goes along.
                self._write_wanted(batch := self._read())
        elif (batch := self._read()).records:
            with self._open().write_lock():
                self._write_wanted(batch)
        moved = self._written.offset > start
        if moved:
            if len(self._unconfirmed) >= _MAX_UNCONFIRMED:
                self._unconfirmed.pop()
            self._unconfirmed.append(replace(self._written, dropped=dict(self._written.dropped)))
        self._confirm()
        if self._written.offset > self._furthest:  # A replay is no progress.
            self._furthest = self._written.offset
            self._reporter.progress()
        return Step.CAUGHT_UP if batch.is_last else Step.MOVED if moved else Step.BLOCKED

    def start_uploads(self) -> None:
        if self._held.closed:  # The sink may have to open the run again, and then to close it.
            self._held.closed = self._written.closed = False
            self._save()
        self.files.start(self._open())

    def close(self, *, caught_up: bool) -> None:
        """Close the sink. That ends the run if the journal has ended it and all was written."""
        status = self._written.status if caught_up else None
        if self._sink is not None or (status and self._written.owes_close):
            self._open().close(status)
            self._sink = None
            self._written.closed = status is not None
            self._unconfirmed.clear()
            self._commit(self._written)
        self._cleaner.discard_all_delivered()

    def recover(self, error: BaseException, *, stopped: bool = False) -> None:
        """Go back to what the destination is known to hold, and note why."""
        self.failures += 1
        self.files.wind_down(0.0)
        sink, self._sink = self._sink, None
        if sink is not None:
            with contextlib.suppress(Exception):
                sink.abort()
        with self._saving:
            self._held.error, self._held.stopped = explain(error), stopped
            self._save()
            self._written = self._held.copy()
        self._unconfirmed.clear()

    def release(self) -> None:
        """Save no more, as the lock is about to go. A sink's stray thread might still ask to."""
        with self._saving:
            self._is_released = True

    def _open(self) -> Sink:
        if self._sink is None:
            self._sink = sink = self._make_sink()
            sink.run = Run(
                info=self._info,
                directory=self._journal.run_directory,
                resumed=not self._fresh,
                state=self._written.state,
                save_state=self._save_state,
                keep_drops=lambda: self._held.dropped.update(self._written.dropped),
                drop=self._drop,
                warn=self._reporter.warn,
                progress=self._accepted,
                failing=self._note_failing,
                defer=self._defer,
                output=self._output,
                table_parts=functools.partial(table_parts, self._journal, self._until),
                tags=functools.partial(latest_tags, self._journal, self._until),
            )
            self._fresh = False
            sink.open()
        return self._sink

    def _has_more(self) -> bool:
        try:
            return self._journal.size() > self._written.offset
        except OSError:  # A downloaded journal may be only its backup.
            return False

    def _read(self) -> RecordBatch:
        return next_batch(self._journal, self._info, self._written, self._drop, self._until)

    def _write_wanted(self, batch: RecordBatch) -> None:
        sink = self._open()
        unwanted = set(SINCE_VERSION_2).difference(sink.newer_records)
        if wanted := [each for each in batch.records if type(each) not in unwanted]:
            # For a sink that uploads within `write`.
            with heartbeats(batch.upload_bytes * (self.failures < 2), self._reporter.progress):
                self._write(sink, wanted)

    def _write(self, sink: Sink, batch: Sequence[Record]) -> None:
        """Write `batch`, halving it until each refused value stands alone."""
        record = batch[0]
        if isinstance(record, Artifact):
            if record.path:
                self._unconfirmed_snapshots.append((record.number, record.path))
            if record.source == TRIAL_DIRECTORY and not sink.wants_trial_directory:
                self._written.artifacts -= 1
                return
        try:
            sink.write(batch)
            return
        except BadValueError as error:
            key, cause = error.key, explain(error)
        if len(batch) > 1:
            self._write(sink, batch[: len(batch) // 2])
            self._write(sink, batch[len(batch) // 2 :])
        elif isinstance(record, Result) and (key in record.values or key in record.media):
            self._drop(f"{key!r}: {cause}")
            values = {name: value for name, value in record.values.items() if name != key}
            media = {name: value for name, value in record.media.items() if name != key}
            self._write(sink, [replace(record, values=values, media=media)])
        else:
            self._drop(f"a whole {type(record).__name__.lower()}: {cause}")
            self._written.results -= isinstance(record, Result) and not record.is_system
            self._written.artifacts -= isinstance(record, Artifact)

    def _defer(self, record: Record) -> bool:
        if not self._file.path.exists():  # An outbox counts only beside its cursor.
            self._save()
        return self.files.take(record)

    def _confirm(self) -> None:
        if not self._unconfirmed:
            return
        number = self._sink.confirmed() if self._sink else None
        reached = None
        while self._unconfirmed and (number is None or self._unconfirmed[0].last_result <= number):
            reached = self._unconfirmed.popleft()
        if reached is not None:
            self._commit(reached)

    def _commit(self, reached: Cursor) -> None:
        with self._saving:
            before = self._held
            self._held = held = replace(reached, state=self._written.state).copy()
            # A batch of bookkeeping alone does not show that the destination works again.
            if reached.last_result > before.last_result or reached.closed or self._sink is None:
                self._written.error = None
            held.error = self._written.error
            self._save()
        # Closing once more, after another try at the files, is no progress.
        if held.offset > before.offset or (held.closed and not self._was_closed):
            self._was_closed = held.closed
            self._accepted()
        if held.last_artifact > before.last_artifact:
            waiting, self._unconfirmed_snapshots = self._unconfirmed_snapshots, []
            for number, path in waiting:
                if number <= held.last_artifact:
                    self._cleaner.discard_if_delivered(path)
                else:
                    self._unconfirmed_snapshots.append((number, path))

    def _accepted(self) -> None:
        self.failures = 0
        self._reporter.progress()

    def _note_failing(self, cause: str | None) -> None:
        with self._saving:
            self._held.error = self._written.error = cause and redact(cause)
            self._save()
        if cause:
            self._reporter.failing(cause)

    def _save_state(self) -> None:
        with self._saving:
            self._held = replace(self._held, state=self._written.state).copy()
            self._save()

    def _save(self) -> None:
        # On a full disk, delivery goes on from memory: a later replay is harmless.
        with self._saving, contextlib.suppress(OSError):
            if not self._is_released:
                self._file.save(self._held)

    def _drop(self, reason: str) -> None:
        reason = redact(reason)
        self._reporter.dropped(reason)
        count_drop(self._written.dropped, reason)
