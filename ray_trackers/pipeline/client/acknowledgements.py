"""Numbers each `Ready` message with a ticket, and notes which the supervisor has acknowledged."""

from __future__ import annotations

import enum
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from ray_trackers.common import limits
from ray_trackers.pipeline import messages


class _AckState(enum.Enum):
    #: The last announcement is not acknowledged yet.
    ANNOUNCED = enum.auto()
    #: Every sink was given all of it.
    WRITTEN = enum.auto()
    #: Every sink is closed or stopped. The run is paused, or its process has made way.
    DONE = enum.auto()


@dataclass
class _AnnouncedRun:
    ready: messages.Ready
    ended: bool
    state: _AckState = _AckState.ANNOUNCED
    #: The last ticket that was acknowledged, and whether every sink took all up to it.
    acknowledged: int = 0
    whole: bool = True
    announced_at: float = 0.0


class Acknowledgements:
    """One session's runs. It does no I/O, and is not thread-safe: the caller holds a lock."""

    def __init__(
        self, send: Callable[[object], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._send, self._clock = send, clock
        self._tickets = itertools.count(1)
        self._runs: dict[str, _AnnouncedRun] = {}

    @property
    def runs_left(self) -> int:
        return sum(run.state is not _AckState.DONE for run in self._runs.values())

    @property
    def is_done(self) -> bool:
        return all(run.state is _AckState.DONE for run in self._runs.values())

    def announce(self, ready: messages.Ready, *, ended: bool) -> None:
        """Say that a run has started, paused or ended. The ticket is filled in here."""
        is_known = ready.directory in self._runs
        run = self._runs.setdefault(ready.directory, _AnnouncedRun(ready, ended))
        run.ended = ended
        self._issue(run, replace(ready, fresh=ready.fresh and not is_known))

    def repeat(self, directory: str) -> int:
        """Say that a run has grown, and return the ticket; 0 if it was never announced."""
        run = self._runs.get(directory)
        return self._issue(run, run.ready) if run else 0

    def is_due(self, directory: str) -> bool:
        """Each run has its own beat, so that running trials do not all write at one moment."""
        run = self._runs.get(directory)
        return run is None or self._clock() >= run.announced_at + limits.BATCH_SECONDS

    def repeat_all(self) -> None:
        """Tell a new supervisor of every run."""
        for directory in self._runs:
            self.repeat(directory)

    def ack_for(self, directory: str, ticket: int) -> bool | None:
        """Tell whether every sink took all up to `ticket`, or None if that is not known yet."""
        run = self._runs.get(directory)
        if run is None:
            return True
        return run.whole if run.acknowledged >= ticket else None

    def is_delivered(self, directory: str) -> bool:
        run = self._runs.get(directory)
        return run is None or (run.state is not _AckState.ANNOUNCED and run.whole)

    def on_ack(self, ack: messages.Written | messages.Done) -> None:
        run = self._runs.get(ack.directory)
        if run is None:
            return
        if ack.ticket > run.acknowledged:
            run.acknowledged, run.whole = ack.ticket, ack.whole
        if ack.ticket < run.ready.ticket:
            return
        run.state = _AckState.DONE if isinstance(ack, messages.Done) else _AckState.WRITTEN
        if run.state is _AckState.DONE and run.ended:
            self._send(messages.Forget(ack.directory))
            if run.whole:
                del self._runs[ack.directory]

    def _issue(self, run: _AnnouncedRun, ready: messages.Ready) -> int:
        ready = replace(ready, ticket=next(self._tickets))
        run.ready, run.state = replace(ready, fresh=False), _AckState.ANNOUNCED
        run.announced_at = self._clock()
        self._send(ready)
        return ready.ticket
