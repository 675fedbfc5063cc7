"""Passes each batch that reaches this process to its host's inbox. It runs only while needed.

It listens on a Unix socket, in a directory that is the user's alone. In a process that is
connected to Ray it also serves other nodes, through `cluster/relay.py`; and it passes on the
batches of child processes, which have no Ray of their own.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import shutil
import threading
import time
import uuid
from collections.abc import Callable
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from ray_trackers.channel.inbox import Inbox
from ray_trackers.channel.protocol import Ack, Batch, Reply, RunAddress, ServerAddress
from ray_trackers.channel.routes import HostGoneError, Route, connect, ray_relay, unshared
from ray_trackers.common.errors import describe, guarded
from ray_trackers.common.files import socket_directory
from ray_trackers.common.notices import Warnings

_LOOK_SECONDS = 0.25

_warn = Warnings()
#: By pid, since a forked child has none of its parent's threads.
_servers: dict[int, ChannelServer] = {}


def this_server() -> ChannelServer:
    return _servers.get(os.getpid()) or _servers.setdefault(os.getpid(), ChannelServer())


class ChannelServer:
    def __init__(self) -> None:
        self._id = uuid.uuid4().hex
        self._lock = threading.RLock()
        self._listener: Listener | None = None
        self._inboxes: dict[str, Inbox] = {}
        self._serves_nodes = self._serves_children = False

    def publish(self, inbox: Inbox) -> RunAddress:
        """Serve an inbox until it is withdrawn."""
        relay = ray_relay()
        with self._lock:
            server = ServerAddress(self._id, self._listen(), relay and relay.node_id())
            self._inboxes[inbox.id] = inbox
            if not self._serves_nodes:
                self._serves_nodes = True
                _start(self._serve_nodes)
        return RunAddress(server, inbox.id)

    def withdraw(self, inbox: Inbox) -> None:
        self._inboxes.pop(inbox.id, None)

    def socket_for_children(self) -> str:
        """Return the socket's path, and listen for as long as this process lives."""
        with self._lock:
            self._serves_children = True
            return self._listen()

    def _listen(self) -> str:
        if self._listener is None:
            path = os.path.join(socket_directory(), "runs")
            self._listener = Listener(path, "AF_UNIX", backlog=1024)
            _start(self._accept, self._listener)
        return str(self._listener.address)

    def stop_listening(self) -> None:
        with self._lock:
            listener, self._listener = self._listener, None
        if listener is not None:
            path = str(listener.address)
            with contextlib.suppress(OSError):
                Client(path, "AF_UNIX").close()  # This wakes the thread that accepts.
            listener.close()
            shutil.rmtree(os.path.dirname(path), ignore_errors=True)

    def _accept(self, listener: Listener) -> None:
        while self._listener is listener:
            try:
                _start(self._serve_connection, unshared(listener.accept()), listener)
            except (OSError, RuntimeError):  # Out of descriptors or threads, which may pass.
                time.sleep(_LOOK_SECONDS)

    def _serve_connection(self, connection: Connection, listener: Listener) -> None:
        """A connection carries one sender's batches."""
        batch: Batch | None = None
        onward: Route | None = None
        with connection, guarded("a process that logs was turned away", _warn):
            with contextlib.suppress(EOFError, OSError):
                while self._listener is listener:
                    if not connection.poll(_LOOK_SECONDS):
                        continue
                    batch = pickle.loads(request := connection.recv_bytes())
                    assert batch is not None
                    if batch.address.server.id == self._id:
                        connection.send_bytes(self._answer(batch, has_connection=True))
                        continue
                    try:
                        onward = onward or connect(batch.address.server)
                        connection.send_bytes(onward.call(request))
                    except HostGoneError:
                        connection.send(Reply(Ack.ENDED))
            if batch and (inbox := self._inboxes.get(batch.address.inbox)):
                inbox.disconnected(batch.sender)
        if onward:
            onward.close()

    def _answer(self, batch: Batch, *, has_connection: bool = False) -> bytes:
        inbox = self._inboxes.get(batch.address.inbox)
        reply = inbox.receive(batch, has_connection=has_connection) if inbox else Reply(Ack.ENDED)
        return pickle.dumps(reply)

    def _answer_relayed(self, request: bytes) -> bytes:
        try:
            return self._answer(pickle.loads(request))
        except Exception as error:  # Such as from a node with another release of this package.
            _warn(f"a process that logs was turned away: {describe(error)}")
            return pickle.dumps(Reply(Ack.ENDED))

    def _serve_nodes(self) -> None:
        """Ray may be started, shut down and started again while a run is open."""
        relay_host: Any = None
        while True:
            with self._lock:
                if not self._inboxes:
                    if relay_host and ray_relay():
                        relay_host.close()
                    if not self._serves_children:
                        self.stop_listening()
                    self._serves_nodes = False
                    return
            is_busy = False
            if relay := ray_relay():
                with guarded("other nodes cannot reach the run just now", _warn):
                    relay_host = relay_host or relay.RelayHost(self._id, self._answer_relayed)
                    is_busy = relay_host.serve()
            if not is_busy:
                time.sleep(_LOOK_SECONDS)


def _start(task: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=task, args=arguments, name="ray_trackers", daemon=True).start()


def _after_fork() -> None:
    """With a copy of its socket open, a parent that has died would seem to be alive."""
    for server in _servers.values():
        if server._listener:
            server._listener.close()  # Only the process that made the socket's file removes it.
    _servers.clear()


def _at_exit() -> None:
    for server in list(_servers.values()):
        server.stop_listening()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)
