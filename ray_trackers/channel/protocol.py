"""Addresses, batches and replies: what travels between a sender and a host."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from ray_trackers.journal.lines import EncodedRow

#: A row of scalars, or any other message as a pickle of its own.
Item = EncodedRow | bytes


@dataclass(frozen=True)
class ServerAddress:
    """A process that hosts runs. None of this is a secret: the socket is its user's alone."""

    id: str
    #: The path of a Unix socket, for senders on its machine.
    socket: str
    #: Its Ray node, if it is connected to Ray.
    node: str | None = None


@dataclass(frozen=True)
class RunAddress:
    server: ServerAddress
    #: Each host in that process has its own.
    inbox: str
    #: A trial's id, or "" if the host has only one run.
    run: str = ""


@dataclass
class Target:
    """Where to send a run's values, and what its host wants of them."""

    address: RunAddress
    includes: list[str] = field(default_factory=list)
    excludes: list[str] = field(default_factory=list)
    goals: list[str] = field(default_factory=list)


class Batch(NamedTuple):
    address: RunAddress
    sender: str
    #: Counts a sender's batches. The next one leaves only once this one has its reply.
    number: int
    #: A pickled list of `Item`s, so that one which cannot be read costs no other batch.
    body: bytes
    #: How many items are waiting behind it.
    backlog: int
    #: The sender may log more without asking first, so the run's end must wait to hear from it.
    is_active: bool
    #: The sender is a trial's own process, which may still log while the trial cleans up.
    holds_run: bool


class Ack(enum.Enum):
    JOURNALLED = enum.auto()
    #: The host has taken the batch, but has counted some of it as lost.
    PARTLY_LOST = enum.auto()
    #: Send it again in a moment.
    NOT_NOW = enum.auto()
    #: The host has no such run, or no longer has. It will take nothing more.
    ENDED = enum.auto()


class Reply(NamedTuple):
    ack: Ack
    #: The run is about to end, and waits for what was logged up to now.
    is_closing: bool = False
