"""Reading each entry's files, for the one curve that the report needs."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ray_trackers.compare.spellings import adopt_spelling, plain_spelling
from ray_trackers.pages.extra import is_installed
from ray_trackers.readers.configs import flatten_config
from ray_trackers.readers.entries import Entry, Finder
from ray_trackers.readers.errors import Notes, ReadError, Warn
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.folders import Found
from ray_trackers.readers.runs import LoggedRun
from ray_trackers.readers.sources import read_run
from ray_trackers.readers.tune_files import read_trial_config
from ray_trackers.report.importance import importance_of
from ray_trackers.report.model import Importance, Parameter, Trial
from ray_trackers.report.parallel_map import parallel_map
from ray_trackers.report.statuses import last_written_done

#: A run, or why it cannot be read; and the notes on it.
Reading = tuple[LoggedRun | ReadError, list[str]]


class Loader(Finder):
    """The steps of a report that take long. `watch` has one that keeps what it has read."""

    #: The sweep is followed as it runs, so a metric that nobody has may be yet to come.
    is_watching = False

    def sample(self, entry: Entry) -> LoggedRun:
        """Return a run for the names of its metrics."""
        return read_entry(entry, Focus(only=True), lambda _: None)

    def readings(self, entries: list[Entry], metric: str) -> list[Reading]:
        focus = focus_on(metric)

        def attempt(number: int) -> Reading:
            return reading_of(lambda warn: read_entry(entries[number], focus, warn), metric)

        # That import takes as long as reading some hundreds of trials.
        return parallel_map(attempt, len(entries), lambda: is_installed("optuna.importance"))

    def last_done(self, directory: Path) -> bool | None:
        return last_written_done(directory)

    def importance(self, trials: list[Trial], parameters: list[Parameter]) -> Importance:
        return importance_of(trials, parameters)


def focus_on(metric: str) -> Focus:
    return Focus(lambda name: plain_spelling(name) == plain_spelling(metric), only=True)


def reading_of(read: Callable[[Warn], LoggedRun], metric: str) -> Reading:
    notes = Notes()
    try:
        run = read(notes.add)
    except ReadError as error:
        return error, []
    adopt_spelling(run, metric, notes.add)
    return run, notes.sentences()


def read_entry(
    entry: Entry,
    focus: Focus,
    warn: Warn,
    read: Callable[[Found, Focus, Warn], LoggedRun] = read_run,
) -> LoggedRun:
    found = entry.found
    try:
        if found and entry.has_results:
            return read(found, focus, warn)
        config = entry.state.config if entry.state else read_trial_config(entry.directory)
    except OSError as error:
        name = error.filename or entry.directory
        raise ReadError(f"{name}: cannot be read ({error.strerror})") from error
    return LoggedRun(entry.directory, "tune", config=flatten_config(config), from_tune=True)
