"""Lets the processes that a distributed strategy starts log through their parent's tracker."""

from __future__ import annotations

import contextlib
import os
import threading
import uuid
import weakref
from collections.abc import Callable
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from ray_trackers.common.secrets import explain
from ray_trackers.events.flattening import Flat, render
from ray_trackers.events.records import Scalar, Status

#: A socket, and the name of a run behind it.
Address = tuple[str, str]


class Relay:
    """Takes calls for this process's runs on a socket, in a directory that is the user's alone."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._listener: Listener | None = None
        self._backends: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def offer(self, backend: object) -> Address:
        if self._listener is None:
            self._listener = Listener(family="AF_UNIX", backlog=64)
            _in_background(self._accept, self._listener)
        known = (name for name, each in self._backends.items() if each is backend)
        name = next(known, None) or uuid.uuid4().hex
        self._backends[name] = backend
        return str(self._listener.address), name

    def _leave_to_parent(self) -> None:
        if self._listener is not None:
            self._listener.close()
            self._listener = None

    def _accept(self, listener: Listener) -> None:
        with contextlib.suppress(OSError):
            while True:
                _in_background(self._answer, listener.accept())

    def _answer(self, connection: Connection) -> None:
        with connection, contextlib.suppress(EOFError, OSError, KeyError):
            while True:
                name, method, arguments = connection.recv()
                call = getattr(self._backends[name], method)
                try:
                    outcome = call(*arguments)
                except Exception as error:
                    outcome = None
                    self._warn(f"cannot log for a child process: {explain(error)}")
                connection.send(outcome)


def _in_background(task: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=task, args=arguments, name="ray_trackers", daemon=True).start()


class Relayed:
    """A child's backend. Each call waits for the parent, so the child may exit right after it."""

    def __init__(self, address: Address, warn: Callable[[str], None]) -> None:
        (self._socket, self._name), self._warn = address, warn
        self._connection: Connection | None = None
        self._lock = threading.Lock()

    def result(self, flat: Flat, step: float | None, scope: str) -> None:
        render(flat, self.drop)
        self._call("result", flat, step, scope)

    def artifact(self, path: Path, name: str, type: str, aliases: list[str]) -> None:
        self._call("artifact", path, name, type, aliases)

    def tags(self, values: dict[str, Scalar]) -> None:
        self._call("tags", values)

    def config(self, config: dict[str, Any]) -> None:
        self._call("config", config)

    def hide(self, texts: set[str]) -> None:
        self._call("hide", texts)

    def drop(self, key: str, cause: str) -> None:
        self._call("drop", key, cause)

    def flush(self, timeout: float | None) -> bool:
        return bool(self._call("flush", timeout))

    def expect(self, status: Status, traceback: str | None = None) -> None:
        self._call("expect", status, traceback)

    def close(self, status: Status | None, traceback: str | None = None) -> None:
        if status:  # The run is the parent's to end.
            self.expect(status, traceback)

    def _call(self, method: str, *arguments: object) -> object:
        with self._lock:
            # Put back only after the reply: Ctrl-C in between would leave the two out of step.
            connection, self._connection = self._connection, None
            try:
                connection = connection or Client(self._socket)
                connection.send((self._name, method, arguments))
                outcome = connection.recv()
            except (EOFError, OSError):
                self._warn(
                    "the Tracker that this logger was given is gone, or is on another machine, "
                    "so nothing is logged. Create the Tracker where rank 0 runs."
                )
                return None
            self._connection = connection
            return outcome
