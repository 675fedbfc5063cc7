"""The user's side of a supervisor: starts it, tells it what is ready, and restarts it."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import wait

from ray_trackers.common import limits
from ray_trackers.common.crashes import Crashes
from ray_trackers.common.notices import Warnings
from ray_trackers.common.secrets import explain, pickle_with_secrets
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.client.launching import DEBUG_VARIABLE, Launch
from ray_trackers.pipeline.client.ledger import Ledger
from ray_trackers.sinks.destinations import destination_of
from ray_trackers.sinks.shared.contract import Sink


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
        self.active_until = time.monotonic()
        self._sinks = list(zip(self.destinations, map(_pickled, sinks), strict=True))
        self._max_processes = max_processes
        self._changed = threading.Condition()
        self._started = time.time()
        self._ledger = Ledger(lambda message: self._channel.send(message))
        #: The journals that have grown since the supervisor last heard of them.
        self._touched: set[Journal] = set()
        self._crashes = Crashes()
        self.over = False
        self._configure(Launch.now([sink.kind for sink in sinks]))
        self._thread = threading.Thread(target=self._listen, name="ray_trackers", daemon=True)
        self._thread.start()

    @property
    def runs_left(self) -> int:
        with self._changed:
            return self._ledger.runs_left

    def destinations_of(self, info: RunInfo) -> list[Destination]:
        return self._sweep_destinations if info.kind == "sweep" else self.destinations

    def touch(self, journal: Journal) -> None:
        """Note that a journal has grown. The supervisor hears of it with the next batch."""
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
            self._ledger.announce(ready, ended=ended)

    def flush(self, journal: Journal, timeout: float | None) -> bool:
        """Wait until every sink was given what the journal holds now, and tell if so."""
        directory = str(journal.directory)
        with self._changed:
            self._touched.discard(journal)
            if self.over:
                return self._ledger.is_delivered(directory)
            ticket = self._ledger.repeat(directory)
            self._changed.wait_for(
                lambda: self._ledger.answer_to(directory, ticket) is not None or self.over, timeout
            )
            return bool(self._ledger.answer_to(directory, ticket))

    def wait(self, timeout: float) -> bool:
        """Wait until no run has anything left, or nothing more can be done."""
        with self._changed:
            self._send_touched()
            return self._changed.wait_for(lambda: self._ledger.is_done or self.over, timeout)

    def stop(self) -> None:
        """End the supervisor and its logging processes now."""
        with self._changed:
            if not self.over:
                self._launch.terminate()
            self.over = True
        self._thread.join(timeout=2.0)

    def detach(self) -> None:
        """Leave the supervisor to deliver what is left, while that makes progress."""
        with self._changed:
            self.over = True
            self._send_touched()
            self._channel.finish_sending(timeout=0.5)

    def _send_touched(self) -> None:
        while self._touched:
            self._ledger.repeat(str(self._touched.pop().directory))

    def _configure(self, launch: Launch) -> None:
        self._launch, self._channel = launch, launch.channel
        environment = launch.environment
        if sys.platform == "darwin":
            from ray_trackers.pipeline.client.proxies import system_proxy_variables

            options = (value for each in self.destinations for value in each.options.values())
            urls = (value for value in map(str, options) if value.startswith("http"))
            environment = environment | system_proxy_variables(urls)
        self._channel.send(
            messages.Configure(
                self._sinks, self._max_processes, environment, launch.directory, self._started
            )
        )

    def _listen(self) -> None:
        next_batch = time.monotonic()
        while True:
            pause = 0.02 if self._channel.has_unsent else next_batch - time.monotonic()
            wait([self._channel], max(0.0, pause))  # type: ignore[list-item]
            with self._changed:
                for message in self._channel.receive():
                    self._on_message(message)
                if time.monotonic() >= next_batch and not self.over:
                    next_batch = time.monotonic() + limits.BATCH_SECONDS
                    self._send_touched()
                self._channel.push()
                if self._channel.peer_gone and not self._restart():
                    self.over = True
                    self._changed.notify_all()
                    return
            if self.over:
                next_batch = time.monotonic() + limits.BATCH_SECONDS

    def _on_message(self, message: object) -> None:
        match message:
            case messages.Warn():
                self.warn(message.text)
            case messages.Progress():
                self.active_until = time.monotonic()
            case messages.Written() | messages.Done():
                self._ledger.on_answer(message)
                if isinstance(message, messages.Done):
                    self.active_until = time.monotonic()
                self._changed.notify_all()

    def _restart(self) -> bool:
        code = self._launch.reap()
        if self.over:
            return False
        now = time.monotonic()
        try:
            if self._crashes.is_one_too_many(now):
                raise ChildProcessError(f"it crashed {limits.MAX_CRASHES} times in a row")
            self._configure(Launch(self._launch.kinds, self._launch.environment))
        except OSError as error:
            self.warn(
                f"the supervisor is not started again: {explain(error)}. Results stay in the "
                f"journal. Set {DEBUG_VARIABLE}=1 to see its output."
            )
            return False
        self.warn(f"the supervisor died (exit code {code}), and is started again")
        self.active_until = now
        self._ledger.repeat_all()
        return True


def _pickled(sink: Sink) -> bytes:
    try:
        return pickle_with_secrets(sink)
    except Exception as error:
        raise TypeError(
            f"{type(sink).__name__} cannot be sent to a logging process: {explain(error)}. "
            f"Create connections and locks in open(), not in __init__()."
        ) from error
