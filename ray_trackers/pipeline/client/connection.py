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
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.client.launching import DEBUG_VARIABLE, Launch, supervisor_environment

#: By the pid that started them: the connections that have a session.
_open: defaultdict[int, list[SupervisorConnection]] = defaultdict(list)


class Member(Protocol):
    """A session. All of this is called with `SupervisorConnection.changed` held."""

    setup: messages.Configure
    #: What its logging processes should find loaded. See `sinks/preloading.py`.
    needs: frozenset[str]

    def send_touched(self) -> None: ...

    def on_message(self, message: object) -> None: ...

    def on_new_supervisor(self, notice: str) -> None: ...

    def on_no_supervisor(self, notice: str) -> None: ...


class SupervisorConnection:
    def __init__(self, launch: Launch) -> None:
        #: The one lock of the connection and its sessions.
        self.changed = threading.Condition()
        self._launch = launch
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
        connection = cls(Launch.now(member.setup.environment, kinds))
        number = connection._add(member)
        _open[os.getpid()].append(connection)
        connection._thread.start()
        return connection, number

    def send(self, number: int, message: object) -> None:
        self._is_loading &= not isinstance(message, messages.Ready)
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
            if self._has_detached:
                self._launch.channel.finish_sending(timeout=0.5)
                return
            self._launch.terminate()
        self._thread.join(timeout=2.0)

    def _suits(self, needs: frozenset[str], environment: dict[str, str]) -> bool:
        can_serve = self._is_loading or needs <= self._loaded
        return bool(self._members) and can_serve and self._launch.suits(environment)

    def _add(self, member: Member) -> int:
        self._members[number := next(self._numbers)] = member
        self._loaded |= member.needs
        self.send(number, member.setup)
        return number

    def _listen(self) -> None:
        next_batch = time.monotonic()
        while True:
            channel = self._launch.channel
            pause = 0.02 if channel.has_unsent else next_batch - time.monotonic()
            wait([channel], max(0.0, pause))  # type: ignore[list-item]
            with self.changed:
                for number, message in channel.receive():
                    for key, member in self._members.items():
                        if number in (key, messages.EVERY_SESSION):
                            member.on_message(message)
                if time.monotonic() >= next_batch:
                    next_batch = time.monotonic() + limits.BATCH_SECONDS
                    for member in self._members.values():
                        member.send_touched()
                channel.push()
                if channel.peer_gone and not self._restart():
                    if self._members:
                        _open[os.getpid()].remove(self)
                    self._members.clear()
                    self.changed.notify_all()
                    return

    def _restart(self) -> bool:
        code = self._launch.reap()
        if not self._members:
            return False
        try:
            if self._crashes.is_one_too_many(time.monotonic()):
                raise ChildProcessError(f"it crashed {limits.MAX_CRASHES} times in a row")
            self._launch = Launch(self._launch.environment)
        except OSError as error:
            for member in self._members.values():
                member.on_no_supervisor(
                    f"the supervisor is not started again: {explain(error)}. Results stay in the "
                    f"journal. Set {DEBUG_VARIABLE}=1 to see its output."
                )
            return False
        # Every session first, because the first run settles what the fork server imports.
        self._loaded, self._is_loading = set(), True
        for number, member in self._members.items():
            self._loaded |= member.needs
            self.send(number, member.setup)
        for member in self._members.values():
            member.on_new_supervisor(
                f"the supervisor died (exit code {code}), and is started again"
            )
        return True
