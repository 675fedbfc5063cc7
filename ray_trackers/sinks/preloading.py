"""What sinks load ahead of time, in the user's process and in a fork server."""

from __future__ import annotations

from collections.abc import Sequence

from ray_trackers.sinks.mlflow.address import SQL_SCHEMES
from ray_trackers.sinks.mlflow.sink import MLflowSink
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.sinks.wandb.sink import WandbSink


def start_lookups(sinks: Sequence[Sink]) -> None:
    """Start what `prepare` would have to wait for, so that it overlaps Ray's own start."""
    for sink in sinks:
        if isinstance(sink, WandbSink):
            sink.config_lookup().start()


def needs_of(sinks: Sequence[Sink]) -> frozenset[str]:
    """Return the sinks' kinds, and "sql" if MLflow's own store is needed."""
    uris = (sink.address.public for sink in sinks if isinstance(sink, MLflowSink) and sink.address)
    return frozenset(
        [*(s.kind for s in sinks), *("sql" for u in uris if u.startswith(SQL_SCHEMES))]
    )
