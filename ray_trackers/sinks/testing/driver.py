"""Calls a sink as a logging process does, but step by step, and with its cursor in memory."""

from __future__ import annotations

import contextlib
import copy
import json
import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

from ray_trackers.common.secrets import pickle_with_secrets
from ray_trackers.events.records import Artifact, End, Open, Record, Result, Status
from ray_trackers.sinks.shared.contract import BadValueError, Run, Sink
from ray_trackers.sinks.testing.script import Script

_UPLOAD_SECONDS = 120.0


@dataclass
class _Owed:
    record: Record
    sent: set[str] = field(default_factory=set)
    is_done: bool = False


class Driver:
    """Nothing is retried: the destination is healthy, so any other error fails the test."""

    def __init__(self, sink: Sink, script: Script) -> None:
        self.script = script
        #: The reason for each value that was dropped.
        self.dropped: list[str] = []
        self._pickled = pickle_with_secrets(sink)
        self._sink: Sink | None = None
        self._resumed = False
        #: How many records the destination is known to hold, and how many it was given.
        self._held = self._written = 0
        self._unconfirmed: list[int] = []
        self._saved_state = "{}"
        self._state: dict[str, Any] = {}
        self._outbox: dict[object, _Owed] = {}

    def write(self, *, then_crash: bool = False) -> None:
        """Write all that is new. A crash comes before the last batch's cursor is saved."""
        while batch := self._next_batch():
            with self._open().write_lock():
                self._write(self._open(), batch)
            self._written += len(batch)
            if then_crash and self._written == len(self.script.records):
                self.abort()
                return
            self._unconfirmed.append(self._written)
            self._confirm()

    def upload(self, *, then_crash: bool = False) -> None:
        """Send what the sink has set aside. A crash comes before any of that is noted."""
        for owed in self._outbox.values():
            if not owed.is_done:
                noted = copy.deepcopy(owed) if then_crash else owed
                _in_second_thread(self._upload, self._open(), noted)
        if then_crash:
            self.abort()

    def close(self, *, then_crash: bool = False) -> None:
        """Close with the run's status, if it has one. A crash comes before that is noted."""
        self._open().close(self._status())
        self._sink = None
        if then_crash:
            self.abort()
        else:
            self._unconfirmed.clear()
            self._commit(self._written)

    def deliver(self) -> None:
        self.write()
        self.upload()
        self.close()

    def abort(self) -> None:
        """Go back to the saved cursor and state."""
        sink, self._sink = self._sink, None
        if sink is not None:
            with contextlib.suppress(Exception):
                sink.abort()
        self._written, self._state = self._held, json.loads(self._saved_state)
        self._unconfirmed.clear()

    @property
    def owes_files(self) -> bool:
        return not all(owed.is_done for owed in self._outbox.values())

    def _open(self) -> Sink:
        if self._sink is None:
            sink: Sink = pickle.loads(self._pickled)
            sink.run = Run(
                info=self.script.info,
                directory=self.script.directory,
                resumed=self._resumed,
                state=self._state,
                save_state=self._save_state,
                drop=self.dropped.append,
                warn=print,  # pytest shows it beside a failure.
                defer=self._defer,
            )
            self._sink, self._resumed = sink, True
            sink.open()
        return self._sink

    def _next_batch(self) -> list[Record]:
        """An artifact travels alone."""
        rest = self.script.records[self._written :]
        artifacts = (n for n, record in enumerate(rest) if isinstance(record, Artifact))
        batch = copy.deepcopy(rest[: max(1, next(artifacts, len(rest)))])
        return [replace(record, line=line) for line, record in enumerate(batch, self._written + 2)]

    def _status(self) -> Status | None:
        *_, last = (r for r in self.script.records[: self._written] if isinstance(r, Open | End))
        return last.status if isinstance(last, End) else None

    def _write(self, sink: Sink, batch: Sequence[Record]) -> None:
        try:
            sink.write(batch)
            return
        except BadValueError as error:
            key, cause = error.key, str(error)
        record, middle = batch[0], len(batch) // 2
        if middle:
            self._write(sink, batch[:middle])
            self._write(sink, batch[middle:])
        elif isinstance(record, Result) and (key in record.values or key in record.media):
            self.dropped.append(f"{key!r}: {cause}")
            values = {name: value for name, value in record.values.items() if name != key}
            media = {name: value for name, value in record.media.items() if name != key}
            self._write(sink, [replace(record, values=values, media=media)])
        else:
            self.dropped.append(f"a whole {type(record).__name__.lower()}: {cause}")

    def _confirm(self) -> None:
        number = self._open().confirmed()
        for position in list(self._unconfirmed):
            results = sum(isinstance(record, Result) for record in self.script.records[:position])
            if number is None or results <= number:
                self._unconfirmed.remove(position)
                self._commit(position)

    def _commit(self, position: int) -> None:
        self._held = position
        self._save_state()

    def _save_state(self) -> None:
        self._saved_state = json.dumps(self._state)

    def _defer(self, record: Record) -> bool:
        key = type(record), getattr(record, "number", None), record.time
        self._outbox.setdefault(key, _Owed(copy.deepcopy(record)))
        return True

    def _upload(self, sink: Sink, owed: _Owed) -> None:
        try:
            for name, send in sink.uploads(copy.deepcopy(owed.record)):
                if name not in owed.sent:
                    owed.sent.add(name)
                    self._send(name, send)
        except BadValueError as error:
            self.dropped.append(f"a record's files: {error}")
        owed.is_done = True

    def _send(self, name: str, send: Callable[[], object]) -> None:
        try:
            send()
        except BadValueError as error:
            self.dropped.append(f"{error.key or name!r}: {error}")


def _in_second_thread(function: Callable[..., None], *arguments: object) -> None:
    """An executor's thread would keep the process from exiting if the function hung."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            function(*arguments)
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    outcome.result(_UPLOAD_SECONDS)
