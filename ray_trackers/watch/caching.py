"""A report's `Loader` that reads only what has changed since the last refresh."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ray_trackers.events.records import RunInfo
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.ownership import has_writer
from ray_trackers.readers.entries import Entry
from ray_trackers.readers.errors import Notes, ReadError, Warn
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.folders import Found
from ray_trackers.readers.journal_runs import merge_journals
from ray_trackers.readers.runs import LoggedRun
from ray_trackers.readers.sources import journals_of, read_run
from ray_trackers.readers.tune_experiments import Experiment
from ray_trackers.readers.tune_files import result_file
from ray_trackers.report.loading import Loader, Reading, focus_on, read_entry, reading_of
from ray_trackers.report.model import Importance, Parameter, Trial
from ray_trackers.watch.followers import Backlog, JournalFollower, ResultsFollower
from ray_trackers.watch.stamps import (
    Stamp,
    size_of,
    stamp_of_files,
    stamp_of_journals,
    stamp_of_tree,
)

_TUNES_SWEEP_FILES = ("experiment_state", "tuner.pkl", "pbt_global.txt")


@dataclass
class _Folder:
    """What was read of one directory."""

    #: Of its journals.
    stamp: Stamp = field(default_factory=dict)
    headers: dict[str, RunInfo] = field(default_factory=dict)
    #: Set while it is known to be a trial, which a search need not look into again.
    trial: Found | None = None
    journals: dict[str, JournalFollower] = field(default_factory=dict)
    results: ResultsFollower | None = None
    #: By journal, for as long as `stamp` holds.
    backlogs: dict[str, list[Backlog]] = field(default_factory=dict)
    #: Each with the stamp of the files that it was read from.
    readings: dict[Found, tuple[Stamp, Reading]] = field(default_factory=dict)
    experiment: tuple[Stamp, Experiment, list[str]] | None = None
    #: With the size of the `result.json` that said so.
    done: tuple[int, bool | None] = (0, None)


class CachingLoader(Loader):
    is_watching = True

    def __init__(self, importance: Callable[[list[Trial], list[Parameter]], Importance]) -> None:
        self._importance = importance
        self._metric, self._focus = "", focus_on("")
        #: Those looked at in this refresh, and those of the one before.
        self._folders: dict[Path, _Folder] = {}
        self._earlier: dict[Path, _Folder] = {}
        #: Those of the last report.
        self.entries: list[Entry] = []

    def begin_refresh(self) -> None:
        self._earlier, self._folders = self._folders or self._earlier, {}

    def runs(self, root: Path, warn: Warn, known: dict[Path, Found] | None = None) -> list[Found]:
        # A search would otherwise go through every checkpoint of every trial.
        trials = [each.trial for each in self._earlier.values() if each.trial]
        known = {trial.path: trial for trial in trials if self._folder(trial.path).trial}
        found = super().runs(root, warn, known)
        unknown = [run for run in found if run.path not in known and run.path.is_dir()]
        holders = {parent for run in unknown for parent in run.path.parents}
        for run in unknown:
            folder = self._folder(run.path)
            is_trial = run.kind == "tune" or any(i.kind == "trial" for i in folder.headers.values())
            folder.trial = run if is_trial and run.path not in holders else None
        return found

    def headers(self, directory: Path) -> dict[str, RunInfo]:
        return self._folder(directory).headers

    def experiment(self, directory: Path, warn: Warn) -> Experiment:
        folder = self._folder(directory)
        starts = tuple(str(directory / name) for name in _TUNES_SWEEP_FILES)
        files = stamp_of_files(directory)
        stamp = {path: each for path, each in files.items() if path.startswith(starts)}
        if folder.experiment is None or folder.experiment[0] != stamp:
            notes = Notes()
            experiment = super().experiment(directory, notes.add)
            # Tune writes over its state in place, so it may have been caught halfway.
            if stamp and not experiment.saved and folder.experiment and folder.experiment[1].saved:
                experiment = folder.experiment[1]
            folder.experiment = stamp, experiment, notes.sentences()
        for note in folder.experiment[2]:
            warn(note)
        return folder.experiment[1]

    def has_writer(self, directory: Path, journals: dict[str, RunInfo]) -> bool:
        """To wait for each of many live runs would take seconds, and a slip lasts one refresh."""
        return any(has_writer(Journal.of(directory, n), info, 0) for n, info in journals.items())

    def sample(self, entry: Entry) -> LoggedRun:
        run, _ = self._reading(entry)
        if isinstance(run, ReadError):
            raise run
        return run

    def readings(self, entries: list[Entry], metric: str) -> list[Reading]:
        if metric != self._metric:
            self._metric, self._focus = metric, focus_on(metric)
            for folder in self._folders.values():
                folder.journals, folder.results, folder.readings, folder.backlogs = {}, None, {}, {}
        self.entries = entries
        return list(map(self._reading, entries))

    def last_done(self, directory: Path) -> bool | None:
        folder, size = self._folder(directory), size_of(f"{directory}/result.json")
        if folder.done[0] != size:
            folder.done = size, super().last_done(directory)
        return folder.done[1]

    def importance(self, trials: list[Trial], parameters: list[Parameter]) -> Importance:
        return self._importance(trials, parameters)

    def follow(self, directory: Path, name: str) -> tuple[JournalFollower, list[Backlog]]:
        """Bring a journal up to date, also one that the report has no need of."""
        folder = self._folder(directory)
        follower = self._follower(directory, name, folder.headers[name])
        if name not in folder.backlogs:
            follower.read(lambda _: None)
            folder.backlogs[name] = follower.backlogs()
        return follower, folder.backlogs[name]

    def _folder(self, directory: Path) -> _Folder:
        """Return what still holds of it. Its files are looked at once in each refresh."""
        if folder := self._folders.get(directory):
            return folder
        folder, stamp = self._earlier.get(directory) or _Folder(), stamp_of_journals(directory)
        if stamp != folder.stamp:
            headers = super().headers(directory)
            if headers != folder.headers or _has_shrunk(folder, stamp):
                folder = _Folder(headers=headers)
            folder.stamp, folder.backlogs = stamp, {}
        self._folders[directory] = folder
        return folder

    def _reading(self, entry: Entry) -> Reading:
        def read(warn: Warn) -> LoggedRun:
            return read_entry(entry, self._focus, warn, self._read_run)

        if entry.found is None or not entry.has_results:
            return reading_of(read, self._metric)
        folder = self._folder(entry.directory)
        if entry.found.kind == "ray_trackers":
            stamp = folder.stamp
        elif entry.found.kind == "tune":
            stamp = stamp_of_files(entry.directory)
            if entry.state:  # Tune keeps copying all of them to storage, so only sizes tell.
                stamp = {path: (size, 0, 0) for path, (size, _, _) in stamp.items()}
        else:
            stamp = stamp_of_tree(entry.found.path)
        kept = folder.readings.get(entry.found)
        run, notes = kept[1] if kept and kept[0] == stamp else reading_of(read, self._metric)
        if isinstance(run, ReadError):  # It may pass, so it is not kept.
            return run, notes
        folder.readings[entry.found] = stamp, (run, notes)
        return run.copy(), notes

    def _read_run(self, found: Found, focus: Focus, warn: Warn) -> LoggedRun:
        if found.kind == "ray_trackers":
            directory, headers = journals_of(found.path)

            def read(name: str) -> LoggedRun:
                return self._follower(directory, name, headers[name]).read(warn)

            return merge_journals(directory, headers, read, skips_repeats=True)
        if found.kind == "tune" and found.path.is_dir():
            folder, file = self._folder(found.path), result_file(found.path)
            follower, folder.results = folder.results, None
            # What a follower cannot take, such as a CSV, the usual reader reads whole.
            with contextlib.suppress(ValueError):
                follower = follower or ResultsFollower(found.path, file, focus)
                run = follower.read(warn)
                folder.results = follower if run.metadata.latest else None
                return run
        return read_run(found, focus, warn)

    def _follower(self, directory: Path, name: str, info: RunInfo) -> JournalFollower:
        followers = self._folder(directory).journals
        if name not in followers:
            followers[name] = JournalFollower(Journal.of(directory, name), info, self._focus)
        return followers[name]


def _has_shrunk(folder: _Folder, stamp: Stamp) -> bool:
    """Tell whether a journal was replaced by an older copy of itself."""
    paths = (str(follower.journal.path) for follower in folder.journals.values())
    return any(stamp.get(path, (0,))[0] < folder.stamp.get(path, (0,))[0] for path in paths)
