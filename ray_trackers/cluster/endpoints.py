"""How a trial or a Train worker finds the callbacks that host its run."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Sequence
from dataclasses import dataclass

import ray

from ray_trackers.channel.protocol import Target
from ray_trackers.cluster.kv_store import KeyValueStore
from ray_trackers.runs.cluster_config import Place

_ENDPOINTS = KeyValueStore("endpoints")


@dataclass
class Endpoint:
    """One callback."""

    #: The name of a Tune experiment, or the key of a Train run.
    place: str
    target: Target
    #: The kinds of its sinks.
    kinds: list[str]
    #: Where a cluster-wide callback logs all that it is sent.
    destinations: Sequence[Place] = ()

    def publish(self) -> None:
        _ENDPOINTS.put(self.target.address.inbox, pickle.dumps(self))

    def withdraw(self) -> None:
        if ray.is_initialized():  # Any call after `ray.shutdown()` would start a new cluster.
            with contextlib.suppress(Exception):
                _ENDPOINTS.remove(self.target.address.inbox)


def find_endpoints(place: str) -> list[Endpoint]:
    """Return the endpoints of a place, given its name or a path that holds it."""
    endpoints: list[Endpoint] = [pickle.loads(value) for value in _ENDPOINTS.values()]
    return [each for each in endpoints if f"/{each.place}/" in f"/{place}/"]
