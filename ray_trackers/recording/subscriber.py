"""All that a recorder needs of whoever delivers its journal."""

from __future__ import annotations

from typing import Protocol

from ray_trackers.common.notices import Warnings
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal


class Subscriber(Protocol):
    destinations: list[Destination]
    warn: Warnings
    #: Results and artifacts that no journal could take, or count.
    unrecorded: int

    def destinations_of(self, info: RunInfo) -> list[Destination]: ...

    def touch(self, journal: Journal) -> None:
        """Note that a journal has grown."""

    def announce(
        self, journal: Journal, info: RunInfo, *, live: bool, ended: bool, fresh: bool
    ) -> None:
        """Note that a run has started, paused or ended."""
