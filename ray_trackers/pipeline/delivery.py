"""Moves one journal into one destination. Live delivery, recovery and `sync` all run this."""

from __future__ import annotations

import contextlib
import enum
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from ray_trackers.common import limits
from ray_trackers.common.secrets import explain
from ray_trackers.events.records import TRIAL_DIRECTORY, Artifact, Record, Result, RunInfo
from ray_trackers.pipeline.batches import next_batch
from ray_trackers.pipeline.cursor import Cursor, CursorFile
from ray_trackers.pipeline.destinations import Destination
from ray_trackers.pipeline.journal import Journal
from ray_trackers.sinks.base import BadValueError, Run, Sink

_MAX_UNCONFIRMED = 32
_MAX_REASONS = 200


class Listener(Protocol):
    def warn(self, text: str) -> None: ...

    def progress(self, busy_seconds: float = 0.0) -> None:
        """Something moved; or, with `busy_seconds`, an upload of that length begins."""

    def artifacts_delivered(self) -> None: ...


class Step(enum.Enum):
    MOVED = enum.auto()
    CAUGHT_UP = enum.auto()
    BLOCKED = enum.auto()


class Delivery:
    """The caller holds the cursor's lock, and calls `recover` after any error."""

    def __init__(
        self,
        journal: Journal,
        info: RunInfo,
        destination: Destination,
        make_sink: Callable[[], Sink],
        listener: Listener,
        *,
        fresh: bool = False,
        until: int | None = None,
    ) -> None:
        self._journal, self._info, self._until = journal, info, until
        self._destination, self._make_sink, self._listener = destination, make_sink, listener
        self._file = CursorFile(journal, destination.id)
        #: What the destination is known to hold, and what it was given.
        self._held = self._file.load()
        self._held.destination, self._held.stopped = vars(destination), False
        self._written = self._held.copy()
        self._unconfirmed: deque[Cursor] = deque()
        self._furthest = self._held.offset
        self._fresh = fresh and not self._file.path.exists()
        self._sink: Sink | None = None

    def step(self) -> Step:
        """Deliver the next batch, if there is one."""
        start = self._written.offset
        batch = next_batch(self._journal, self._info, self._written, self._drop, self._until)
        if batch.records:
            sink = self._open()
            if batch.upload_bytes and not self._held.error:
                self._listener.progress(batch.upload_bytes / limits.SLOWEST_UPLOAD_BYTES_PER_SECOND)
            self._write(sink, batch.records)
        moved = self._written.offset > start
        if moved:
            if len(self._unconfirmed) >= _MAX_UNCONFIRMED:
                self._unconfirmed.pop()
            self._unconfirmed.append(replace(self._written, dropped=dict(self._written.dropped)))
        self._confirm()
        if self._written.offset > self._furthest:  # A replay is no progress.
            self._furthest = self._written.offset
            self._listener.progress()
        return Step.MOVED if moved else Step.BLOCKED if batch.blocked else Step.CAUGHT_UP

    def close(self, *, caught_up: bool) -> None:
        """Close the sink. That ends the run if the journal has ended it and all was written."""
        status = self._written.status if caught_up else None
        if self._sink is None and not (status and self._written.owes_close):
            return
        self._open().close(status)
        self._sink = None
        self._written.closed = status is not None
        self._unconfirmed.clear()
        self._commit(self._written)

    def recover(self, error: BaseException, *, stopped: bool = False) -> None:
        """Go back to what the destination is known to hold, and note why."""
        sink, self._sink = self._sink, None
        if sink is not None:
            with contextlib.suppress(Exception):
                sink.abort()
        self._held.error, self._held.stopped = explain(error), stopped
        self._save()
        self._written = self._held.copy()
        self._unconfirmed.clear()

    def _open(self) -> Sink:
        if self._sink is None:
            self._sink = sink = self._make_sink()
            sink.run = Run(
                info=self._info,
                directory=self._journal.run_directory,
                resumed=not self._fresh,
                state=self._written.state,
                save_state=self._save_state,
                drop=self._drop,
                warn=self._listener.warn,
            )
            self._fresh = False
            sink.open()
        return self._sink

    def _write(self, sink: Sink, batch: Sequence[Record]) -> None:
        """Write `batch`, halving it until each refused value stands alone."""
        record = batch[0]
        is_trial_directory = isinstance(record, Artifact) and record.source == TRIAL_DIRECTORY
        if is_trial_directory and not sink.wants_trial_directory:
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
            self._written.results -= isinstance(record, Result)
            self._written.artifacts -= isinstance(record, Artifact)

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
        before = self._held
        self._held = replace(reached, state=self._written.state).copy()
        # A batch of bookkeeping alone does not show that the destination works again.
        if reached.last_result > before.last_result or reached.closed or self._sink is None:
            self._written.error = None
        self._held.error = self._written.error
        self._save()
        if self._held.offset > before.offset or self._held.closed:
            self._listener.progress()
        if self._held.last_artifact > before.last_artifact or self._held.closed:
            self._listener.artifacts_delivered()

    def _save_state(self) -> None:
        self._held = replace(self._held, state=self._written.state).copy()
        self._save()

    def _save(self) -> None:
        # On a full disk, delivery goes on from memory: a later replay is harmless.
        with contextlib.suppress(OSError):
            self._file.save(self._held)

    def _drop(self, reason: str) -> None:
        self._listener.warn(f"{self._destination.description}: dropped {reason}")
        dropped = self._written.dropped
        if reason not in dropped and len(dropped) >= _MAX_REASONS:
            reason = "other reasons"
        dropped[reason] = dropped.get(reason, 0) + 1
