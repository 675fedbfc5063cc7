"""All that a run has printed, for a destination that cannot append to what it holds."""

from __future__ import annotations

from ray_trackers.events.records import Output
from ray_trackers.journal.lines import Journal, Position


class OutputReader:
    """Each call reads only what is new. Nothing past the offset `until` counts."""

    def __init__(self, journal: Journal, until: int | None = None) -> None:
        self._journal, self._until = journal, until
        self._known = "", Position()

    def __call__(self) -> str:
        text, reached = self._known
        parts = [text]
        for record, position in self._journal.read(reached, only=Output):
            if self._until is not None and position.offset > self._until:
                break
            reached = position
            if isinstance(record, Output):
                parts.append(record.text)
        self._known = (text := "".join(parts)), reached
        return text
