"""Readers that follow a growing file, and read each of its lines once."""

from __future__ import annotations

import bisect
import json
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ray_trackers.common.segments import open_whole
from ray_trackers.events import records
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.lines import Damage
from ray_trackers.journal.outbox import Outbox
from ray_trackers.journal.status import Destinations
from ray_trackers.readers.journal_runs import JournalReader
from ray_trackers.readers.tune_files import with_nan_restored
from ray_trackers.readers.tune_runs import TuneReader


@dataclass(frozen=True)
class Backlog:
    """What one destination lacks of one run."""

    destination: str
    results: int
    #: Records whose files wait for upload.
    uploads: int
    #: When the oldest of either was reported.
    since: float | None
    #: Anything at all is pending, if only a tag or the run's final status.
    is_pending: bool
    error: str | None
    is_stopped: bool


class JournalFollower(JournalReader):
    """Also keeps what a report has no use for: the alerts, and what each destination is owed."""

    def _start(self) -> None:
        super()._start()
        self.alerts: list[records.Alert] = []
        self._destinations = Destinations()
        self._outboxes: dict[str, Outbox] = {}
        #: Where each result ends, and its time. So a backlog is counted without being read.
        self._offsets, self._times = array("q"), array("d")

    @property
    def status(self) -> records.Status | None:
        return self._run.metadata.status

    def backlogs(self) -> list[Backlog]:
        return list(map(self._backlog, self._destinations.named))

    def _records(self) -> Iterator[records.Record | Damage]:
        start = self.position.offset
        for record in super()._records():
            if isinstance(record, records.Result) and not record.is_system:
                self._offsets.append(self.position.offset)
                self._times.append(record.time)
            elif isinstance(record, records.Alert):
                self.alerts.append(record)
            elif isinstance(record, records.Open):
                self._destinations.open(record, start)
            start = self.position.offset
            yield record

    def _backlog(self, id_: str) -> Backlog:
        cursor = CursorFile(self.journal, id_).load()
        if id_ not in self._outboxes:
            self._outboxes[id_] = Outbox(self.journal, id_)
        self._outboxes[id_].refresh()
        owed = self._outboxes[id_].owed.values()
        end = self._destinations.left_at.get(id_, self.position.offset)
        first, last = (bisect.bisect(self._offsets, offset) for offset in (cursor.offset, end))
        times = [*self._times[first : min(first + 1, last)], *(each.record.time for each in owed)]
        is_pending = bool(cursor.offset < end or owed or cursor.owes_close or cursor.stopped)
        errors = filter(None, [cursor.error, *(each.error for each in owed)])
        return Backlog(
            destination=self._destinations.named[id_].description,
            results=max(last - first, 0),
            uploads=len(owed),
            since=min(times, default=None),
            is_pending=is_pending,
            error=next(errors, None) if is_pending else None,
            is_stopped=cursor.stopped,
        )


class ResultsFollower(TuneReader):
    """Follows a `result.json` as Tune writes it, and raises `ValueError` at anything else."""

    def _start(self) -> None:
        super()._start()
        self._offset, self._last_line = 0, b""

    def _results(self) -> Iterator[tuple[int, dict[str, Any]]]:
        with open_whole(self._file) as file:
            # Tune copies the whole file to storage each time, so only its content tells.
            file.seek(self._offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                raise ValueError("it was replaced")
            for line in file:
                result = json.loads(line.decode("ascii"))
                if not isinstance(result, dict) or not line.endswith(b"\n"):
                    raise ValueError("it is not one object on each line")
                self._offset, self._last_line = self._offset + len(line), line
                yield self._count + 1, with_nan_restored(result)
