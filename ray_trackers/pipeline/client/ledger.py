"""What a session has announced of each run, and how far the supervisor says it has got."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from ray_trackers.pipeline import messages


class State(enum.Enum):
    #: The last announcement is not answered yet.
    ANNOUNCED = enum.auto()
    #: Every sink was given all of it.
    WRITTEN = enum.auto()
    #: Every sink is closed or stopped. The run is paused, or its process has made way.
    DONE = enum.auto()


@dataclass
class _Run:
    ready: messages.Ready
    ended: bool
    state: State = State.ANNOUNCED
    #: The last ticket that was answered, and whether every sink took all up to it.
    answered: int = 0
    whole: bool = True


class Ledger:
    """It does no I/O of its own, and its caller holds one lock for it."""

    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._tickets = itertools.count(1)
        self._runs: dict[str, _Run] = {}

    @property
    def runs_left(self) -> int:
        return sum(run.state is not State.DONE for run in self._runs.values())

    @property
    def is_done(self) -> bool:
        return all(run.state is State.DONE for run in self._runs.values())

    def announce(self, ready: messages.Ready, *, ended: bool) -> None:
        """Say that a run has started, paused or ended. The ticket is filled in here."""
        is_known = ready.directory in self._runs
        run = self._runs.setdefault(ready.directory, _Run(ready, ended))
        run.ended = ended
        self._issue(run, replace(ready, fresh=ready.fresh and not is_known))

    def repeat(self, directory: str) -> int:
        """Say that a run has grown, and return the ticket; 0 if it was never announced."""
        run = self._runs.get(directory)
        return self._issue(run, run.ready) if run else 0

    def repeat_all(self) -> None:
        """Tell a new supervisor of every run."""
        for directory in self._runs:
            self.repeat(directory)

    def answer_to(self, directory: str, ticket: int) -> bool | None:
        """Tell whether every sink took all up to `ticket`, or None if that is not known yet."""
        run = self._runs.get(directory)
        if run is None:
            return True
        return run.whole if run.answered >= ticket else None

    def is_delivered(self, directory: str) -> bool:
        run = self._runs.get(directory)
        return run is None or (run.state is not State.ANNOUNCED and run.whole)

    def on_answer(self, answer: messages.Written | messages.Done) -> None:
        run = self._runs.get(answer.directory)
        if run is None:
            return
        if answer.ticket > run.answered:  # `Done` with no `Written` before it has given up.
            run.answered = answer.ticket
            run.whole = isinstance(answer, messages.Written) and answer.whole
        if answer.ticket < run.ready.ticket:
            return
        run.state = State.DONE if isinstance(answer, messages.Done) else State.WRITTEN
        if run.state is State.DONE and run.ended:
            self._send(messages.Forget(answer.directory))
            if run.whole:
                del self._runs[answer.directory]

    def _issue(self, run: _Run, ready: messages.Ready) -> int:
        ready = replace(ready, ticket=next(self._tickets))
        run.ready, run.state = replace(ready, fresh=False), State.ANNOUNCED
        self._send(ready)
        return ready.ticket
