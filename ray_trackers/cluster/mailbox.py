"""The actor through which trials reach a sweep's callbacks. It runs on the driver's node."""

from __future__ import annotations

import contextlib
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_trackers.cluster.endpoints import Endpoint
from ray_trackers.common import limits

#: A driver that was killed leaves its sign behind. Once one has answered, others get this long.
_OTHERS_SECONDS = 1.0


def start_mailbox(name: str) -> Any:
    # Defined here so that it is pickled by value, and its process imports nothing of ours.
    class Mailbox:
        def __init__(self) -> None:
            self._messages: list[tuple[str, bytes | None]] = []
            self._size_bytes = 0

        def greet(self, trial_id: str) -> None:
            self._messages.append((trial_id, None))

        def post(self, trial_id: str, message: bytes | None) -> int:
            """Leave a message, and learn how many bytes the driver has yet to take."""
            if message:
                self._messages.append((trial_id, message))
                self._size_bytes += len(message)
            return self._size_bytes

        def take(self) -> list[tuple[str, bytes | None]]:
            messages, self._messages, self._size_bytes = self._messages, [], 0
            return messages

    # Its own strategy also keeps it out of a placement group that the driver may be in.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    options = {"name": name, "num_cpus": 0, "max_restarts": -1, "scheduling_strategy": here}
    return ray.remote(Mailbox).options(**options).remote()


def reach_mailboxes(signs: list[Endpoint]) -> list[Any]:
    """Return the mailboxes behind some signs. The first trial to ask has a driver start its own."""
    for sign in signs:
        sign.ask_for_mailbox()
    found: dict[str, Any] = {}
    deadline = time.monotonic() + limits.STALL_SECONDS
    while True:
        for name in {sign.mailbox for sign in signs} - found.keys():
            with contextlib.suppress(ValueError):
                found[name] = ray.get_actor(name)
                deadline = time.monotonic() + _OTHERS_SECONDS
        if len(found) == len(signs) or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    if not found:
        raise TimeoutError("the driver does not answer")
    return list(found.values())
