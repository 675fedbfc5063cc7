"""Every result of a run in the order in which it was logged, also those that a retry replaced."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ray_trackers.events import records
from ray_trackers.journal.lines import Journal
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.folders import Found
from ray_trackers.readers.jsonl_runs import jsonl_rows, metrics_files, prefix_of
from ray_trackers.readers.runs import Row, RunMetadata
from ray_trackers.readers.sources import LOG_READERS, journals_of, read_run
from ray_trackers.readers.tensorboard_runs import tensorboard_rows
from ray_trackers.readers.tune_files import result_file
from ray_trackers.readers.tune_runs import TuneReader


def read_rows(found: Found, focus: Focus) -> Iterable[Row]:
    """What is wrong with the files is not told here: `read_run` does that."""
    path, kind = found
    if kind in LOG_READERS:
        return LOG_READERS[kind](path, _ignore).rows()
    if kind == "tune":
        return TuneReader(path, result_file(path) if path.is_dir() else path, focus).rows()
    if kind == "tensorboard":
        return tensorboard_rows(path, RunMetadata(), {}, _ignore)
    if kind == "jsonl":
        files = {file: prefix_of(file) for file in metrics_files(path)} or {path: ""}
        return [
            row._replace(values=[(prefix + name, value) for name, value in row.values])
            for file, prefix in files.items()
            for row in jsonl_rows(file, _ignore)
        ]
    if kind == "ray_trackers":
        directory, journals = journals_of(path)
        each = (
            list(_journal_rows(Journal.of(directory, name), focus, from_tune=info.kind == "trial"))
            for name, info in journals.items()
        )
        # Of several callbacks, the one that left out the least.
        return max(each, key=lambda rows: sum(len([*row.values]) for row in rows), default=[])
    series = read_run(found, focus, _ignore).series
    return [Row(0, "", [(name, one.last.value) for name, one in series.items()])]


def _journal_rows(journal: Journal, focus: Focus, *, from_tune: bool) -> Iterator[Row]:
    for record, _ in journal.read():
        if isinstance(record, records.Result) and not record.is_system:
            axis, step, values = record.as_reported()
            yield Row(step, axis, focus.of(values, from_tune=from_tune))


def _ignore(note: str) -> None:
    pass
