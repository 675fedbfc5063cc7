"""How a sender's request reaches a server: over its Unix socket, or else through Ray."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import weakref
from multiprocessing.connection import Client, Connection
from typing import Any, Protocol

from ray_trackers.channel.protocol import ServerAddress

_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
#: This process was forked from one that is connected to Ray.
_is_forked = False


class HostGoneError(Exception):
    """The host has died, or has ended all its runs. A `ConnectionError`, in contrast, may pass."""


class Route(Protocol):
    def call(self, request: bytes) -> bytes:
        """Return the server's reply. Raise `ConnectionError` or `HostGoneError`."""

    def close(self) -> None: ...


class SocketRoute:
    def __init__(self, path: str) -> None:
        self._connection = unshared(Client(path, "AF_UNIX"))

    def call(self, request: bytes) -> bytes:
        try:
            self._connection.send_bytes(request)
            return self._connection.recv_bytes()
        except (EOFError, OSError) as error:
            raise ConnectionError("the connection broke") from error

    def close(self) -> None:
        self._connection.close()


def connect(server: ServerAddress, parent_socket: str | None = None) -> Route:
    """A process without Ray goes by way of `parent_socket`, if its parent has left it one."""
    relay = ray_relay()
    if relay and server.node not in (None, relay.node_id()):
        return relay.RelayRoute(server)  # type: ignore[no-any-return]
    if parent_socket and not relay:
        with contextlib.suppress(OSError):
            return SocketRoute(parent_socket)
    try:
        return SocketRoute(server.socket)
    except ConnectionRefusedError:
        raise HostGoneError from None
    except (FileNotFoundError, PermissionError):  # Another machine, container or user.
        if relay is None:
            raise HostGoneError from None
        return relay.RelayRoute(server)  # type: ignore[no-any-return]
    except OSError as error:  # Such as too many open files.
        raise ConnectionError(error.strerror) from error


def ray_relay() -> Any:
    """Return `cluster/relay.py` if this process is connected to Ray. It never imports Ray."""
    if _is_forked or not _has_ray():  # In a fork, a call to Ray would hang.
        return None
    return importlib.import_module("ray_trackers.cluster.relay")


def unshared(connection: Connection) -> Connection:
    """Have a forked child close it, or the other side would not notice this process's death."""
    _connections.add(connection)
    return connection


def _has_ray() -> bool:
    is_initialized = getattr(sys.modules.get("ray"), "is_initialized", None)  # It may be loading.
    return is_initialized is not None and bool(is_initialized())


def _after_fork() -> None:
    global _is_forked
    _is_forked = _has_ray()
    for connection in list(_connections):
        with contextlib.suppress(OSError):
            connection.close()


os.register_at_fork(after_in_child=_after_fork)
