"""The actor through which trials reach a callback. It runs on the driver's node."""

from __future__ import annotations

import uuid
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_PREFIX = "ray_trackers/"


def start_mailbox(experiment: str, excludes: list[str]) -> Any:
    # Defined here so that it is pickled by value, and its process imports nothing of ours.
    class Mailbox:
        def __init__(self) -> None:
            self._letters: list[tuple[str, bytes | None]] = []
            self._size_bytes = 0

        def greet(self, trial_id: str) -> list[str]:
            """Announce a trial, and learn what it need not send."""
            self._letters.append((trial_id, None))
            return excludes

        def post(self, trial_id: str, letter: bytes | None) -> int:
            """Leave a letter, and learn how many bytes the driver has yet to take."""
            if letter:
                self._letters.append((trial_id, letter))
                self._size_bytes += len(letter)
            return self._size_bytes

        def take(self) -> list[tuple[str, bytes | None]]:
            letters, self._letters, self._size_bytes = self._letters, [], 0
            return letters

    # Its own strategy also keeps it out of a placement group that the driver may be in.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    name = f"{_PREFIX}{experiment}/{uuid.uuid4().hex}"
    options = {"name": name, "num_cpus": 0, "max_restarts": -1, "scheduling_strategy": here}
    return ray.remote(Mailbox).options(**options).remote()


def find_mailboxes(place: str) -> list[Any]:
    """Return each callback's mailbox, given the experiment's name or a path that holds it."""
    mailboxes = []
    for name in ray.util.list_named_actors():
        experiment = name.removeprefix(_PREFIX).rpartition("/")[0]
        if name.startswith(_PREFIX) and f"/{experiment}/" in f"/{place}/":
            try:
                mailboxes.append(ray.get_actor(name))
            except ValueError:
                continue  # Its sweep has just ended.
    return mailboxes
