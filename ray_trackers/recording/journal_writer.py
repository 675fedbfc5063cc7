"""Appending to a journal on a disk that may be full. What `history` has is written, or will be."""

from __future__ import annotations

import contextlib
import time
from collections import Counter

from ray_trackers.common.secrets import explain
from ray_trackers.events import records
from ray_trackers.events.records import Record, RunInfo
from ray_trackers.journal import attachments
from ray_trackers.journal.cleanup import discard_unjournalled
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.history import History
from ray_trackers.journal.lines import Journal
from ray_trackers.recording.subscriber import Subscriber

#: While the journal cannot be written, this many records about the run as a whole wait in memory.
_MAX_BACKLOG = 100
_WORTH_WAITING = (
    records.Open,
    records.Config,
    records.Tags,
    records.Summary,
    records.ChartRule,
    records.Failure,
    records.Alert,
)


class JournalWriter:
    """It never raises, and counts what it loses. Its caller holds one lock for it."""

    def __init__(
        self, journal: Journal, info: RunInfo, subscriber: Subscriber, fresh: bool
    ) -> None:
        self._journal, self._subscriber = journal, subscriber
        self._backlog: list[Record] = []
        self._lost: Counter[str] = Counter()
        #: How often the journal could not be written.
        self.failures = 0
        stored = journal.info()
        self.continued = self._created = stored is not None
        self._fresh = fresh and not self.continued
        self.history = History.read(journal, stored) if stored else History(info)
        if stored:
            with contextlib.suppress(OSError):  # The first append reports it.
                self._repair()

    def append(self, *entries: Record) -> bool:
        """Tell whether they are written."""
        try:
            self._catch_up()
            self._journal.append(*entries)
        except OSError as error:
            self._note_failure(error, sum(map(self._keep_or_count, entries)))
            return False
        for entry in entries:
            self.history.apply(entry)
        self._subscriber.touch(self._journal)
        return True

    def append_lines(self, lines: list[bytes]) -> int:
        """Append results that are encoded already, and return how many are written."""
        kept = 0
        try:
            self._catch_up()
            try:
                self._journal.append_lines(b"".join(lines))
                kept = len(lines)
            except OSError:
                kept = self._journal.lines_kept
                raise
        except OSError as error:
            self._note_failure(error, len(lines) - kept)
        self._subscriber.touch(self._journal)
        return kept

    def announce(self, *, live: bool) -> None:
        """Tell the subscriber that the run has started, paused or ended."""
        if self._created:
            info, ended = self.history.info, self.history.status is not None
            self._subscriber.announce(
                self._journal, info, live=live, ended=ended, fresh=self._fresh
            )
            self._fresh = False

    def report_losses(self) -> None:
        """At the run's end, hand over the count that the journal could not take."""
        self._subscriber.unrecorded += self._lost.total()
        self._lost.clear()

    def _catch_up(self) -> None:
        """Write what a full disk has held up. One by one, so that none is written twice."""
        if not self._created:
            self._journal.create(self.history.info)
            self._created = True
            if self._backlog:  # There was no journal to announce when the run was opened.
                self.announce(live=True)
        while self._backlog:
            self._journal.append(self._backlog[0])
            del self._backlog[0]
        for reason, count in list(self._lost.items()):
            self._journal.append(records.Loss(time=time.time(), reason=reason, count=count))
            del self._lost[reason]

    def _keep_or_count(self, entry: Record) -> int:
        """Put a record into the backlog, or return how many values are lost with it."""
        has_room = len(self._backlog) < _MAX_BACKLOG or isinstance(entry, records.Open)
        if isinstance(entry, _WORTH_WAITING) and has_room:
            self._backlog.append(entry)
            self.history.apply(entry)
            return 0
        return (
            entry.count if isinstance(entry, records.Loss) else not isinstance(entry, records.End)
        )

    def _note_failure(self, error: OSError, lost: int) -> None:
        self.failures += 1
        cause = f"the journal could not be written ({error.strerror or explain(error)})"
        self._subscriber.warn(f"{cause}. The run goes on, and what is lost is counted.")
        if lost:
            self._lost[cause] += lost

    def _repair(self) -> None:
        """Clear away what a writer that was killed has left."""
        journal, end = self._journal, self.history.end
        journal.drop_torn_tail(end)
        for file in CursorFile.all_of(journal):
            cursor = file.load()
            if cursor.offset > journal.size():  # It would skip what is appended next.
                cursor.offset, cursor.line = end.offset, end.line
                file.save(cursor)
        for marker in (journal.directory / attachments.MEDIA).glob(f"*{attachments.PENDING}"):
            marker.unlink()
        discard_unjournalled(journal)
