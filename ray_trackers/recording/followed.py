"""Journalling events from TensorBoard's files, each of them once."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ray_trackers.events.cleaning import Drop
from ray_trackers.events.flattening import Flat, flatten_result
from ray_trackers.events.selection import Selection
from ray_trackers.recording.recorder import Recorder

if TYPE_CHECKING:
    from ray_trackers.event_files.reading import Event


class FlatEvent(NamedTuple):
    file_id: str
    #: The offset after it in that file.
    end: int
    step: int
    time: float
    flat: Flat


@dataclass
class _Row:
    step: int
    time: float
    flat: Flat = field(default_factory=Flat)
    offsets: dict[str, int] = field(default_factory=dict)

    def takes(self, event: FlatEvent) -> bool:
        keys = [*event.flat.values, *event.flat.media]
        has_one = any(key in self.flat.values or key in self.flat.media for key in keys)
        return event.step == self.step and not has_one


def flatten_events(
    events: Iterable[Event], selection: Selection, drop: Drop, prefix: str = ""
) -> Iterator[FlatEvent]:
    """Clean each event's values, and leave out those that then have none."""
    for event in events:
        flat = flatten_result(event.values, selection, drop, prefix)
        if flat.values or flat.media:
            yield FlatEvent(event.file_id, event.end, event.step, event.time, flat)


def record_events(recorder: Recorder, events: Iterable[FlatEvent], axis: str, scope: str) -> None:
    """Journal those that are new. Each result says how far the files are read with it."""
    known = recorder.history.event_offsets
    for row in _rows(each for each in events if each.end > known.get(each.file_id, 0)):
        at = min(row.time, time.time())  # Another node's clock may be ahead.
        recorder.result(row.flat, row.step, axis, scope, at=at, event_offsets=row.offsets)


def _rows(events: Iterable[FlatEvent]) -> Iterator[_Row]:
    """Writers give each value an event of its own. Neighbours at one step make one row."""
    row = None
    for event in events:
        if row is None or not row.takes(event):
            yield from [row] if row else []
            row = _Row(event.step, event.time)
        row.flat.values |= event.flat.values
        row.flat.media |= event.flat.media
        row.offsets[event.file_id] = event.end
    yield from [row] if row else []
