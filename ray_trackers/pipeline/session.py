"""The user's side of a supervisor: starts it, tells it what is ready, and restarts it."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.connection import wait

from ray_trackers.common import limits
from ray_trackers.common.notices import Warnings
from ray_trackers.common.secrets import explain, pickle_with_secrets
from ray_trackers.events.records import RunInfo
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.destinations import Destination
from ray_trackers.pipeline.journal import Journal
from ray_trackers.pipeline.launching import DEBUG_VARIABLE, Launch
from ray_trackers.sinks.base import Sink


class Session:
    """Delivery to some prepared sinks, from now until `stop` or `detach`."""

    def __init__(
        self,
        sinks: Sequence[Sink],
        max_processes: int = limits.MAX_PROCESSES,
        destinations: Sequence[Destination] | None = None,
    ) -> None:
        self.destinations = list(destinations or map(Destination.of, sinks))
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
        self._tickets = itertools.count(1)
        #: The last message about each run that may need more delivery.
        self._ready: dict[str, messages.Ready] = {}
        self._unwritten: dict[str, int] = {}
        self._undone: dict[str, int] = {}
        self._ended: set[str] = set()
        self._touched: set[Journal] = set()
        self._crashes: deque[float] = deque(maxlen=limits.MAX_CRASHES)
        self.over = False
        self._configure(Launch.now([sink.kind for sink in sinks]))
        self._thread = threading.Thread(target=self._listen, name="ray_trackers", daemon=True)
        self._thread.start()

    @property
    def runs_left(self) -> int:
        return len(self._undone)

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
            (self._ended.add if ended else self._ended.discard)(directory)
            fresh = fresh and directory not in self._ready
            self._send(messages.Ready(directory, 0, live, fresh, until, only))

    def flush(self, journal: Journal, timeout: float | None) -> bool:
        """Wait until every sink was given what the journal holds now."""
        directory = str(journal.directory)
        with self._changed:
            self._touched.add(journal)
            self._send_touched()
            self._changed.wait_for(lambda: directory not in self._unwritten or self.over, timeout)
            return directory not in self._unwritten

    def wait(self, timeout: float) -> bool:
        """Wait until no run has anything left, or nothing more can be done."""
        with self._changed:
            self._send_touched()
            return self._changed.wait_for(lambda: not self._undone or self.over, timeout)

    def stop(self) -> None:
        """End the supervisor and its logging processes now."""
        with self._changed:
            if not self.over:
                self._launch.terminate()
            self.over = True
        self._thread.join(timeout=2.0)

    def detach(self) -> None:
        """Leave the supervisor to deliver what is left, for a bounded time."""
        with self._changed:
            self.over = True
            self._send_touched()
            self._channel.finish_sending(timeout=0.5)

    def _send(self, ready: messages.Ready) -> None:
        ready = replace(ready, ticket=next(self._tickets))
        directory = ready.directory
        self._ready[directory] = replace(ready, fresh=False)
        self._unwritten[directory] = self._undone[directory] = ready.ticket
        self._channel.send(ready)

    def _send_touched(self) -> None:
        while self._touched:
            directory = str(self._touched.pop().directory)
            if directory in self._ready:
                self._send(self._ready[directory])

    def _configure(self, launch: Launch) -> None:
        self._launch, self._channel = launch, launch.channel
        self._channel.send(messages.Configure(self._sinks, self._max_processes, launch.environment))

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
                self.active_until = max(self.active_until, time.monotonic() + message.busy_seconds)
            case messages.Written(directory, ticket) | messages.Done(directory, ticket):
                if self._unwritten.get(directory, ticket + 1) <= ticket:
                    del self._unwritten[directory]
                if isinstance(message, messages.Done):
                    self._on_done(message)
                self._changed.notify_all()

    def _on_done(self, done: messages.Done) -> None:
        if self._undone.get(done.directory, done.ticket + 1) > done.ticket:
            return
        del self._undone[done.directory]
        self.active_until = max(self.active_until, time.monotonic())
        if done.directory in self._ended:  # Both sides can forget the run.
            self._ended.remove(done.directory)
            del self._ready[done.directory]
            self._channel.send(done)

    def _restart(self) -> bool:
        code = self._launch.reap()
        if self.over:
            return False
        now = time.monotonic()
        self._crashes.append(now)
        try:
            if len(self._crashes) == limits.MAX_CRASHES and (
                now - self._crashes[0] < limits.CRASH_WINDOW_SECONDS
            ):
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
        for ready in list(self._ready.values()):
            self._send(ready)
        return True


def _pickled(sink: Sink) -> bytes:
    try:
        return pickle_with_secrets(sink)
    except Exception as error:
        raise TypeError(
            f"{type(sink).__name__} cannot be sent to a logging process: {explain(error)}. "
            f"Create connections and locks in open(), not in __init__()."
        ) from error
