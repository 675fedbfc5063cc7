"""What some sinks' `warm_up` loads, so that a fork server which has all of it can be shared."""

from __future__ import annotations

from collections.abc import Sequence

from ray_trackers.sinks.mlflow.preload import SQL_SCHEMES
from ray_trackers.sinks.mlflow.sink import MLflowSink
from ray_trackers.sinks.shared.contract import Sink


def needs_of(sinks: Sequence[Sink]) -> frozenset[str]:
    """Return the sinks' kinds, and the databases that MLflow's own store is loaded for."""
    uris = (sink.address.public for sink in sinks if isinstance(sink, MLflowSink) and sink.address)
    return frozenset([*(s.kind for s in sinks), *(u for u in uris if u.startswith(SQL_SCHEMES))])
