"""One callback's share of a training run: its journal, its session, and how it ends."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
import uuid
from collections.abc import Mapping
from typing import Any

from filelock import Timeout

from ray_trackers.common import limits
from ray_trackers.common.remote import local_path
from ray_trackers.common.secrets import explain
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.expectations import Expectations
from ray_trackers.events.records import RunInfo, Status
from ray_trackers.events.routing import Router
from ray_trackers.events.selection import Selection
from ray_trackers.journal.attachments import SnapshotBudget
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.ownership import writer_lock
from ray_trackers.pipeline.client.finishing import Outcome, drain, report
from ray_trackers.pipeline.client.session import Session
from ray_trackers.recording.background import Background
from ray_trackers.recording.recorder import Recorder
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.sinks.shared.names import safe_file_name
from ray_trackers.train.handover import Parcel
from ray_trackers.train.hooks import Training, warn
from ray_trackers.tune.driver.collector import Collector
from ray_trackers.tune.driver.letters import Letter
from ray_trackers.tune.driver.reported_run import ReportedRun
from ray_trackers.tune.driver.settings import Settings
from ray_trackers.tune.driver.storage import SpooledStorage, Storage
from ray_trackers.tune.trial.whereabouts import TRAIN_RUN_VARIABLE

#: A controller that Tune has just stopped may not be gone yet.
_LOCK_SECONDS = 10.0

# A controller's process serves one training run, so these are that run's.
#: Not its name: a controller that died leaves its sign behind, and two runs may share a name.
_PLACE = f"train-{uuid.uuid4().hex}"
_journal_names: set[str] = set()
_opened: list[TrainRun] = []


def claim_journal_name(sinks: list[Sink]) -> str:
    wanted = safe_file_name("-".join(dict.fromkeys(sink.kind for sink in sinks)))
    names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
    _journal_names.add(name := next(each for each in names if each not in _journal_names))
    return name


class TrainRun:
    """Should the controller die, the supervisor ends the run as interrupted and delivers it."""

    _collector: Collector | None = None

    def __init__(self, training: Training, parcel: Parcel, name: str, settings: Settings) -> None:
        self._training, self._settings = training, settings
        self._wants_directory = any(sink.wants_trial_directory for sink in parcel.sinks)
        self._storage = _storage_for(training, name)
        self._journal = Journal.of(self._storage.root, name)
        self._take_journal()
        self._session = Session(parcel.sinks, settings.max_processes)
        self._background = Background(warn)
        selection = Selection(settings.includes, settings.excludes)
        self._expectations = Expectations(settings.goals, selection, warn)
        # Train adds nothing to a report, so none of its keys is Ray's own.
        router = Router(selection, settings.step_key, to_config=(), dropped=(), reserved=())
        self._dropped: list[tuple[str, str]] = []
        self._config = router.config(training.config, lambda *loss: self._dropped.append(loss))
        key = uuid.uuid4().hex
        info = RunInfo(key=key, id=key[:8], name=as_text(training.name), started=time.time())
        info.config, info.goals, info.origin = self._config, settings.goals, parcel.origin
        self._recorder = Recorder(self._journal, info, self._session)
        self._recorder.history.info.goals = settings.goals or self._recorder.history.info.goals
        self._run = ReportedRun(
            self._recorder, router, settings, self._expectations, self._background, SnapshotBudget()
        )
        #: How it ended, once it has.
        self.status: Status | None = None
        self._ended_at = 0.0
        self._had_workers = self._is_interrupted = self._is_closed = False
        self._closing = threading.Lock()

    def open(self, *, new_attempt: bool) -> None:
        _opened.append(self)
        self._recorder.open(new_attempt=new_attempt)
        self._recorder.config(self._config)
        for loss in self._dropped:
            self._recorder.drop(*loss)
        self._storage.watch(self._journal)
        self._storage.open()
        try:
            kinds = [destination.kind for destination in self._session.destinations]
            self._collector = Collector(_PLACE, self._settings.excludes, kinds, self._deliver, warn)
            self._training.tell_workers(TRAIN_RUN_VARIABLE, _PLACE)
        except Exception as error:
            warn(f"trial_tracker() will log nothing: {explain(error)}")

    def begin_attempt(self, first_worker: Any) -> None:
        if self._had_workers:
            self._recorder.open()
        self._had_workers = True

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        self._run.report(metrics)
        if checkpoint is not None:
            self._run.checkpoint(checkpoint)

    def failure(self, traceback: str) -> None:
        if self.status is None:
            self._recorder.failure(traceback)

    def finish(self, status: Status) -> None:
        """End the run, wait for delivery, and say what arrived. Ctrl-C cuts a wait short."""
        # Train calls one callback after another. Started together, their waits do not add up.
        for run in _opened:
            run._is_interrupted |= status == "interrupted"
        for run in _opened:
            run._end(status)
        with self._closing:
            if not self._is_closed:
                self._is_closed = True
                self._close()

    def _take_journal(self) -> None:
        try:
            self._storage.fetch(self._journal)
        except Exception as error:
            warn(f"cannot fetch the earlier journal from storage: {explain(error)}")
        self._lock = writer_lock(self._journal)
        try:
            self._journal.directory.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=_LOCK_SECONDS)
        except Timeout:
            raise RuntimeError(
                f"another process is logging the run in {self._training.path}. "
                f"Give each run a name of its own in RunConfig."
            ) from None
        except OSError:
            pass  # The recorder says that it cannot write, and counts what is lost.

    def _deliver(self, sender: str, letters: list[Letter]) -> bool:
        for letter in letters if self.status is None else ():
            self._run.letters.read(letter)
        return True

    def _end(self, status: Status) -> None:
        with self._closing:
            if self.status is not None:
                return
            self._ended_at = time.monotonic()
            if self._collector:
                self._collector.after_last_letter(self._training.sender, lambda: None)
                self._collector.close(1.0 if self._is_interrupted else limits.STALL_SECONDS)
            self.status = status
            self._expectations.finish()
            with_directory = self._wants_directory and status != "interrupted"
            sources = [(self._training.filesystem, self._training.path)]
            self._run.end_with(status, sources if with_directory else [])

    def _close(self) -> None:
        outcome = Outcome.DETACHED
        try:
            outcome = drain(
                self._session,
                self._settings.upload_timeout,
                lambda: self._is_interrupted,
                background=self._background,
                since=self._ended_at,
            )
        finally:
            self._background.close()
            with contextlib.suppress(OSError):  # The controller may outlive `fit`.
                self._lock.release()
            self._storage.close()
        delivered = report(self._session, [self._journal], self._storage.root, outcome)
        self._storage.finish(interrupted=self._is_interrupted, delivered=delivered)


def _storage_for(training: Training, name: str) -> Storage:
    root = local_path(training.filesystem, training.path)
    return Storage(root) if root else SpooledStorage(training.filesystem, training.path, name, warn)
