"""A sweep's journals in storage: its own, and one for each trial."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import posixpath
import time
import uuid
import weakref
from collections.abc import Callable
from typing import Any

from filelock import Timeout

from ray_trackers.common.secrets import explain
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.history import History
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.ownership import writer_lock
from ray_trackers.journal.status import delivery_status
from ray_trackers.pipeline.client.session import Session
from ray_trackers.recording.origin import find_origin
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.storage import storage_for
from ray_trackers.sinks.shared.names import safe_file_name

#: The journal names in use for a sweep's first trial, as callbacks do not know of each other.
_names_taken: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


class SweepJournals:
    def __init__(self, first_trial: Any, session: Session) -> None:
        self._session = session
        self.name = as_text(first_trial.experiment_dir_name)
        kinds = dict.fromkeys(destination.kind for destination in session.destinations)
        self._journal_name = _claim_name(first_trial, safe_file_name("-".join(kinds)))
        self.storage = storage_for(first_trial, self._journal_name, session.warn)
        self.journal = Journal.of(self.storage.root, self._journal_name)
        self._lock = writer_lock(self.journal)
        self._origin = find_origin()
        #: The directory name of every trial met, by its id.
        self._directories: dict[str, str] = {}

    def open(self, objective: tuple[str, str] | None) -> None:
        self._fetch(self.journal)
        try:
            self.journal.directory.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=1.0)
        except Timeout:
            self._session.warn(f"another process is running the experiment in {self.storage.root}")
        except OSError:
            pass  # The recorder says that it cannot write, and counts what is lost.
        key = uuid.uuid4().hex
        info = RunInfo(key=key, id=key[:8], name=self.name, started=time.time(), kind="sweep")
        info.group, info.origin = self.name, self._origin
        info.goals = dict([objective]) if objective else {}
        self.recorder = Recorder(self.journal, info, self._session)
        self.recorder.open()
        self.storage.watch(self.journal)
        self.storage.open()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._lock.release()
        self.storage.close()

    def journals(self) -> list[Journal]:
        return [self.journal, *map(self._journal_in, list(self._directories.values()))]

    def recorder_for(self, trial: Any, config: dict[str, Any], goals: dict[str, str]) -> Recorder:
        sweep_key, restored = self.recorder.history.info.key, self.recorder.continued
        directory = posixpath.basename(trial.path)
        journal = self._journal_in(directory)
        if restored:
            self._fetch(journal)
        info = RunInfo(
            # Not random: a restore may make a trial anew, and should find its run all the same.
            key=hashlib.sha256(f"{sweep_key}/{trial.trial_id}".encode()).hexdigest()[:32],
            id=as_text(trial.trial_id),
            name=as_text(str(trial)),
            started=time.time(),
            kind="trial",
            group=self.name,
            config=config,
            goals=goals,
            origin=self._origin,
            sweep=sweep_key,
        )
        recorder = Recorder(journal, info, self._session, fresh=not restored)
        self._directories[trial.trial_id] = directory
        return recorder

    def ended_recorder(self, trial_id: str) -> Recorder | None:
        """Take up again a run that has ended. Return None for any other."""
        if (journal := self.journal_of(trial_id)) is None:
            return None
        info = journal.info()
        if info is None or History.read(journal, info).status is None:
            return None
        return Recorder(journal, info, self._session)

    def ended_run_of(self, trial: Any) -> Recorder | None:
        """Like `ended_recorder`, also for a trial that ran under an earlier driver."""
        self._meet(trial)
        return self.ended_recorder(trial.trial_id)

    def deliver_leftovers(self, trials: list[Any]) -> None:
        """Deliver what an earlier driver left pending of trials that have ended."""
        for trial in trials:
            journal = self._meet(trial, self._is_pending)
            if journal and (info := journal.info()) and self._is_pending(journal):
                self._session.announce(journal, info, live=False, ended=True)
                self.storage.unwatch(journal, ended=True)

    def _meet(
        self, trial: Any, wanted: Callable[[Journal], bool] = lambda _: True
    ) -> Journal | None:
        """Find the journal of a trial that ran under an earlier driver. Return it if it is new."""
        if trial.trial_id in self._directories:
            return None
        directory = posixpath.basename(trial.path)
        self._fetch(journal := self._journal_in(directory), wanted)
        if journal.info() is None:
            return None
        self._directories[trial.trial_id] = directory
        return journal

    def journal_of(self, trial_id: str) -> Journal | None:
        directory = self._directories.get(trial_id)
        return None if directory is None else self._journal_in(directory)

    def _is_pending(self, journal: Journal) -> bool:
        return any(delivery_status(journal, each).pending for each in self._session.destinations)

    def _journal_in(self, directory: str) -> Journal:
        return Journal.of(self.storage.root / directory, self._journal_name)

    def _fetch(self, journal: Journal, wanted: Callable[[Journal], bool] = lambda _: True) -> None:
        try:
            self.storage.fetch(journal, wanted)
        except Exception as error:
            self._session.warn(f"cannot fetch earlier journals from storage: {explain(error)}")


def _claim_name(first_trial: Any, wanted: str) -> str:
    taken = _names_taken.setdefault(first_trial, set())
    names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
    name = next(name for name in names if name not in taken)
    taken.add(name)
    return name
