"""What the user's process, the supervisor and the logging processes tell each other.

Messages only name what is ready. The data itself is in the journal. Each goes one way.
Between the user's process and the supervisor, each travels with its session's number.
"""

from __future__ import annotations

from dataclasses import dataclass

from ray_trackers.journal.destination import Destination

#: In place of a session's number.
EVERY_SESSION = 0

# Down: from the user's process to the supervisor, and on to a logging process.


@dataclass(frozen=True)
class Preload:
    """A session with this kind of sink may follow, so its SDK should be loaded now."""

    kind: str


@dataclass(frozen=True)
class Configure:
    """The first message of a session."""

    #: Each destination with its pickled sink, secrets included.
    sinks: list[tuple[Destination, bytes]]
    max_processes: int
    environment: dict[str, str]
    working_directory: str
    #: When the session began, in seconds since the epoch.
    started: float
    #: How much its logging processes lower their priority.
    niceness: int = 0


@dataclass(frozen=True)
class Ready:
    """A journal has grown."""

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
class Forget:
    """The run has ended and is done, so the supervisor need not end it if its writer dies."""

    directory: str


@dataclass(frozen=True)
class Stop:
    """The last message of a session, whose logging processes are ended now."""


@dataclass(frozen=True)
class Detach:
    """The last message of a session, whose runs are delivered while that makes progress."""


@dataclass(frozen=True)
class Begin:
    """Gives a logging process its next run."""

    ready: Ready
    destination_ids: frozenset[str]


@dataclass(frozen=True)
class MakeWay:
    """Stop after this batch, because other runs are waiting."""


# Up: from a logging process to the supervisor, and on to the user's process.


@dataclass(frozen=True)
class Warn:
    text: str
    #: Only the first warning of a topic is shown. Default: the text.
    topic: str | None = None
    #: Something will not be delivered until a person steps in.
    is_stop: bool = False


@dataclass(frozen=True)
class MadeProgress:
    """A destination has accepted something, or is taking an upload."""


@dataclass(frozen=True)
class Stopped:
    """A destination of this run met a fatal error."""

    destination_id: str


@dataclass(frozen=True)
class Written:
    """The sinks were given what the journal held when `ticket` was issued."""

    directory: str
    ticket: int
    #: False if a sink or an upload has stopped, and so lacks some of it.
    whole: bool


@dataclass(frozen=True)
class Done:
    """Every sink is closed or stopped, and nothing up to `ticket` is left to try."""

    directory: str
    ticket: int
    #: As in `Written`, which a run that was over before its first turn does not send.
    whole: bool = False
    #: Its process waits for another run.
    is_reusable: bool = False


@dataclass(frozen=True)
class OutOfResources:
    """The sender ends for lack of descriptors, processes or memory. That is no crash."""

    cause: str


@dataclass(frozen=True)
class Yielded:
    """The logging process has stopped after `MakeWay`, with work left."""

    failing: bool
    is_reusable: bool = False
