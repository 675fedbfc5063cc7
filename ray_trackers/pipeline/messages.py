"""What the user's process, the supervisor and the logging processes tell each other.

Messages only name what is ready. The data itself is in the journal.
"""

from __future__ import annotations

from dataclasses import dataclass

from ray_trackers.pipeline.destinations import Destination


@dataclass(frozen=True)
class Configure:
    """The first message to a supervisor."""

    #: Each destination with its pickled sink, secrets included.
    sinks: list[tuple[Destination, bytes]]
    max_processes: int
    environment: dict[str, str]


@dataclass(frozen=True)
class Ready:
    """A journal has grown. Supervisors pass this on to its logging process."""

    directory: str
    #: Grows with each message, and comes back in `Written` and `Done`.
    ticket: int
    #: More is coming soon, so the logging process should stay.
    live: bool
    #: No destination can hold any of this run yet.
    fresh: bool = False
    #: The offset at which to stop, for a destination that the run later left.
    until: int | None = None
    #: The ids of the destinations to deliver to, if not all.
    only: tuple[str, ...] | None = None


@dataclass(frozen=True)
class MakeWay:
    """To a logging process: stop after this batch, because other runs are waiting."""


@dataclass(frozen=True)
class Warn:
    text: str


@dataclass(frozen=True)
class Progress:
    busy_seconds: float = 0.0


@dataclass(frozen=True)
class Stopped:
    """A destination of this run met a fatal error."""

    destination_id: str


@dataclass(frozen=True)
class Written:
    """Every sink was given all that the journal held when `ticket` was issued."""

    directory: str
    ticket: int


@dataclass(frozen=True)
class Done:
    """Like `Written`, and every sink is closed or stopped."""

    directory: str
    ticket: int


@dataclass(frozen=True)
class Left:
    """A logging process's last word, when it made way with work left."""

    failing: bool
