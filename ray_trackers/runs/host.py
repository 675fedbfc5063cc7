"""`RunHost`: the life that every run has, be it Tune's, Train's, a `Tracker`'s or an import's.

The host locks a journal, opens its run, and at the end waits for delivery and says what arrived.
Its owner only translates a framework's hooks into these calls, and into those of `HostedRun`.
"""

from __future__ import annotations

import contextlib
import itertools
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from ray_trackers.alerts.monitor import RunMonitor
from ray_trackers.channel.inbox import Inbox, Recipient
from ray_trackers.channel.protocol import Ack, Target
from ray_trackers.channel.server import this_server
from ray_trackers.common.errors import guarded
from ray_trackers.common.ray_folders import is_deleted_by_ray
from ray_trackers.events.expectations import Expectations
from ray_trackers.events.records import RunInfo
from ray_trackers.events.routing import ATTEMPT, ITERATION, Router
from ray_trackers.journal.attachments import SnapshotBudget
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.ownership import writer_lock
from ray_trackers.pipeline.client.finishing import Outcome, drain, report
from ray_trackers.pipeline.client.session import Session
from ray_trackers.ranking.rule import BEST
from ray_trackers.recording.background import Background
from ray_trackers.recording.origin import job_in
from ray_trackers.recording.recorder import Recorder
from ray_trackers.recording.series_names import SeriesNames
from ray_trackers.runs import copied_runs
from ray_trackers.runs.checkpoints import Lead
from ray_trackers.runs.cluster_config import JOURNAL_NAME
from ray_trackers.runs.link_printer import LinkPrinter
from ray_trackers.runs.settings import Settings
from ray_trackers.runs.storage import Storage
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.sinks.shared.names import safe_file_name


class InUseError(RuntimeError):
    """Another process is writing the journal."""


def new_info(name: str, **fields: Any) -> RunInfo:
    """Describe a run that starts now, under a random key."""
    key = uuid.uuid4().hex
    return RunInfo(key=key, id=key[:8], name=name, started=time.time(), **fields)


def name_after(kinds: Iterable[str]) -> str:
    """Name a journal after the kinds of its sinks."""
    return safe_file_name("-".join(dict.fromkeys(kinds)))


class RunHost:
    """Hosts the runs of one callback, `Tracker` or `sync`, and delivers them to prepared sinks."""

    #: Where the runs are kept. A sweep learns that only from its first trial.
    storage = Storage(Path())
    #: What its journals are called, if not after its sinks.
    journal_name: str | None = None
    _inbox: Inbox | None = None
    #: The Ray job of this process. A continued run's header has that of an earlier one.
    _job_tags: dict[str, str] | None = None

    def __init__(self, sinks: list[Sink], settings: Settings, router: Router | None = None) -> None:
        self.settings = settings
        self.router = router or Router(settings.selection)
        #: Its runs get reports from Ray, beside what their code logs.
        self.has_reports = router is not None
        self.budget = SnapshotBudget()
        self.lead = Lead()
        self.session = Session(sinks, settings.max_processes)
        self.warn = self.session.warn
        self.monitor = RunMonitor(self.session)
        self.background = Background(self.warn)
        self.expectations = Expectations(settings.goals, self.router.selection, self.warn)
        self.series_names = SeriesNames(settings.step_key, self.warn)
        if self.has_reports:
            self.series_names.reserve([settings.step_key or ITERATION, ITERATION, ATTEMPT])
        self.links = LinkPrinter(self.session.destinations, sinks)
        self.kinds = list(dict.fromkeys(sink.kind for sink in sinks))
        self.wants_sweep = any(sink.wants_sweep for sink in sinks)
        self.wants_directories = any(sink.wants_trial_directory for sink in sinks)
        #: Those that the closing lines count, by their directories.
        self.journals: dict[Path, Journal] = {}
        self._locks: list[BaseFileLock] = []

    def claim_name(self, taken: set[str]) -> str:
        """Name this host's journals after its sinks. `taken` is shared by a run's callbacks."""
        wanted = self.journal_name or name_after(self.kinds)
        names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
        taken.add(name := next(each for each in names if each not in taken))
        return name

    def fetch(self, journal: Journal, wanted: Callable[[Journal], bool] = lambda _: True) -> None:
        """Bring back what an earlier host left of a run in storage."""
        with guarded("cannot fetch an earlier journal from storage", self.warn):
            self.storage.fetch(journal, wanted)

    def lock(self, journal: Journal, wait_seconds: float) -> None:
        """Become the journal's one writer, or raise `InUseError`."""
        lock = writer_lock(journal)
        try:
            journal.directory.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=wait_seconds)
        except Timeout:
            raise InUseError(f"another process is logging to {journal.run_directory}") from None
        except OSError:
            return  # The recorder says that it cannot write, and counts what is lost.
        self._locks.append(lock)

    def unlock(self) -> None:
        while self._locks:
            with contextlib.suppress(OSError):
                self._locks.pop().release()

    def recorder(
        self, journal: Journal, info: RunInfo, goals: dict[str, str], *, fresh: bool = True
    ) -> Recorder:
        """Start the run `info`, or take up the one in the journal, whose goals are the default."""
        info.goals, info.cluster_wide = goals, self.journal_name == JOURNAL_NAME
        if self._job_tags is None:
            is_hidden = self.settings.selection.excluded
            self._job_tags = {k: v for k, v in job_in(info.origin).items() if not is_hidden(k)}
        recorder = Recorder(journal, info, self.session, fresh=fresh)
        recorder.takes_files = bool(self.kinds)
        history = recorder.history
        history.info.goals = goals or history.info.goals
        if info.kind == "run":
            awaited = [goal for goal in history.info.goals if BEST + goal not in history.summary]
            self.expectations = Expectations(awaited, self.router.selection, self.warn)
        self.series_names.learn_from(recorder)
        self.journals[journal.directory] = journal
        return recorder

    def open(self, recorder: Recorder, *, new_attempt: bool = True) -> None:
        """Have a run delivered, and copied to storage, from now until it pauses or ends."""
        recorder.open(new_attempt=new_attempt)
        recorder.tags(self._job_tags or {})
        self.monitor.watch(recorder)
        self.storage.watch(recorder.journal)
        if recorder.journal.run_directory == self.storage.root:
            if recorder.history.info.kind == "run":
                copied_runs.note_location(recorder.journal)
            self.storage.open()
            if is_deleted_by_ray(self.storage.root):  # Tune and Train tell us too late to refuse.
                self.warn(
                    f"Ray deletes {self.storage.root} after this job, with the checkpoints, the "
                    f"journals and all that sinks write there. Pass a storage_path that lasts."
                )

    def listen(self, find: Callable[[str], Recipient | Ack]) -> Inbox:
        """Return the inbox for this host's runs, which `find` looks up by id."""
        self._inbox = Inbox(find, self.warn)
        return self._inbox

    def target(self, goals: Iterable[str]) -> Target:
        """Open the inbox to other processes, and return what they need to reach it."""
        assert self._inbox is not None
        address = this_server().publish(self._inbox)
        return Target(address, self.settings.includes, self.settings.excludes, list(goals))

    def finish(
        self,
        is_interrupted: Callable[[], bool],
        since: float | None = None,
        closing_lines: Callable[[], None] = lambda: None,
    ) -> None:
        """Wait for delivery while it makes progress, let go, and say what arrived."""
        outcome, timeout = Outcome.DETACHED, self.settings.upload_timeout
        try:
            outcome = drain(self.session, timeout, is_interrupted, None, self.background, since)
        finally:  # Also after a second Ctrl-C, when people most need to know what is pending.
            self._let_go()
            totals = report(self.session, [*self.journals.values()], self.storage.root, outcome)
            shares = list(zip(self.session.destinations, totals, strict=True))
            pending = (f"{d.description}: {t}" for d, t in shares if t.pending_runs)
            self.monitor.close(pending, is_hurried=is_interrupted())
        with guarded("the closing lines are cut short", self.warn):
            closing_lines()
        for destination, total in shares:
            total.announce_models(destination)
        delivered = not any(total.pending_runs for total in totals)
        self.storage.finish(interrupted=is_interrupted(), delivered=delivered)

    def close(self) -> None:
        """Let go without waiting. The supervisor goes on delivering while that makes progress."""
        self._let_go()
        self.monitor.close()

    def _let_go(self) -> None:
        if self._inbox:
            this_server().withdraw(self._inbox)
        self.background.wait(0.3)
        self.background.close()
        self.unlock()
        self.storage.close()
        if not self.session.over:
            self.session.detach()
