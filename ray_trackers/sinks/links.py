"""Where a person finds a run that a journal names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ray_trackers.events.records import RunInfo
from ray_trackers.journal.destination import Destination
from ray_trackers.sinks.destinations import sink_for
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.sinks.shared.file_sink import FileSink
from ray_trackers.sinks.shared.links import Links


def links_to(
    destination: Destination, info: RunInfo, state: Mapping[str, Any], place: str
) -> Links | None:
    """Ask `Sink.links`. Return None unless the destination has runs of its own to point at."""
    try:
        sink = sink_for(destination)
    except (ValueError, TypeError, ImportError):  # Its class is not installed here.
        return None
    if isinstance(sink, FileSink) or type(sink).links is Sink.links:
        return None
    return sink.links(info, state, place)
