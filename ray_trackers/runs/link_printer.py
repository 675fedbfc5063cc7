"""The lines that say where to look: when a sweep starts, and when it ends."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator

from ray_trackers.common.notices import say
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal, JournalError
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.sinks.shared.links import Links

_LOOK_SECONDS = 0.5


class LinkPrinter:
    """It prints nothing before `at_start`."""

    def __init__(self, destinations: Iterable[Destination], sinks: Iterable[Sink]) -> None:
        self._destinations = list(destinations)
        self._sinks = {each.id: sink for each, sink in zip(self._destinations, sinks, strict=True)}
        #: The address of these pages holds an id or a name that only their server knows.
        self._awaited: list[Destination] = []
        self._first: Journal | None = None
        self._next_look, self._place = 0.0, ""

    def at_start(self, info: RunInfo, place: str) -> None:
        """Say where to watch the run or sweep `info`, which is kept at `place`: a path or a URI."""
        self._info, self._place = info, place
        for destination in self._destinations:
            links = self._sinks[destination.id].links(info, {}, place)
            if url := links.sweep_url or links.server_url:
                say(f"{destination.kind}: watch at {url}")
            elif links.command:
                verb = "afterwards, upload" if links.only_afterwards else "watch"
                say(f"{destination.kind}: {verb} with {links.command}")
            if links.is_pending or (links.server_url and not links.sweep_url):
                self._awaited.append(destination)

    def learn_from(self, journal: Journal) -> None:
        self._first = self._first or journal

    def follow_up(self) -> None:
        """Name the exact pages, once the first run has reached its server. It is cheap to call."""
        if not self._awaited or self._first is None or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _LOOK_SECONDS
        for destination in list(self._awaited):
            if url := self._links(destination, self._first, self._info).sweep_url:
                self._awaited.remove(destination)
                say(f"{destination.kind}: the runs are at {url}")

    def to_run(self, journal: Journal) -> None:
        """Say where each destination shows a run."""
        for line in self.of_run(journal):
            say(f"  {line}")

    def of_run(self, journal: Journal) -> Iterator[str]:
        if (info := journal.info()) is None:
            return
        for destination in self._destinations:
            links = self._links(destination, journal, info)
            if where := links.run_url or links.command:
                yield f"{destination.kind}: {where}"
            elif links.run_id:
                yield f"{destination.kind}: run {links.run_id}"

    def of_sweep(self) -> Iterator[str]:
        for destination in self._destinations if self._first else ():
            assert self._first is not None
            if url := self._links(destination, self._first, self._info).sweep_url:
                yield f"{destination.kind}: the runs are at {url}"

    def _links(self, destination: Destination, journal: Journal, info: RunInfo) -> Links:
        state = {}
        with contextlib.suppress(OSError, JournalError):
            state = CursorFile(journal, destination.id).load().state
        return self._sinks[destination.id].links(
            info, state, self._place or str(journal.run_directory)
        )
