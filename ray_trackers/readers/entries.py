"""Finding each trial under a path once, with what its sweep says of it."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ray_trackers.common.notices import counted
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.lines import HOME, Journal
from ray_trackers.journal.ownership import has_writer
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.readers.errors import PassOver, ReadError, Warn, listed
from ray_trackers.readers.folders import Found, find_folders
from ray_trackers.readers.journal_runs import journals_in
from ray_trackers.readers.reruns import Roster, ids_of_earlier_sweeps
from ray_trackers.readers.runs import Kind
from ray_trackers.readers.sources import directory_kind, find_runs
from ray_trackers.readers.tune_experiments import (
    Experiment,
    TrialState,
    earlier_rosters,
    read_experiment,
)
from ray_trackers.readers.tune_files import is_tune_trial

#: Tune saves its state far more often than this, for as long as it lives.
_SILENT_SECONDS = 15 * 60


@dataclass
class StoredSweep:
    """A directory that holds runs."""

    directory: Path
    tune: Experiment
    #: The headers of its own journals.
    journals: dict[str, RunInfo]
    is_live: bool


@dataclass
class Entry:
    """Where one trial's files are, before they are read."""

    sweep: StoredSweep
    directory: Path
    #: None for a trial that has written nothing yet.
    found: Found | None
    journals: dict[str, RunInfo]
    state: TrialState | None = None

    @property
    def has_results(self) -> bool:
        """A trial that failed before its first result has no file of them."""
        if self.found is None:
            return False
        return self.found != (self.directory, "tune") or is_tune_trial(self.directory)

    @property
    def is_trial(self) -> bool:
        is_tunes = self.found is None or self.found.kind == "tune" or self.state is not None
        return is_tunes or any(info.kind == "trial" for info in self.journals.values())


class Finder:
    """The steps of `find_entries` that read files. `watch` has one that keeps what it has read."""

    def runs(self, root: Path, warn: Warn, known: dict[Path, Found] | None = None) -> list[Found]:
        if root.is_dir():
            return find_folders(root, _kind_of, warn, known=known)
        return find_runs(root, warn)

    def headers(self, directory: Path) -> dict[str, RunInfo]:
        with contextlib.suppress(ReadError):
            return journals_in(directory)
        return {}

    def experiment(self, directory: Path, warn: Warn) -> Experiment:
        return read_experiment(directory, warn)

    def has_writer(self, directory: Path, journals: dict[str, RunInfo]) -> bool:
        return any(has_writer(Journal.of(directory, name), info) for name, info in journals.items())


def find_entries(place: Checkout, warn: Warn, finder: Finder | None = None) -> list[Entry]:
    root, finder = place.root, finder or Finder()
    by_sweep: dict[Path, list[Found]] = defaultdict(list)
    for run in finder.runs(root, warn):
        by_sweep[_directory_of(run).parent].append(run)
    if root.is_dir():
        by_sweep.setdefault(root, [])  # None of its trials may have begun.
    entries = [
        entry
        for directory, runs in by_sweep.items()
        for entry in _entries(_sweep(directory, place, finder, warn), runs, root, finder, warn)
    ]
    trials = [entry for entry in entries if entry.is_trial]
    # Beside a sweep, these are its trials once more: a sink's copies, or a trial's own training.
    others = [str(entry.directory.relative_to(root)) for entry in entries if not entry.is_trial]
    if trials and others:
        warn(f"{root}: passed over runs that are not trials of a sweep: {listed(others)}")
    return trials or entries


def is_being_written(entry: Entry, place: Checkout, finder: Finder) -> bool:
    if entry.sweep.journals or entry.sweep.tune.saved or place.uri:
        return entry.sweep.is_live or entry.directory in place.live
    return finder.has_writer(entry.directory, entry.journals)


def _kind_of(directory: Path, pass_over: PassOver) -> Kind | None:
    try:
        kind = directory_kind(directory, pass_over)
    except ReadError:
        # One damaged journal must not hide a sweep. Reading the trial will name it.
        return None if any(directory.glob(f"*/{HOME}")) else "ray_trackers"
    # A trial that failed before its first result has no file of results.
    has_only_failed = (directory / "error.txt").is_file() and (directory / "params.json").is_file()
    return kind or ("tune" if has_only_failed else None)


def _directory_of(run: Found) -> Path:
    if run.path.is_dir():
        return run.path
    return run.path.parents[2] if run.kind == "ray_trackers" else run.path.parent


def _sweep(directory: Path, place: Checkout, finder: Finder, warn: Warn) -> StoredSweep:
    tune, headers = finder.experiment(directory, warn), finder.headers(directory)
    journals = {name: info for name, info in headers.items() if info.kind == "sweep"}
    if not journals:
        is_live = tune.saved is not None and time.time() - tune.saved < _SILENT_SECONDS
    elif place.uri:
        is_live = directory in place.live
    else:
        is_live = finder.has_writer(directory, journals)
    return StoredSweep(directory, tune, journals, is_live)


def _entries(
    sweep: StoredSweep, runs: list[Found], root: Path, finder: Finder, warn: Warn
) -> list[Entry]:
    unmet = {state.directory: state for state in sweep.tune.trials}
    entries = [
        Entry(sweep, directory, run, finder.headers(directory), unmet.pop(directory.name, None))
        for run in runs
        for directory in [_directory_of(run)]
    ]
    # A restore may begin a trial anew in another directory, and people rename them.
    repeats = []
    for entry in [each for each in entries if not each.state]:
        state = next((s for s in sweep.tune.trials if f"_{s.id}_" in entry.directory.name), None)
        if state and state.directory in unmet:
            entry.state = unmet.pop(state.directory)
        elif state:
            repeats.append(entry.directory.name)
    if repeats:
        warn(f"{sweep.directory}: passed over second directories of a trial: {listed(repeats)}")
    if sweep.directory.is_relative_to(root):
        entries += [Entry(sweep, sweep.directory / name, None, {}, unmet[name]) for name in unmet]
    entries = [entry for entry in entries if entry.directory.name not in repeats]
    # One trial's directory may be asked for, whichever sweep it is of.
    if not sweep.directory.is_relative_to(root):
        return entries
    return _without_replaced(sweep, _of_latest_sweep(sweep, entries, warn), warn)


def _without_replaced(sweep: StoredSweep, entries: list[Entry], warn: Warn) -> list[Entry]:
    """`restart_errored` drops trials that Tune had saved. One that it never saved still counts."""
    if not sweep.tune.trials or all(entry.state for entry in entries):
        return entries
    replaced = {id_ for roster in earlier_rosters(sweep.directory) for id_ in roster.trial_ids}
    replaced -= {state.id for state in sweep.tune.trials}
    kept = [entry for entry in entries if not _is_among(entry, replaced)]
    if count := len(entries) - len(kept):
        trials = counted(count, "trial")
        warn(f"{sweep.directory}: passed over {trials} that a restore has replaced by new ones")
    return kept


def _is_among(entry: Entry, ids: set[str]) -> bool:
    if entry.journals:
        return all(info.id in ids for info in entry.journals.values())
    if entry.state:
        return entry.state.id in ids
    return any(f"_{each}_" in entry.directory.name for each in ids)


def _of_latest_sweep(sweep: StoredSweep, entries: list[Entry], warn: Warn) -> list[Entry]:
    """A script that is run again under one name leaves several sweeps in one directory."""
    by_key: dict[str | None, set[str]] = defaultdict(set)
    for info in (info for entry in entries for info in entry.journals.values()):
        by_key[info.sweep].add(info.id)
    rosters = [Roster(i.started, frozenset(by_key[i.key])) for i in sweep.journals.values()]
    rosters.append(Roster(sweep.tune.started, frozenset(state.id for state in sweep.tune.trials)))
    if any(not entry.state and not entry.journals for entry in entries):
        rosters += earlier_rosters(sweep.directory)
    if not (earlier := ids_of_earlier_sweeps(rosters)):
        return entries
    latest = [entry for entry in entries if not _is_among(entry, earlier)]
    sweep.journals = {n: i for n, i in sweep.journals.items() if not by_key[i.key] & earlier}
    if count := len(entries) - len(latest):
        trials = counted(count, "trial")
        warn(f"{sweep.directory}: passed over {trials} of earlier sweeps under the same name")
    return latest
