"""A sweep's journals in storage: its own, and one for each trial."""

from __future__ import annotations

import contextlib
import functools
import glob
import hashlib
import itertools
import json
import posixpath
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from pyarrow import fs

from ray_trackers.common.errors import guarded
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.history import History
from ray_trackers.journal.lines import HOME, Journal
from ray_trackers.journal.status import delivery_status
from ray_trackers.recording.origin import find_origin
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.file_copying import Source
from ray_trackers.runs.host import InUseError, RunHost, new_info
from ray_trackers.runs.storage import storage_for

#: The journal names in use for a sweep's first trial, as callbacks do not know of each other.
_names_taken: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


class SweepJournals:
    def __init__(self, first_trial: Any, host: RunHost) -> None:
        self._host = host
        self.name = as_text(first_trial.experiment_dir_name)
        self._journal_name = host.claim_name(_names_taken.setdefault(first_trial, set()))
        self._home = Source(
            first_trial.storage.storage_filesystem, posixpath.dirname(first_trial.path)
        )
        host.storage = storage_for(*self._home, self._journal_name, host.warn)
        #: What the sweeps of this name and these sinks have in common.
        self.place = Journal.of(host.storage.root, self._journal_name).directory
        self._origin = find_origin()
        #: The directory name of every trial met, by its id.
        self._directories: dict[str, str] = {}
        #: The ids of the trials that have run under this driver.
        self._started: set[str] = set()
        #: A trial may start again while the background thread fetches its journal.
        self._fetching = threading.Lock()

    def open(self, objective: tuple[str, str] | None, *, may_be_restored: bool) -> None:
        """Start the sweep's own run, or continue the latest one in this directory."""
        host = self._host
        self._journal_name = self._choose_name(may_be_restored=may_be_restored)
        journal = Journal.of(host.storage.root, self._journal_name)
        try:
            host.lock(journal, wait_seconds=1.0)
        except InUseError:
            host.warn(f"another process is running the experiment in {host.storage.root}")
        info = new_info(self.name, kind="sweep", group=self.name, origin=self._origin)
        self.recorder = host.recorder(journal, info, dict([objective]) if objective else {})
        host.open(self.recorder)

    def recorder_for(self, trial: Any, config: dict[str, Any]) -> Recorder:
        sweep_key, restored = self.recorder.history.info.key, self.recorder.continued
        directory = posixpath.basename(trial.path)
        journal = self._journal_in(directory)
        with self._fetching:
            self._started.add(trial.trial_id)
            self._host.journals[journal.directory] = journal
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

    def catch_up(self, trials: Sequence[Any], read: Callable[[History], None]) -> None:
        """After a restore, `read` each earlier trial, and deliver what is pending of ended ones."""
        root, key = self._host.storage.root, self.recorder.history.info.key
        ended = {trial.trial_id for trial in trials if trial.status in ("TERMINATED", "ERROR")}
        directories = [posixpath.basename(trial.path) for trial in trials]
        # Tune forgets the trials that began after it last saved its state. Their results count.
        found = root.glob(f"*/{HOME}/{glob.escape(self._journal_name)}")
        directories += sorted({each.parents[1].name for each in found} - {*directories})
        # One that it had saved, and lists no more, has been replaced by `restart_errored`.
        listed, saved = {trial.trial_id for trial in trials}, functools.cache(self._saved_ids)
        for directory in directories:
            with guarded("an earlier trial is not ranked", self._host.warn):
                with self._fetching:
                    history = self._earlier_history(directory, ended)
                if history is None or history.info.sweep != key:
                    continue
                if history.info.id in listed or history.info.id not in saved():
                    self._directories.setdefault(history.info.id, directory)
                    read(history)

    def take_over(self, trial_id: str) -> None:
        """Fetch an earlier driver's trial, for its links and its files, and end it if need be."""
        if trial_id in self._started or (journal := self.journal_of(trial_id)) is None:
            return
        self._host.fetch(journal)
        if info := journal.info():
            recorder = self._host.recorder(journal, info, self._host.settings.goals)
            if recorder.history.status is None:
                recorder.end("interrupted")

    def home_of(self, trial_id: str) -> Source:
        return self._home._replace(path=f"{self._home.path}/{self._directories[trial_id]}")

    def _saved_ids(self) -> set[str]:
        """Return the trials in Tune's state files. Each restore starts a new one."""
        (filesystem, path), ids = self._home, set[str]()
        for file in filesystem.get_file_info(fs.FileSelector(path)):
            if file.base_name.startswith("experiment_state") and file.extension == "json":
                for _ in range(5):  # Tune copies them over themselves as a restore begins.
                    with contextlib.suppress(ValueError, FileNotFoundError):
                        with filesystem.open_input_stream(file.path) as stream:
                            saved = json.loads(stream.readall())["trial_data"]
                        ids.update(json.loads(trial)["trial_id"] for trial, _ in saved)
                        break
                    time.sleep(0.2)
        return ids

    def _choose_name(self, *, may_be_restored: bool) -> str:
        """A rerun's journals get a name of their own, so the earlier ones stay for `sync`."""
        latest = name = first = self._journal_name
        for number in itertools.count(2):
            self._host.fetch(journal := Journal.of(self._host.storage.root, name))
            if not journal.path.exists():
                break
            latest, name = name, f"{first}-run-{number}"
        return latest if may_be_restored else name

    def _earlier_history(self, directory: str, ended: set[str]) -> History | None:
        """Read a trial's journal. Only one that is pending is fetched from remote storage."""
        host, journal = self._host, self._journal_in(directory)
        if journal.directory in host.journals:  # It has started again.
            return None
        histories: list[History] = []

        def is_owed(copy: Journal) -> bool:
            if (info := copy.info()) is None:
                return False
            histories.append(History.read(copy, info))
            return info.id in ended and self._is_pending(copy)

        host.fetch(journal, is_owed)
        if is_owed(journal):
            host.session.announce(journal, histories[-1].info, live=False, ended=True)
            host.storage.unwatch(journal, ended=True)
        if journal.path.exists() and histories and histories[-1].info.id in ended:
            host.journals[journal.directory] = journal
        return histories[-1] if histories else None

    def journal_of(self, trial_id: str) -> Journal | None:
        directory = self._directories.get(trial_id)
        return None if directory is None else self._journal_in(directory)

    def _is_pending(self, journal: Journal) -> bool:
        return any(
            delivery_status(journal, each).pending for each in self._host.session.destinations
        )

    def _journal_in(self, directory: str) -> Journal:
        return Journal.of(self._host.storage.root / directory, self._journal_name)
