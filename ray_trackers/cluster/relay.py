"""The actor through which senders on other nodes reach a host.

It only holds a request until the host has answered it, so its death loses nothing: the sender
asks again, and the host starts another. It is started when a sender first asks for it.
"""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_trackers.channel.protocol import ServerAddress
from ray_trackers.channel.routes import HostGoneError
from ray_trackers.cluster.connection import DisconnectedError, connected, current_connection
from ray_trackers.cluster.kv_store import KeyValueStore
from ray_trackers.common import limits

_NAMESPACE = "ray_trackers"
#: By a server's id: `_WANTED`, `_ENDED`, or its actor's name.
_RELAYS = KeyValueStore("relays", per_job=False)
_WANTED, _ENDED = b"wanted", b"ended"
_POLL_SECONDS = 1.0


def node_id() -> str | None:
    connection = current_connection()
    return connection[0] if connection else None


class RelayRoute:
    """A sender's way to a server."""

    def __init__(self, server: ServerAddress) -> None:
        self._connection = current_connection()
        with _as_route_errors(), connected():
            name = _RELAYS.get(server.id)
            if name is None:
                _RELAYS.put(server.id, _WANTED, overwrite=False)
            elif name not in (_WANTED, _ENDED):
                self._actor = ray.get_actor(name.decode(), _NAMESPACE)
                return
        raise HostGoneError if name == _ENDED else ConnectionError("there is no relay yet")

    def call(self, request: bytes) -> bytes:
        with _as_route_errors():
            with connected():
                reply: Future[bytes] = self._actor.send.remote(request).future()
            deadline = time.monotonic() + limits.STALL_SECONDS
            while not wait([reply], _POLL_SECONDS).done:
                if time.monotonic() > deadline or current_connection() != self._connection:
                    raise ConnectionError("the relay does not answer")
            return reply.result()

    def close(self) -> None:
        pass


@contextlib.contextmanager
def _as_route_errors() -> Iterator[None]:
    try:
        yield
    except DisconnectedError:
        raise HostGoneError from None
    except (ValueError, ray.exceptions.RayError) as error:  # The actor has died.
        raise ConnectionError(type(error).__name__) from error


class RelayHost:
    """A server's side. `answer` turns a request into its reply."""

    def __init__(self, server_id: str, answer: Callable[[bytes], bytes]) -> None:
        self._key, self._answer = server_id, answer
        self._connection: tuple[str, str] | None = None
        self._actor: Any = None
        self._requests: Future[list[tuple[int, bytes]]] = Future()

    def serve(self) -> bool:
        """Answer the requests of the next second, and tell whether there is an actor."""
        try:
            with connected():
                if not self._find_actor():
                    return False
            if wait([self._requests], _POLL_SECONDS).done:
                replies = [(key, self._answer(request)) for key, request in self._requests.result()]
                with connected():
                    if self._connection == current_connection():
                        self._requests = self._actor.exchange.remote(replies).future()
        except (DisconnectedError, ray.exceptions.RayError):
            self._kill()
        return self._actor is not None

    def close(self) -> None:
        with contextlib.suppress(Exception), connected():  # The cluster may be going down.
            _RELAYS.put(self._key, _ENDED)
        self._kill()

    def _find_actor(self) -> bool:
        if self._connection != (now := current_connection()):
            self._connection, self._actor = now, None
            _RELAYS.remove(self._key)  # An earlier run of this process may have left `_ENDED`.
        if self._actor is None and _RELAYS.get(self._key) is not None:
            self._actor = _start_actor(name := f"relay-{uuid.uuid4().hex}")
            _RELAYS.put(self._key, name.encode())
            self._requests = self._actor.exchange.remote([]).future()
        return self._actor is not None

    def _kill(self) -> None:
        actor, self._actor = self._actor, None
        with contextlib.suppress(Exception), connected():
            if actor is not None and self._connection == current_connection():
                ray.kill(actor)


def _start_actor(name: str) -> Any:
    import asyncio
    import itertools

    poll_seconds = _POLL_SECONDS

    # Defined here so that it is pickled by value, and its process imports nothing of ours.
    class RayTrackersRelay:
        def __init__(self) -> None:
            self._keys, self._arrived = itertools.count(), asyncio.Event()
            self._requests: list[tuple[int, bytes]] = []
            self._replies: dict[int, asyncio.Future[bytes]] = {}

        async def send(self, request: bytes) -> bytes:
            reply = self._replies[key := next(self._keys)] = asyncio.Future()
            self._requests.append((key, request))
            self._arrived.set()
            return await reply

        async def exchange(self, replies: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
            for key, reply in replies:
                self._replies.pop(key).set_result(reply)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), poll_seconds)
            self._arrived.clear()
            requests, self._requests = self._requests, []
            return requests

    # Its own strategy also keeps it out of a placement group that the host may be in.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    options = {"num_cpus": 0, "max_concurrency": 100_000, "scheduling_strategy": here}
    return ray.remote(RayTrackersRelay).options(name=name, namespace=_NAMESPACE, **options).remote()
