"""Passes each batch that reaches this process to its host's inbox. It starts when first needed.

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
from multiprocessing.connection import Connection, Listener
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
        self._id, self._pid = uuid.uuid4().hex, os.getpid()
        self._lock = threading.RLock()
        self._listener: Listener | None = None
        self._inboxes: dict[str, Inbox] = {}
        self._serves_nodes = False

    def publish(self, inbox: Inbox) -> RunAddress:
        """Serve an inbox until it is withdrawn."""
        relay = ray_relay()
        with self._lock:
            server = ServerAddress(self._id, self.socket(), relay and relay.node_id())
            self._inboxes[inbox.id] = inbox
            if not self._serves_nodes:
                self._serves_nodes = True
                _start(self._serve_nodes)
        return RunAddress(server, inbox.id)

    def withdraw(self, inbox: Inbox) -> None:
        self._inboxes.pop(inbox.id, None)

    def socket(self) -> str:
        """Listen, and return the socket's path."""
        with self._lock:
            if self._listener is None:
                directory = socket_directory()
                self._listener = Listener(os.path.join(directory, "runs"), "AF_UNIX", backlog=1024)
                atexit.register(self._remove, directory)
                os.register_at_fork(after_in_child=self._listener.close)
                _start(self._accept, self._listener)
            return str(self._listener.address)

    def _remove(self, directory: str) -> None:
        if os.getpid() == self._pid and self._listener:
            self._listener.close()
            shutil.rmtree(directory, ignore_errors=True)

    def _accept(self, listener: Listener) -> None:
        while True:
            try:
                _start(self._serve_connection, unshared(listener.accept()))
            except (OSError, RuntimeError):  # Out of descriptors or threads, which may pass.
                time.sleep(_LOOK_SECONDS)

    def _serve_connection(self, connection: Connection) -> None:
        """A connection carries one sender's batches."""
        batch: Batch | None = None
        onward: Route | None = None
        with connection, guarded("a process that logs was turned away", _warn):
            with contextlib.suppress(EOFError, OSError):
                while True:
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
