"""One callback's share of one running sweep."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import posixpath
import signal
import time
import uuid
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from ray_trackers.common import limits
from ray_trackers.common.secrets import explain
from ray_trackers.events import records
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.records import RunInfo, Status
from ray_trackers.events.routing import Router
from ray_trackers.pipeline.attachments import SnapshotBudget
from ray_trackers.pipeline.background import Background
from ray_trackers.pipeline.finishing import Outcome, drain, report
from ray_trackers.pipeline.journal import Journal
from ray_trackers.pipeline.origin import find_origin
from ray_trackers.pipeline.ownership import writer_lock
from ray_trackers.pipeline.recorder import BEST, Recorder, is_better
from ray_trackers.pipeline.session import Session
from ray_trackers.pipeline.status import standing_of
from ray_trackers.sinks.base import Sink
from ray_trackers.sinks.names import safe_file_name
from ray_trackers.tune.checkpoints import Snapshots
from ray_trackers.tune.collector import Collector
from ray_trackers.tune.settings import Settings
from ray_trackers.tune.storage import Storage, storage_for
from ray_trackers.tune.trial_run import TrialRun

_PAUSE_CHECK_SECONDS = 0.2

#: The journal names in use for a sweep's first trial, as callbacks do not know of each other.
_names_taken: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()
#: By the directory of their own journal.
_unfinished: dict[Path, Sweep] = {}


class Sweep:
    def __init__(self, sinks: list[Sink], settings: Settings, router: Router) -> None:
        self._settings, self._router = settings, router
        self._budget = SnapshotBudget()
        self._session = Session(sinks, settings.max_processes)
        self.warn = self._session.warn
        self._kinds = safe_file_name("-".join(dict.fromkeys(sink.kind for sink in sinks)))
        self._wants_directories = any(sink.wants_trial_directory for sink in sinks)
        self._background = Background(self.warn)
        self._origin = find_origin()
        self._pid = os.getpid()
        #: Runs that have not ended; those of them that are not paused; those about to end.
        self._runs: dict[str, TrialRun] = {}
        self._live: dict[str, TrialRun] = {}
        self._ending: dict[str, Status] = {}
        #: The directory name of every trial met, by its id.
        self._directories: dict[str, str] = {}
        self._next_pause_check = 0.0
        self._own: Recorder | None = None
        self._lock: BaseFileLock | None = None
        self._collector: Collector | None = None
        self._ray_sigint_handler: object = None
        self._over = False
        atexit.register(self.abandon)

    def begin(self, trials: Sequence[Any]) -> None:
        """Find the sweep's storage, which Tune tells only through a trial."""
        if self._own is not None or not trials:
            return
        first = trials[0]
        self._ray_sigint_handler = signal.getsignal(signal.SIGINT)
        self._name = _claim_name(first, self._kinds)
        self._storage: Storage = storage_for(first, self._name, self.warn)
        journal = Journal.of(self._storage.root, self._name)
        if earlier := _unfinished.get(journal.directory):  # Cut short in a notebook, say.
            earlier.abandon()
        _unfinished[journal.directory] = self
        self._fetch(journal)
        self._take_lock(journal)
        group, key = as_text(first.experiment_dir_name), uuid.uuid4().hex
        info = RunInfo(key=key, id=key[:8], name=group, started=time.time(), kind="sweep")
        info.group, info.origin = group, self._origin
        self._own = Recorder(journal, info, self._session)
        self._own.open()
        self._storage.watch(journal)
        self._collector = Collector(group, self._name, self._recorder_of, self._router, self._budget, self.warn)
        if self._own.continued:
            ended = [trial for trial in trials if trial.status in ("TERMINATED", "ERROR")]
            self._background.submit(functools.partial(self._deliver_leftovers, ended))

    def start(self, trial: Any) -> TrialRun:
        run = self._runs.get(trial.trial_id) or self._open(trial)
        self._live[trial.trial_id] = run
        self._ending.pop(trial.trial_id, None)
        self._storage.watch(run.recorder.journal)
        run.start()
        return run

    def run_of(self, trial: Any) -> TrialRun:
        return self._runs.get(trial.trial_id) or self.start(trial)

    def end_soon(self, trial: Any, status: Status) -> None:
        """End the run after this step, or after its last checkpoint if that is still to come."""
        self.run_of(trial)
        self._ending[trial.trial_id] = status

    def after_step(self) -> None:
        for trial_id, status in list(self._ending.items()):
            trial = self._runs[trial_id].trial
            if trial.status != "RUNNING" or not trial.is_saving:
                self._end(trial_id, status)
        now = time.monotonic()
        if now >= self._next_pause_check:  # Tune has no hook for a pause.
            self._next_pause_check = now + _PAUSE_CHECK_SECONDS
            for trial_id, run in list(self._live.items()):
                if run.trial.status in ("PAUSED", "PENDING") and trial_id not in self._ending:
                    del self._live[trial_id]
                    run.snapshots.after_pending(run.recorder.pause)
                    self._storage.unwatch(run.recorder.journal)

    def finish(self) -> None:
        """End every run, and wait for delivery."""
        self._wind_up(self._is_interrupted)

    def abandon(self) -> None:
        """End a sweep for which Tune never called `on_experiment_end`, without waiting."""
        if self._over or os.getpid() != self._pid:
            return
        self._end_runs()
        self._background.wait(0.5)
        self._release()
        self._session.detach()

    def _is_interrupted(self) -> bool:
        # Tune tells callbacks nothing of Ctrl-C, but its handler steps aside after the first.
        return self._own is not None and signal.getsignal(signal.SIGINT) != self._ray_sigint_handler

    def _wind_up(self, interrupted: Callable[[], bool]) -> None:
        outcome = Outcome.DETACHED
        try:
            if self._collector:
                self._collector.finish(limits.INTERRUPT_SECONDS / 2 if interrupted() else 20.0)
            self._end_runs()
            timeout = self._settings.upload_timeout
            outcome = drain(self._session, timeout, interrupted, background=self._background)
        finally:
            self.abandon_rest(outcome)
        if self._own is not None:
            journals = [self._own.journal, *map(self._journal, self._directories.values())]
            delivered = report(self._session, journals, self._storage.root, outcome)
            self._storage.finish(1.0 if interrupted() else limits.STALL_SECONDS, delivered=delivered)

    def abandon_rest(self, outcome: Outcome) -> None:
        if not self._over:
            self._end_runs()
        self._release()
        if not self._session.over:
            self._session.detach()

    def _end_runs(self) -> None:
        self._over = True
        cut_short = self._runs.keys() - self._ending.keys()
        for trial_id in list(self._runs):
            self._end(trial_id, self._ending.get(trial_id, "interrupted"))
        if self._own is not None:
            self._own.end("interrupted" if cut_short else "finished")

    def _release(self) -> None:
        atexit.unregister(self.abandon)
        self._background.close()
        if self._collector:
            self._collector.finish(0.0)
        if self._own is not None:
            _unfinished.pop(self._own.journal.directory, None)
        if self._lock is not None:
            with contextlib.suppress(OSError):
                self._lock.release()

    def _journal(self, directory_name: str) -> Journal:
        return Journal.of(self._storage.root / directory_name, self._name)

    def _open(self, trial: Any) -> TrialRun:
        self.begin([trial])
        assert self._own is not None
        sweep = self._own.history.info
        directory_name = posixpath.basename(trial.path)
        journal = self._journal(directory_name)
        if self._own.continued:
            self._fetch(journal)
        dropped: list[tuple[str, str]] = []
        info = RunInfo(
            # Not random: a restore may make a trial anew, and should find its run all the same.
            key=hashlib.sha256(f"{sweep.key}/{trial.trial_id}".encode()).hexdigest()[:32],
            id=as_text(trial.trial_id),
            name=as_text(str(trial)),
            started=time.time(),
            kind="trial",
            group=as_text(trial.experiment_dir_name),
            config=self._router.config(trial.config, lambda *loss: dropped.append(loss)),
            goals=self._settings.goals,
            origin=self._origin,
            sweep=sweep.key,
        )
        recorder = Recorder(journal, info, self._session, fresh=not self._own.continued)
        snapshots = Snapshots(recorder, self._background, self._budget)
        run = TrialRun(
            trial, recorder, snapshots, self._router, self._settings, self._session, self._background
        )
        self._runs[trial.trial_id], self._directories[trial.trial_id] = run, directory_name
        for loss in dropped:
            recorder.drop(*loss)
        return run

    def _end(self, trial_id: str, status: Status) -> None:
        run = self._runs[trial_id]
        try:
            self._note_if_best(run.recorder)
            run.end(status, with_directory=self._wants_directories and status != "interrupted")
        finally:
            for index in (self._runs, self._live, self._ending):
                index.pop(trial_id, None)
        self._storage.unwatch(run.recorder.journal)

    def _note_if_best(self, recorder: Recorder) -> None:
        assert self._own is not None
        if not self._settings.goals:
            return
        key, mode = next(iter(self._settings.goals.items()))
        self._own.note_best_trial(recorder.history, key, mode)

    def _recorder_of(self, trial_id: str) -> tuple[Recorder, Snapshots] | None:
        if run := self._runs.get(trial_id):
            return run.recorder, run.snapshots
        return None

    def _fetch(self, journal: Journal) -> None:
        try:
            self._storage.fetch(journal)
        except Exception as error:
            self.warn(f"cannot fetch earlier journals from storage: {explain(error)}")

    def _take_lock(self, journal: Journal) -> None:
        try:
            journal.directory.mkdir(parents=True, exist_ok=True)
            self._lock = writer_lock(journal)
            self._lock.acquire(timeout=1.0)
        except Timeout:
            self.warn(f"another process is running the experiment in {self._storage.root}")
        except OSError:
            pass  # The recorder says that it cannot write, and counts what is lost.

    def _deliver_leftovers(self, trials: list[Any]) -> None:
        """Deliver what an earlier driver left pending of trials that will not run again."""
        for trial in trials:
            name = posixpath.basename(trial.path)
            journal = self._journal(name)
            info = journal.info()
            if info is None or trial.trial_id in self._directories:
                continue
            self._directories[trial.trial_id] = name
            if any(standing_of(journal, each).pending for each in self._session.destinations):
                self._session.announce(journal, info, live=False, ended=True)


def _claim_name(first_trial: Any, wanted: str) -> str:
    taken = _names_taken.setdefault(first_trial, set())
    name = next(n for n in (wanted, *(f"{wanted}-{i}" for i in range(2, len(taken) + 3))) if n not in taken)
    taken.add(name)
    return name
