"""The user's end of one supervisor, which sessions that run at the same time share."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections import defaultdict
from multiprocessing.connection import wait
from typing import Protocol

from ray_trackers.common import limits
from ray_trackers.common.crashes import Crashes
from ray_trackers.common.secrets import explain
from ray_trackers.common.shortages import is_shortage
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.client.launching import DEBUG_VARIABLE, Launch, supervisor_environment
from ray_trackers.pipeline.message_socket import MessageSocket

#: By the pid that started them: the connections that have a session.
_open: defaultdict[int, list[SupervisorConnection]] = defaultdict(list)


class Member(Protocol):
    """A session. All of this is called with `SupervisorConnection.changed` held."""

    setup: messages.Configure
    #: What its logging processes should find loaded. See `sinks/preloading.py`.
    needs: frozenset[str]

    def send_touched(self) -> None: ...

    def on_message(self, message: object) -> None: ...

    def on_new_supervisor(self, notice: str | None) -> None: ...

    def on_no_supervisor(self, notice: str) -> None: ...


class SupervisorConnection:
    def __init__(self, environment: dict[str, str]) -> None:
        #: The one lock of the connection and its sessions.
        self.changed = threading.Condition()
        self._environment = environment
        #: None while the machine has no room for a supervisor.
        self._launch: Launch | None = None
        #: What the last supervisor ran out of, if that is why it ended.
        self._shortage: str | None = None
        self._members: dict[int, Member] = {}
        self._numbers = itertools.count(1)
        self._crashes = Crashes()
        self._has_detached = False
        #: The fork server loads what sessions need until the first run starts, and nothing after.
        self._loaded: set[str] = set()
        self._is_loading = True
        self._thread = threading.Thread(target=self._listen, name="ray_trackers", daemon=True)

    @classmethod
    def expect(cls, kinds: list[str]) -> None:
        """Have these kinds' SDKs loaded, as a session is likely to follow."""
        environment = supervisor_environment()
        if not any(
            connection._suits(frozenset(kinds), environment) for connection in _open[os.getpid()]
        ):
            Launch.early(kinds)

    @classmethod
    def join(cls, member: Member) -> tuple[SupervisorConnection, int]:
        """Return the connection that serves a new session, and the session's number on it."""
        for connection in list(_open[os.getpid()]):
            with connection.changed:
                if connection._suits(member.needs, member.setup.environment):
                    return connection, connection._add(member)
        kinds = [destination.kind for destination, _ in member.setup.sinks]
        connection = cls(member.setup.environment)
        try:
            connection._launch = Launch.now(member.setup.environment, kinds)
        except OSError as error:
            if not is_shortage(error):
                raise
        with connection.changed:
            number = connection._add(member)
            try:
                connection._thread.start()
            except RuntimeError:
                if connection._launch:
                    connection._launch.reap()
                raise
            _open[os.getpid()].append(connection)
        return connection, number

    def send(self, number: int, message: object) -> None:
        self._is_loading &= not isinstance(message, messages.Ready)
        if self._launch:  # Otherwise the next supervisor is told all that it needs.
            self._launch.channel.send((number, message))

    def leave(self, number: int, farewell: messages.Stop | messages.Detach) -> None:
        """End a session. The supervisor ends with the last, once it has delivered for any other."""
        with self.changed:
            if self._members.pop(number, None) is None:
                return
            self._has_detached |= isinstance(farewell, messages.Detach)
            self.send(number, farewell)
            self.changed.notify_all()  # Another thread may be waiting in its `flush`.
            if self._members:
                return
            _open[os.getpid()].remove(self)
            if self._launch is None:
                return
            if self._has_detached:
                self._launch.channel.finish_sending(timeout=0.5)
                return
            self._launch.terminate()
        self._thread.join(timeout=2.0)

    def _suits(self, needs: frozenset[str], environment: dict[str, str]) -> bool:
        can_serve = self._is_loading or needs <= self._loaded
        is_alike = (
            self._launch.suits(environment) if self._launch else environment == self._environment
        )
        return bool(self._members) and can_serve and is_alike

    def _add(self, member: Member) -> int:
        self._members[number := next(self._numbers)] = member
        self._loaded |= member.needs
        self.send(number, member.setup)
        return number

    def _listen(self) -> None:
        while True:
            if self._launch:
                self._exchange(self._launch.channel)
            if not self._launch or self._shortage:
                time.sleep(limits.FIRST_RETRY_SECONDS)
            with self.changed:
                if not self._restart():
                    if self._members:
                        _open[os.getpid()].remove(self)
                    self._members.clear()
                    self.changed.notify_all()
                    return

    def _exchange(self, channel: MessageSocket) -> None:
        """Pass messages both ways until the supervisor is gone."""
        next_batch = time.monotonic()
        while not channel.peer_gone:
            pause = 0.02 if channel.has_unsent else next_batch - time.monotonic()
            wait([channel], max(0.0, pause))  # type: ignore[list-item]
            with self.changed:
                for number, message in channel.receive():
                    if isinstance(message, messages.OutOfResources):
                        self._shortage = message.cause
                    for key, member in self._members.items():
                        if number in (key, messages.EVERY_SESSION):
                            member.on_message(message)
                if time.monotonic() >= next_batch:
                    next_batch = time.monotonic() + limits.BATCH_SECONDS
                    for member in self._members.values():
                        member.send_touched()
                channel.push()

    def _restart(self) -> bool:
        """Start another supervisor if there is room for one. Return False to give up."""
        code = self._launch.reap() if self._launch else None
        has_crashed = code is not None and not self._shortage
        if not self._members:
            return False
        self._launch = None
        try:
            if has_crashed and self._crashes.is_one_too_many(time.monotonic()):
                raise ChildProcessError(f"it crashed {limits.MAX_CRASHES} times in a row")
            self._launch = Launch(self._environment)
        except OSError as error:
            if not is_shortage(error):
                for member in self._members.values():
                    member.on_no_supervisor(
                        f"the supervisor is not started again: {explain(error)}. Results stay in "
                        f"the journal. Set {DEBUG_VARIABLE}=1 to see its output."
                    )
                return False
            self._shortage = explain(error)
        if self._shortage:
            text = f"the supervisor cannot run ({self._shortage}). Results wait in the journal."
            for member in self._members.values():
                member.on_message(messages.Warn(text))
        self._shortage = None
        if self._launch:
            # Every session first, because the first run settles what the fork server imports.
            self._loaded, self._is_loading = set(), True
            for number, member in self._members.items():
                self._loaded |= member.needs
                self.send(number, member.setup)
            notice = f"the supervisor died (exit code {code}), and is started again"
            for member in self._members.values():
                member.on_new_supervisor(notice if has_crashed else None)
        return True
