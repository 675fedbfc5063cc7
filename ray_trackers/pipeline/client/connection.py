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
from ray_trackers.pipeline.client.launching import (
    DEBUG_VARIABLE,
    SupervisorProcess,
    supervisor_environment,
)
from ray_trackers.pipeline.message_socket import MessageSocket

#: By the pid that started them: the connections that have a session.
_open: defaultdict[int, list[SupervisorConnection]] = defaultdict(list)

#: How often the sessions look for journals that have grown.
_LOOK_SECONDS = 0.25


class SessionListener(Protocol):
    """A session, as its connection calls it: with `SupervisorConnection.changed` held."""

    setup: messages.Configure
    #: What its logging processes should find loaded. See `sinks/preloading.py`.
    needs: frozenset[str]

    def send_due(self) -> None: ...

    def on_message(self, message: object) -> None: ...

    def on_new_supervisor(self, notice: str | None) -> None: ...

    def on_no_supervisor(self, notice: str) -> None: ...


class SupervisorConnection:
    def __init__(self, environment: dict[str, str]) -> None:
        #: The one lock of the connection and its sessions.
        self.changed = threading.Condition()
        self._environment = environment
        #: None while the machine has no room for a supervisor.
        self._supervisor: SupervisorProcess | None = None
        #: What the last supervisor ran out of, if that is why it ended.
        self._shortage: str | None = None
        self._sessions: dict[int, SessionListener] = {}
        self._numbers = itertools.count(1)
        self._crashes = Crashes()
        self._has_detached = False
        #: The fork server loads what sessions need until the first run starts, and nothing after.
        self._loaded: set[str] = set()
        self._is_loading = True
        self._thread = threading.Thread(target=self._listen, name="ray_trackers", daemon=True)

    @classmethod
    def expect(cls, kinds: list[str]) -> None:
        """Start loading the SDKs of these kinds of sink, as a session is likely to follow."""
        environment = supervisor_environment()
        if not any(
            connection._can_serve(frozenset(kinds), environment)
            for connection in _open[os.getpid()]
        ):
            SupervisorProcess.start_early(kinds)

    @classmethod
    def join(cls, session: SessionListener) -> tuple[SupervisorConnection, int]:
        """Return the connection that serves a new session, and the session's number on it."""
        for connection in list(_open[os.getpid()]):
            with connection.changed:
                if connection._can_serve(session.needs, session.setup.environment):
                    return connection, connection._add(session)
        kinds = [destination.kind for destination, _ in session.setup.sinks]
        connection = cls(session.setup.environment)
        try:
            connection._supervisor = SupervisorProcess.start(session.setup.environment, kinds)
        except OSError as error:
            if not is_shortage(error):
                raise
        with connection.changed:
            number = connection._add(session)
            try:
                connection._thread.start()
            except RuntimeError:
                if connection._supervisor:
                    connection._supervisor.reap()
                raise
            _open[os.getpid()].append(connection)
        return connection, number

    def send(self, number: int, message: object) -> None:
        self._is_loading &= not isinstance(message, messages.Ready)
        if self._supervisor:  # Otherwise the next supervisor is told all that it needs.
            self._supervisor.channel.send((number, message))

    def leave(self, number: int, last_message: messages.Stop | messages.Detach) -> None:
        """End a session. The supervisor ends with the last, once it has delivered for any other."""
        with self.changed:
            if self._sessions.pop(number, None) is None:
                return
            self._has_detached |= isinstance(last_message, messages.Detach)
            self.send(number, last_message)
            self.changed.notify_all()  # Another thread may be waiting in its `flush`.
            if self._sessions:
                return
            _open[os.getpid()].remove(self)
            if self._supervisor is None:
                return
            if self._has_detached:
                self._supervisor.channel.finish_sending(timeout=0.5)
                return
            self._supervisor.terminate()
        self._thread.join(timeout=2.0)

    def _can_serve(self, needs: frozenset[str], environment: dict[str, str]) -> bool:
        can_serve = self._is_loading or needs <= self._loaded
        is_alike = (
            self._supervisor.is_compatible(environment)
            if self._supervisor
            else environment == self._environment
        )
        return bool(self._sessions) and can_serve and is_alike

    def _add(self, session: SessionListener) -> int:
        self._sessions[number := next(self._numbers)] = session
        self._loaded |= session.needs
        self.send(number, session.setup)
        return number

    def _listen(self) -> None:
        while True:
            if self._supervisor:
                self._exchange(self._supervisor.channel)
            if not self._supervisor or self._shortage:
                time.sleep(limits.FIRST_RETRY_SECONDS)
            with self.changed:
                if not self._restart():
                    if self._sessions:
                        _open[os.getpid()].remove(self)
                    self._sessions.clear()
                    self.changed.notify_all()
                    return

    def _exchange(self, channel: MessageSocket) -> None:
        """Pass messages both ways until the supervisor is gone."""
        next_look = time.monotonic()
        while not channel.peer_gone:
            pause = 0.02 if channel.has_unsent else next_look - time.monotonic()
            wait([channel], max(0.0, pause))  # type: ignore[list-item]
            with self.changed:
                for number, message in channel.receive():
                    if isinstance(message, messages.OutOfResources):
                        self._shortage = message.cause
                    for key, session in self._sessions.items():
                        if number in (key, messages.EVERY_SESSION):
                            session.on_message(message)
                if time.monotonic() >= next_look:
                    next_look = time.monotonic() + _LOOK_SECONDS
                    for session in self._sessions.values():
                        session.send_due()
                channel.push()

    def _restart(self) -> bool:
        """Start another supervisor if there is room for one. Return False to give up."""
        code = self._supervisor.reap() if self._supervisor else None
        has_crashed = code is not None and not self._shortage
        if not self._sessions:
            return False
        self._supervisor = None
        try:
            if has_crashed and self._crashes.is_one_too_many(time.monotonic()):
                raise ChildProcessError(f"it crashed {limits.MAX_CRASHES} times in a row")
            self._supervisor = SupervisorProcess(self._environment)
        except OSError as error:
            if not is_shortage(error):
                for session in self._sessions.values():
                    session.on_no_supervisor(
                        f"the supervisor is not started again: {explain(error)}. Results stay in "
                        f"the journal. Set {DEBUG_VARIABLE}=1 to see its output."
                    )
                return False
            self._shortage = explain(error)
        if self._shortage:
            text = f"the supervisor cannot run ({self._shortage}). Results wait in the journal."
            for session in self._sessions.values():
                session.on_message(messages.Warn(text))
        self._shortage = None
        if self._supervisor:
            # Every session first, because the first run settles what the fork server imports.
            self._loaded, self._is_loading = set(), True
            for number, session in self._sessions.items():
                self._loaded |= session.needs
                self.send(number, session.setup)
            notice = f"the supervisor died (exit code {code}), and is started again"
            for session in self._sessions.values():
                session.on_new_supervisor(notice if has_crashed else None)
        return True
