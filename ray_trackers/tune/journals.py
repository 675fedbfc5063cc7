"""A sweep's journals in storage: its own, and one for each trial."""

from __future__ import annotations

import hashlib
import posixpath
import time
import weakref
from collections.abc import Callable
from typing import Any

from ray_trackers.events.cleaning import as_text
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.history import History
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.status import delivery_status
from ray_trackers.recording.origin import find_origin
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.host import InUseError, RunHost, new_info
from ray_trackers.runs.storage import storage_for

#: The journal names in use for a sweep's first trial, as callbacks do not know of each other.
_names_taken: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


class SweepJournals:
    def __init__(self, first_trial: Any, host: RunHost) -> None:
        self._host = host
        self.name = as_text(first_trial.experiment_dir_name)
        self._journal_name = host.claim_name(_names_taken.setdefault(first_trial, set()))
        filesystem, path = (
            first_trial.storage.storage_filesystem,
            posixpath.dirname(first_trial.path),
        )
        host.storage = storage_for(filesystem, path, self._journal_name, host.warn)
        self.journal = Journal.of(host.storage.root, self._journal_name)
        self._origin = find_origin()
        #: The directory name of every trial met, by its id.
        self._directories: dict[str, str] = {}

    def open(self, objective: tuple[str, str] | None) -> None:
        """Start or continue the sweep's own run."""
        host = self._host
        host.fetch(self.journal)
        try:
            host.lock(self.journal, wait_seconds=1.0)
        except InUseError:
            host.warn(f"another process is running the experiment in {host.storage.root}")
        info = new_info(self.name, kind="sweep", group=self.name, origin=self._origin)
        self.recorder = host.recorder(self.journal, info, dict([objective]) if objective else {})
        host.open(self.recorder)

    def recorder_for(self, trial: Any, config: dict[str, Any]) -> Recorder:
        sweep_key, restored = self.recorder.history.info.key, self.recorder.continued
        directory = posixpath.basename(trial.path)
        journal = self._journal_in(directory)
        if restored:
            self._host.fetch(journal)
        info = RunInfo(
            # Not random: a restore may make a trial anew, and should find its run all the same.
            key=hashlib.sha256(f"{sweep_key}/{trial.trial_id}".encode()).hexdigest()[:32],
            id=as_text(trial.trial_id),
            name=as_text(str(trial)),
            started=time.time(),
            kind="trial",
            group=self.name,
            config=config,
            origin=self._origin,
            sweep=sweep_key,
        )
        recorder = self._host.recorder(journal, info, self._host.settings.goals, fresh=not restored)
        self._directories[trial.trial_id] = directory
        return recorder

    def ended_recorder(self, trial_id: str) -> Recorder | None:
        """Take up again a run that has ended. Return None for any other."""
        if (journal := self.journal_of(trial_id)) is None:
            return None
        info = journal.info()
        if info is None or History.read(journal, info).status is None:
            return None
        return self._host.recorder(journal, info, self._host.settings.goals)

    def ended_run_of(self, trial: Any) -> Recorder | None:
        """Like `ended_recorder`, also for a trial that ran under an earlier driver."""
        self._meet(trial)
        return self.ended_recorder(trial.trial_id)

    def deliver_leftovers(self, trials: list[Any]) -> None:
        """Deliver what an earlier driver left pending of trials that have ended."""
        for trial in trials:
            journal = self._meet(trial, self._is_pending)
            if journal and (info := journal.info()) and self._is_pending(journal):
                self._host.session.announce(journal, info, live=False, ended=True)
                self._host.storage.unwatch(journal, ended=True)

    def _meet(
        self, trial: Any, wanted: Callable[[Journal], bool] = lambda _: True
    ) -> Journal | None:
        """Find the journal of a trial that ran under an earlier driver. Return it if it is new."""
        if trial.trial_id in self._directories:
            return None
        directory = posixpath.basename(trial.path)
        self._host.fetch(journal := self._journal_in(directory), wanted)
        if journal.info() is None:
            return None
        self._directories[trial.trial_id] = directory
        self._host.journals[journal.directory] = journal
        return journal

    def journal_of(self, trial_id: str) -> Journal | None:
        directory = self._directories.get(trial_id)
        return None if directory is None else self._journal_in(directory)

    def _is_pending(self, journal: Journal) -> bool:
        return any(
            delivery_status(journal, each).pending for each in self._host.session.destinations
        )

    def _journal_in(self, directory: str) -> Journal:
        return Journal.of(self._host.storage.root / directory, self._journal_name)
