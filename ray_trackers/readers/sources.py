"""Recognising what a path holds, and reading it with the right reader."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ray_trackers.pipeline.journal import FILE, HOME
from ray_trackers.readers.errors import ReadError, Warn
from ray_trackers.readers.folders import find_folders
from ray_trackers.readers.journal_runs import IMPORTED, journals_in, read_journal_run
from ray_trackers.readers.jsonl_runs import metrics_files, read_jsonl_directory, read_jsonl_file
from ray_trackers.readers.ludwig_runs import STATISTICS, read_ludwig_run
from ray_trackers.readers.runs import Run
from ray_trackers.readers.tune_files import (
    TABLE_SUFFIXES,
    is_tune_experiment,
    is_tune_trial,
    result_file,
)
from ray_trackers.readers.tune_runs import read_tune_run

Reader = Callable[[Warn], Run]

EXPECTED = (
    "Expected a trial, Tracker or sweep directory, result.json, progress.csv, metrics*.jsonl, "
    f"Ludwig's {STATISTICS} or a directory with system_resource_usage."
)


def find_runs(path: Path) -> list[Reader]:
    """Return a reader for the run at `path`, or for each run of the sweep under it."""
    if path.is_dir():
        folders = find_folders(path, lambda directory: _directory_reader(directory) is not None)
        return [reader for reader in map(_directory_reader, folders) if reader]
    if path.is_file():
        return [_file_reader(path)]
    if path.exists():
        raise ReadError(f"{path}: is neither a file nor a directory. Save it to a file first.")
    raise ReadError(f"{path}: no such file or directory")


def _directory_reader(directory: Path) -> Reader | None:
    journals = journals_in(directory)
    runs = {name: info for name, info in journals.items() if info.kind != "sweep"}
    if originals := {name: info for name, info in runs.items() if name != IMPORTED}:
        return partial(read_journal_run, directory, originals)
    if len(runs) < len(journals) or is_tune_experiment(directory):
        return None
    if is_tune_trial(directory):
        return partial(read_tune_run, directory, result_file(directory))
    if runs:
        return partial(read_journal_run, directory, runs)
    if (directory / STATISTICS).is_file():
        return partial(read_ludwig_run, directory, directory / STATISTICS)
    if metrics_files(directory):
        return partial(read_jsonl_directory, directory)
    return None


def _file_reader(path: Path) -> Reader:
    name, suffix = path.name.lower(), path.suffix.lower()
    home = path.absolute().parent
    if name == FILE and home.parent.name == HOME:
        directory = home.parent.parent
        journal = {key: info for key, info in journals_in(directory).items() if key == home.name}
        return partial(read_journal_run, directory, journal)
    if suffix in (".jsonl", ".ndjson"):
        return partial(read_jsonl_file, path)
    if suffix == ".json" and "statistics" in name:
        return partial(read_ludwig_run, path, path)
    if suffix in TABLE_SUFFIXES or (suffix == ".json" and "result" in name):
        return partial(read_tune_run, path, path)
    raise ReadError(f"{path}: is not a kind of file that holds a run. {EXPECTED}")
