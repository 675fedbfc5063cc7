"""One process's queue for one run. It keeps each batch until the host has journalled it."""

from __future__ import annotations

import atexit
import itertools
import math
import os
import pickle
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable

from ray_trackers.channel import messages
from ray_trackers.channel.protocol import Ack, Batch, Item, Reply, RunAddress
from ray_trackers.channel.routes import HostGoneError, Route, connect, ray_relay
from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings

_BATCH_BYTES = 1 << 20
#: What Python takes for an item in the queue, beside its data.
_ITEM_BYTES = 250
#: The pause between two batches. A busy sender takes the longer one, to spare the host.
_PAUSE_SECONDS, _BUSY_PAUSE_SECONDS, _BUSY_ITEMS = 0.01, 0.05, 10
#: After this long with nothing to send, it tells the host not to wait for it.
_IDLE_SECONDS = 0.5
#: And after this long, it gives up its thread and its connection.
_RETIRE_SECONDS = 10.0
_RETRY_SECONDS = 0.1
ENDED = "this run has ended, or its host has died or cannot be reached, so nothing more is logged"
_STALLED = "this run's host does not answer. What is logged waits in memory, as far as it fits"

_warn = Warnings()
_senders: dict[RunAddress, Sender] = {}


def sender_for(address: RunAddress, parent_socket: str | None) -> Sender:
    """All handles of a run in one process share a sender, so that what they log stays in order."""
    if (sender := _senders.get(address)) is None:
        for old in [key for key, each in list(_senders.items()) if each.has_ended]:
            _senders.pop(old, None)
        sender = _senders.setdefault(address, Sender(address, parent_socket))
    return sender


class Sender:
    """Any thread may call it. No call raises, or waits for a host that makes no progress."""

    def __init__(self, address: RunAddress, parent_socket: str | None = None) -> None:
        self._address, self._parent_socket = address, parent_socket
        self._id, self._numbers = uuid.uuid4().hex, itertools.count(1)
        self._changed = threading.Condition()
        self._queue: deque[tuple[Item, int]] = deque()
        self._backlog_bytes = 0
        #: How many items were ever queued, and how many of those the host has answered for.
        self._queued = self._answered = 0
        #: The count at the last item that was the user's, and not ours.
        self._last_logged = 0
        #: The items up to this count are awaited, so they leave at once.
        self._awaited = 0
        #: With the batch that reaches this count, the host is told not to wait for more.
        self._rest_at = math.inf
        self._is_active = self._is_closing = self._holds_run = self._has_lost = False
        self._skipped = 0
        #: A pool ends its child processes without notice. Ray lets its own finish.
        self._waits_for_each = ray_relay() is None
        self._thread: threading.Thread | None = None
        self._route: Route | None = None
        #: Since when the batch under way has had no answer, and no route.
        self._sent_at = self._refused_at = math.inf
        self.has_ended = False

    def send(self, item: Item, size_bytes: int) -> bool:
        """Queue an item, and tell whether there was room. Past the bound, it waits for room."""
        with self._changed:
            if self._backlog_bytes > limits.BACKLOG_BYTES:
                self._wait(lambda: self._backlog_bytes <= limits.BACKLOG_BYTES)
            if self.has_ended:
                _warn(ENDED)
            elif self._backlog_bytes > limits.BACKLOG_BYTES:
                self._skipped += 1
            else:
                self._put(item, size_bytes)
                self._last_logged = self._queued
                if self._waits_for_each:
                    self.wait()
                elif not (self._is_active or self._holds_run):
                    # The run could end meanwhile, unless its host knows that values are coming.
                    # The first answer may have to wait for a relay to start.
                    self._await_all(limits.UNREACHABLE_SECONDS if self._answered else None)
                return True
            self._has_lost = True
            return False

    def send_message(self, message: messages.Message) -> bool:
        data = pickle.dumps(message)
        return self.send(data, len(data))

    def wait(self) -> None:
        """Wait until the host has answered for all so far."""
        with self._changed:
            self._rest()
            self._await_all(None)

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for all so far, and tell whether all since the last flush is in the journal."""
        with self._changed:
            self._rest()
            is_answered = self._await_all(timeout)
            has_lost, self._has_lost = self._has_lost, self.has_ended and self._has_lost
            return is_answered and not has_lost

    def hold_run(self, holds: bool) -> None:
        """Say whether the run should stay open for this process, and wait for the host to hear."""
        with self._changed:
            self._holds_run = holds
            if not self.has_ended:
                self._put(pickle.dumps(messages.Committed()), 0)
                self.wait()

    def _put(self, item: Item, size_bytes: int) -> None:
        self._queue.append((item, size_bytes + _ITEM_BYTES))
        self._backlog_bytes += size_bytes + _ITEM_BYTES
        self._queued += 1
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="ray_trackers", daemon=True)
            self._thread.start()
        elif len(self._queue) == 1:
            self._changed.notify_all()

    def _rest(self) -> None:
        """Have the host told, once it has all so far, not to wait for more."""
        if self._is_active or self._queue:
            self._rest_at = min(self._rest_at, self._queued)

    def _await_all(self, timeout: float | None) -> bool:
        count = self._awaited = self._queued
        self._changed.notify_all()
        return self._wait(lambda: self._answered >= count, timeout)

    def _wait(self, condition: Callable[[], bool], timeout: float | None = None) -> bool:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not condition():
            now = time.monotonic()
            is_stalled = now > min(
                self._sent_at + limits.STALL_SECONDS, self._refused_at + limits.UNREACHABLE_SECONDS
            )
            if is_stalled:
                _warn(_STALLED)
            if is_stalled or self.has_ended or now >= deadline:
                return False
            self._changed.wait(min(_RETRY_SECONDS, deadline - now))
        return True

    def _work(self) -> None:
        with guarded("nothing more of this process reaches the run", _warn):
            pause = 0.0
            while taken := self._next_batch(pause):
                batch, count, size_bytes = taken
                reply = self._deliver(pickle.dumps(batch))
                if reply.ack is Ack.ENDED:
                    break
                self._note_reply(reply, count, size_bytes)
                pause = _BUSY_PAUSE_SECONDS if count >= _BUSY_ITEMS else _PAUSE_SECONDS
            else:
                return
        self._end()

    def _next_batch(self, pause: float) -> tuple[Batch, int, int] | None:
        """Return a batch, with its number of items and their size; or None to end the thread."""
        with self._changed:
            self._changed.wait_for(self._is_urgent, pause)
            patience: float | None = _IDLE_SECONDS if self._is_active else _RETIRE_SECONDS
            if self._holds_run and not self._is_active:
                patience = None  # The end of its connection would release the run.
            self._changed.wait_for(lambda: self._queue or self._is_urgent(), patience)
            if not self._queue and not self._is_active:
                self._thread = None
                self._disconnect()
                return None
            return self._take()

    def _is_urgent(self) -> bool:
        is_awaited = self._awaited > self._answered or self._backlog_bytes >= _BATCH_BYTES
        return is_awaited or (self._is_active and self._rest_at <= self._answered)

    def _take(self) -> tuple[Batch, int, int]:
        items, size_bytes = [], 0
        while self._queue and size_bytes < _BATCH_BYTES:
            item, item_bytes = self._queue.popleft()
            items.append(item)
            size_bytes += item_bytes
        rests = not items or self._answered + len(items) >= self._rest_at
        self._rest_at = math.inf if rests else self._rest_at
        # A run that is closing does not wait for what was logged after it said so.
        self._is_active = not rests or bool(self._queue and not self._is_closing)
        self._sent_at = time.monotonic()
        batch = Batch(
            self._address,
            self._id,
            next(self._numbers),
            pickle.dumps(items),
            len(self._queue),
            self._is_active,
            self._holds_run,
        )
        return batch, len(items), size_bytes

    def _deliver(self, request: bytes) -> Reply:
        """Send a batch until it is answered. The host passes over one that it has had."""
        while True:
            try:
                self._route = self._route or connect(self._address.server, self._parent_socket)
                self._refused_at = math.inf  # A relay that is still starting is slow, not gone.
                reply: Reply = pickle.loads(self._route.call(request))
            except HostGoneError:
                return Reply(Ack.ENDED)
            except ConnectionError:
                self._disconnect()
                self._refused_at = min(self._refused_at, time.monotonic())
            else:
                if reply.ack is not Ack.NOT_NOW:
                    return reply
            time.sleep(_RETRY_SECONDS)

    def _note_reply(self, reply: Reply, count: int, size_bytes: int) -> None:
        with self._changed:
            self._answered += count
            self._backlog_bytes -= size_bytes
            self._sent_at = math.inf
            self._has_lost |= reply.ack is Ack.PARTLY_LOST
            self._is_closing = reply.is_closing and not self._holds_run
            if self._is_closing:
                self._rest()
            if skipped := self._skipped:
                self._skipped = 0
                loss = messages.Dropped("log", "the run's host did not answer for long", skipped)
                self._put(pickle.dumps(loss), 0)
            self._changed.notify_all()

    def _end(self) -> None:
        with self._changed:
            is_cut_short = self._answered < self._last_logged or self._skipped > 0
            self.has_ended, self._has_lost = True, self._has_lost or is_cut_short
            self._queue.clear()
            self._backlog_bytes = 0
            self._disconnect()
            if is_cut_short:
                _warn(ENDED)
            self._changed.notify_all()

    def _disconnect(self) -> None:
        route, self._route = self._route, None
        if route:
            route.close()


@atexit.register
def _flush_all() -> None:
    for sender in list(_senders.values()):
        sender.flush()


os.register_at_fork(after_in_child=_senders.clear)
