"""Recognising what a path holds, and reading it with the right reader."""

from __future__ import annotations

from pathlib import Path

from ray_trackers.event_files.finding import is_event_file
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.lines import FILE, HOME
from ray_trackers.readers import lightning_runs, transformers_runs
from ray_trackers.readers.errors import PassOver, ReadError, Warn
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.folders import Found, find_folders
from ray_trackers.readers.journal_runs import IMPORTED, journals_in, read_journal_run
from ray_trackers.readers.jsonl_runs import metrics_files, read_jsonl_directory, read_jsonl_file
from ray_trackers.readers.ludwig_runs import STATISTICS, read_ludwig_run
from ray_trackers.readers.runs import Kind, LoggedRun
from ray_trackers.readers.tensorboard_runs import is_tensorboard_run, read_tensorboard_run
from ray_trackers.readers.tune_files import (
    TABLE_SUFFIXES,
    is_tune_experiment,
    is_tune_trial,
    result_file,
)
from ray_trackers.readers.tune_runs import read_tune_run

#: The kinds whose readers give each row, so that they can be replayed too.
LOG_READERS = {
    "lightning": lightning_runs.read_lightning_log,
    "transformers": transformers_runs.read_transformers_log,
}
EXPECTED = (
    "Expected a trial, Tracker or sweep directory, result.json, progress.csv, metrics*.jsonl, "
    f"Lightning's {lightning_runs.METRICS}, the {transformers_runs.STATE} of Transformers, "
    f"TensorBoard's event files, Ludwig's {STATISTICS} or a directory with "
    "system_resource_usage."
)


def find_runs(path: Path, warn: Warn) -> list[Found]:
    """Return the run at `path`, if there is one, and then each run under it."""
    if path.is_dir():
        return find_folders(path, directory_kind, warn)
    if path.is_file():
        return [Found(path, _file_kind(path))]
    if path.exists():
        raise ReadError(f"{path}: is neither a file nor a directory. Save it to a file first.")
    raise ReadError(f"{path}: no such file or directory")


def read_run(found: Found, focus: Focus, warn: Warn) -> LoggedRun:
    path, kind = found
    is_directory = path.is_dir()
    if kind in LOG_READERS:
        return LOG_READERS[kind](path, warn).as_run(path, kind, warn)
    if kind == "tune":
        return read_tune_run(path, result_file(path) if is_directory else path, focus, warn)
    if kind == "tensorboard":
        return read_tensorboard_run(path, warn)
    if kind == "ludwig":
        return read_ludwig_run(path, path / STATISTICS if is_directory else path, warn)
    if kind == "jsonl":
        return (read_jsonl_directory if is_directory else read_jsonl_file)(path, focus, warn)
    return read_journal_run(*journals_of(path), focus, warn)


def journals_of(path: Path) -> tuple[Path, dict[str, RunInfo]]:
    """Return a run's directory and its journals, given that directory or one journal's file."""
    if path.is_dir():
        journals = journals_in(path)
        return path, _originals(journals) or journals
    home = path.absolute().parent
    directory = home.parent.parent
    return directory, {n: info for n, info in journals_in(directory).items() if n == home.name}


def plain_kind(directory: Path, pass_over: PassOver) -> Kind | None:
    """Tell what kind of run a directory's files make, leaving its journals aside."""
    if is_tune_experiment(directory):
        return None
    if is_tune_trial(directory):
        return "tune"
    if (directory / STATISTICS).is_file():
        return "ludwig"
    if metrics_files(directory):
        return "jsonl"
    if transformers_runs.state_files(directory):
        return "transformers"
    if lightning_runs.is_lightning_run(directory, pass_over):
        return "lightning"
    if is_tensorboard_run(directory, pass_over):
        return "tensorboard"
    if (directory / lightning_runs.HPARAMS).is_file():
        pass_over(directory, "Lightning logs that hold no metrics")
    return None


def directory_kind(directory: Path, pass_over: PassOver) -> Kind | None:
    journals = journals_in(directory)
    if _originals(journals):
        return "ray_trackers"
    if any(info.kind == "sweep" for info in journals.values()) or is_tune_experiment(directory):
        return None
    # The files themselves come before the journal that `sync` made of them, which may be behind.
    return plain_kind(directory, pass_over) or ("ray_trackers" if journals else None)


def _originals(journals: dict[str, RunInfo]) -> dict[str, RunInfo]:
    return {
        name: info for name, info in journals.items() if name != IMPORTED and info.kind != "sweep"
    }


def _file_kind(path: Path) -> Kind:
    name, suffix = path.name.lower(), path.suffix.lower()
    if name == FILE and path.absolute().parent.parent.name == HOME:
        return "ray_trackers"
    if is_event_file(name):
        return "tensorboard"
    if suffix in (".jsonl", ".ndjson"):
        return "jsonl"
    if suffix == ".json" and "trainer_state" in name:
        return "transformers"
    if suffix == ".json" and "statistics" in name:
        return "ludwig"
    if suffix in TABLE_SUFFIXES and "metrics" in name and lightning_runs.is_lightning_table(path):
        return "lightning"
    if suffix in TABLE_SUFFIXES or (suffix == ".json" and "result" in name):
        return "tune"
    raise ReadError(f"{path}: is not a kind of file that holds a run. {EXPECTED}")
