"""A host's end of the channel: takes each batch once, and knows whom a run's end must wait for."""

from __future__ import annotations

import pickle
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ray_trackers.channel import messages
from ray_trackers.channel.protocol import Ack, Batch, Item, Reply
from ray_trackers.common import limits
from ray_trackers.common.errors import describe
from ray_trackers.common.notices import counted

#: An active sender speaks twice a second. One that has no connection to watch is taken for dead
#: after this long.
_SILENT_SECONDS = 10.0
#: A trial that Tune has ended keeps its run open this long. What it logs later reopens the run.
_HOLD_SECONDS = 5.0


class Recipient(Protocol):
    """One run."""

    def take(self, sender: str, items: list[Item]) -> bool:
        """Journal the items, and tell whether none was lost."""


@dataclass
class _Peer:
    """A sender, as of its last batch."""

    run: str
    number: int = 0
    ack: Ack = Ack.JOURNALLED
    heard_at: float = 0.0
    backlog: int = 0
    is_active: bool = False
    holds_run: bool = False
    has_connection: bool = False
    is_being_served: bool = False


class Inbox:
    """`find` returns a run by its id, or the ack to answer with. Any thread may call."""

    def __init__(self, find: Callable[[str], Recipient | Ack], warn: Callable[[str], None]) -> None:
        self.id = uuid.uuid4().hex
        self._find, self._warn = find, warn
        self._changed = threading.Condition()
        self._peers: dict[str, _Peer] = {}
        #: For each run, the senders that its end waits for.
        self._awaited: defaultdict[str, dict[str, _Peer]] = defaultdict(dict)
        #: Since when each run has been waiting to end.
        self._closing: dict[str, float] = {}
        self._takes_new_senders = self._is_open = True

    def receive(self, batch: Batch, *, has_connection: bool = False) -> Reply:
        run = batch.address.run
        with self._changed:
            peer = self._peers.setdefault(batch.sender, _Peer(run))
            if peer.is_being_served:  # A repeat has overtaken the reply.
                return Reply(Ack.NOT_NOW)
            if batch.number <= peer.number:
                return Reply(peer.ack, run in self._closing)
            is_awaited = batch.sender in self._awaited.get(run, ())
            if not self._is_open or not (self._takes_new_senders or is_awaited):
                return Reply(Ack.ENDED)
            peer.is_being_served, self._awaited[run][batch.sender] = True, peer
        ack = self._journal(batch)
        with self._changed:
            is_taken = ack in (Ack.JOURNALLED, Ack.PARTLY_LOST)
            if is_taken:
                peer.number, peer.ack, peer.backlog = batch.number, ack, batch.backlog
            peer.is_being_served, peer.heard_at = False, time.monotonic()
            peer.has_connection = has_connection
            peer.is_active = batch.is_active if is_taken else ack is Ack.NOT_NOW
            peer.holds_run = is_taken and batch.holds_run
            if not (peer.is_active or peer.holds_run):
                self._release(batch.sender)
            self._changed.notify_all()
            return Reply(ack, run in self._closing)

    def disconnected(self, sender: str) -> None:
        """Note that a sender's process has gone."""
        with self._changed:
            if (peer := self._peers.get(sender)) and peer.has_connection:
                self._give_up(sender, "has died")
                self._changed.notify_all()

    def is_settled(self, run: str, *, heeds_holds: bool = True) -> bool:
        """Ask a run's senders for what they have, and tell whether all of it is in. It is cheap."""
        with self._changed:
            now = time.monotonic()
            since = self._closing.setdefault(run, now)
            for sender, peer in list(self._awaited.get(run, {}).items()):
                patience = limits.STALL_SECONDS if peer.has_connection else _SILENT_SECONDS
                if peer.is_being_served:
                    continue
                if peer.is_active:
                    if now > peer.heard_at + patience:
                        self._give_up(sender, "does not answer")
                elif not heeds_holds or now > max(since, peer.heard_at) + _HOLD_SECONDS:
                    self._release(sender)
            if run in self._awaited:
                return False
            del self._closing[run]
            return True

    def settle(self, is_overdue: Callable[[], bool] = lambda: False) -> None:
        """Wait for what the senders of all runs have, for as long as it is arriving."""
        with self._changed:
            unsettled = list(self._awaited)  # No more, or a sender that never ends could go on.
            while unsettled := [r for r in unsettled if not self.is_settled(r, heeds_holds=False)]:
                if is_overdue():
                    return
                self._changed.wait(0.1)

    def close(self, is_overdue: Callable[[], bool] = lambda: False) -> None:
        """Like `settle`, and then take no more. Say so if anything may be missing."""
        with self._changed:
            self._takes_new_senders = False
            try:
                self.settle(is_overdue)
            finally:  # Also after Ctrl-C.
                self._is_open = False
                self._changed.wait_for(self._is_idle, 1.0)
                for sender in [each for peers in self._awaited.values() for each in peers]:
                    self._give_up(sender, "was not waited for")

    def _is_idle(self) -> bool:
        return not any(p.is_being_served for each in self._awaited.values() for p in each.values())

    def _journal(self, batch: Batch) -> Ack:
        try:
            recipient = self._find(batch.address.run)
            if isinstance(recipient, Ack):
                return recipient
            is_whole = True
            try:
                items = pickle.loads(batch.body)
            except Exception as error:
                loss = messages.Dropped("log", f"a batch cannot be read: {describe(error)}")
                items, is_whole = [pickle.dumps(loss)], False
            is_whole &= recipient.take(batch.sender, items)
        except Exception as error:
            self._warn(f"some of what was logged is lost: {describe(error)}")
            is_whole = False
        return Ack.JOURNALLED if is_whole else Ack.PARTLY_LOST

    def _give_up(self, sender: str, cause: str) -> None:
        peer = self._peers[sender]
        if peer.is_active:
            peer.is_active = False
            run = f"the trial {peer.run}" if peer.run else "the run"
            least = f" (at least {counted(peer.backlog, 'call')})" if peer.backlog else ""
            self._warn(
                f"a process that logs to {run} {cause}, so its last values may be missing{least}"
            )
        self._release(sender)

    def _release(self, sender: str) -> None:
        run = self._peers[sender].run
        self._awaited[run].pop(sender, None)
        if not self._awaited[run]:
            del self._awaited[run]
