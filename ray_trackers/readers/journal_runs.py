"""One of our own trial or `Tracker` directories as a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ray_trackers.events.records import Config, Loss, Result, RunInfo
from ray_trackers.journal.lines import HOME, Damage, Journal, JournalError
from ray_trackers.readers.configs import flatten_config, update_config
from ray_trackers.readers.errors import ReadError, Warn
from ray_trackers.readers.folders import subfolders
from ray_trackers.readers.runs import Row, Run, collect
from ray_trackers.readers.tune_runs import without_bookkeeping

#: The name of a journal that `sync` made from Tune's own files.
IMPORTED = "imported"


def journals_in(directory: Path) -> dict[str, RunInfo]:
    """Return the header of each of a directory's journals, by the journal's name."""
    try:
        headers = {home.name: Journal(home).info() for home in subfolders(directory / HOME)}
    except JournalError as error:
        raise ReadError(str(error)) from None
    return {name: info for name, info in headers.items() if info is not None}


def read_journal_run(directory: Path, journals: dict[str, RunInfo], warn: Warn) -> Run:
    """Merge the journals of several callbacks, each of which may have left other keys out."""
    run = Run(directory, "ray_trackers")
    for name, info in journals.items():
        part = _read_one(Journal.of(directory, name), info, warn)
        for metric, series in part.series.items():
            if metric not in run.series or series.offered > run.series[metric].offered:
                run.series[metric] = series
        run.config = part.config | run.config
        run.goals = part.goals | run.goals
    return run


def _read_one(journal: Journal, info: RunInfo, warn: Warn) -> Run:
    run = Run(journal.run_directory, "ray_trackers")
    run.goals = {name: "min" if goal == "min" else "max" for name, goal in info.goals.items()}

    def rows() -> Iterator[Row]:
        run.config = flatten_config(info.config)
        for record, position in journal.read():
            if isinstance(record, Result):
                axis, step, values = record.as_reported()
                yield Row(step, axis, _metrics(values, info), position.line)
            elif isinstance(record, Config):
                update_config(run.config, record.added | record.changed)
            elif isinstance(record, Damage):
                warn(f"{journal.path}: {record}; left it out")
            elif isinstance(record, Loss):
                warn(f"{journal.path}: the run could not record everything ({record.reason})")

    run.series = collect(journal.path, rows, warn)
    return run


def _metrics(values: dict[str, Any], info: RunInfo) -> Iterable[tuple[str, Any]]:
    if info.kind != "trial":
        return values.items()
    return without_bookkeeping(item for item in values.items() if item[0] != "attempt")
