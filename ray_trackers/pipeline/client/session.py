"""Delivery for one callback, `Tracker` or `sync`: tells the supervisor what is ready."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Sequence

from ray_trackers.common import limits
from ray_trackers.common.notices import Warnings
from ray_trackers.common.secrets import explain, pickle_with_secrets
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.client.acknowledgements import Acknowledgements
from ray_trackers.pipeline.client.connection import SupervisorConnection
from ray_trackers.pipeline.client.launching import supervisor_environment, working_directory
from ray_trackers.sinks.destinations import destination_of
from ray_trackers.sinks.preloading import needs_of
from ray_trackers.sinks.shared.contract import Sink

#: This much nicer than a busy process, one gets about a third of their core.
_GIVING_WAY = 4


class Session:
    """Delivery to some prepared sinks, from now until `stop` or `detach`."""

    def __init__(
        self,
        sinks: Sequence[Sink],
        max_processes: int = limits.MAX_PROCESSES,
        destinations: Sequence[Destination] | None = None,
    ) -> None:
        self.destinations = list(destinations or map(destination_of, sinks))
        self._sweep_destinations = [
            destination
            for destination, sink in zip(self.destinations, sinks, strict=True)
            if sink.wants_sweep
        ]
        self.warn = Warnings()
        #: Results and artifacts that no journal could take, or count.
        self.unrecorded = 0
        #: Why delivery has stopped, each time that it has. Alerts are made of these.
        self.stops: list[str] = []
        self.active_until = time.monotonic()
        self.setup = messages.Configure(
            list(zip(self.destinations, map(_pickled, sinks), strict=True)),
            max_processes,
            _environment_for(self.destinations),
            working_directory(),
            time.time(),
            _niceness(),
        )
        self.needs = needs_of(sinks)
        self._acks = Acknowledgements(self._send)
        #: The journals that have grown since the supervisor last heard of them.
        self._touched: set[Journal] = set()
        self.over = False
        self._connection, self._number = SupervisorConnection.join(self)

    @property
    def _changed(self) -> threading.Condition:
        return self._connection.changed

    @property
    def runs_left(self) -> int:
        with self._changed:
            return self._acks.runs_left

    def destinations_of(self, info: RunInfo) -> list[Destination]:
        return self._sweep_destinations if info.kind == "sweep" else self.destinations

    def touch(self, journal: Journal) -> None:
        """Note that a journal has grown. The supervisor hears of it once its next batch is due."""
        self._touched.add(journal)

    def announce(
        self,
        journal: Journal,
        info: RunInfo,
        *,
        live: bool,
        ended: bool = False,
        fresh: bool = False,
        until: int | None = None,
    ) -> None:
        """Tell the supervisor now that a run has started, paused or ended."""
        directory = str(journal.directory)
        only = tuple(destination.id for destination in self.destinations_of(info))
        if not only:
            return
        with self._changed:
            self._touched.discard(journal)
            ready = messages.Ready(directory, 0, live, fresh, until, only)
            self._acks.announce(ready, ended=ended)

    def flush(self, journal: Journal, timeout: float | None) -> bool:
        """Wait until every sink was given what the journal holds now, and tell if so."""
        directory = str(journal.directory)
        with self._changed:
            self._touched.discard(journal)
            if self.over:
                return self._acks.is_delivered(directory)
            ticket = self._acks.repeat(directory)
            self._changed.wait_for(
                lambda: self._acks.ack_for(directory, ticket) is not None or self.over, timeout
            )
            return bool(self._acks.ack_for(directory, ticket))

    def wait(self, timeout: float) -> bool:
        """Wait until no run has anything left, or nothing more can be done."""
        with self._changed:
            self._send_touched()
            return self._changed.wait_for(lambda: self._acks.is_done or self.over, timeout)

    def stop(self) -> None:
        """End the session's logging processes now."""
        self.over = True
        self._connection.leave(self._number, messages.Stop())

    def detach(self) -> None:
        """Leave the supervisor to deliver what is left, while that makes progress."""
        with self._changed:
            self._send_touched()
            self.over = True
        self._connection.leave(self._number, messages.Detach())

    def send_due(self) -> None:
        for journal in list(self._touched):
            if self._acks.is_due(directory := str(journal.directory)):
                self._touched.discard(journal)
                self._acks.repeat(directory)

    def on_message(self, message: object) -> None:
        match message:
            case messages.Warn():
                self.warn(message.text)
                self.stops += [message.text] * message.is_stop
            case messages.MadeProgress():
                self.active_until = time.monotonic()
            case messages.Written() | messages.Done():
                self._acks.on_ack(message)
                if isinstance(message, messages.Done):
                    self.active_until = time.monotonic()
                self._changed.notify_all()

    def on_new_supervisor(self, notice: str | None) -> None:
        if notice:  # Tries that a shortage foils are no progress.
            self.warn(notice)
            self.active_until = time.monotonic()
        self._acks.repeat_all()

    def on_no_supervisor(self, notice: str) -> None:
        self.warn(notice)
        self.stops.append(notice)
        self.over = True

    def _send_touched(self) -> None:
        while self._touched:
            self._acks.repeat(str(self._touched.pop().directory))

    def _send(self, message: object) -> None:
        if not self.over:
            self._connection.send(self._number, message)


def _niceness() -> int:
    """Return a little more than that of the work that is tracked: Ray's workers, or our own."""
    has_ray = getattr(sys.modules.get("ray"), "is_initialized", bool)()
    theirs = os.environ.get("RAY_worker_niceness", "15") if has_ray else "0"  # noqa: SIM112
    return _GIVING_WAY + (int(theirs) if theirs.isdecimal() else 0)


def _environment_for(destinations: list[Destination]) -> dict[str, str]:
    environment = supervisor_environment()
    if sys.platform == "darwin":
        from ray_trackers.pipeline.client.proxies import system_proxy_variables

        options = (value for each in destinations for value in each.options.values())
        urls = (value for value in map(str, options) if value.startswith("http"))
        environment |= system_proxy_variables(urls)
    return environment


def _pickled(sink: Sink) -> bytes:
    try:
        return pickle_with_secrets(sink)
    except Exception as error:
        raise TypeError(
            f"{type(sink).__name__} cannot be sent to a logging process: {explain(error)}. "
            f"Create connections and locks in open(), not in __init__()."
        ) from error
