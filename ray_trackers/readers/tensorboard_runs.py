"""A folder of TensorBoard's event files as a run, such as Lightning's default logger writes."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray_trackers.event_files.finding import event_files_under, is_event_file
from ray_trackers.readers.configs import flatten_config
from ray_trackers.readers.errors import PassOver, Warn
from ray_trackers.readers.hparams import read_hparams
from ray_trackers.readers.lightning_runs import HPARAMS
from ray_trackers.readers.runs import LoggedRun, Row, RunMetadata, collect

if TYPE_CHECKING:
    from ray_trackers.event_files.reading import Event

#: A folder of such a name holds one side of a run, as Keras writes it.
_SPLITS = {"train", "training", "validation", "valid", "val", "eval", "evaluation", "test"}
#: Lightning writes this first, so that TensorBoard shows the hyperparameters.
_PLACEHOLDER = {"hp_metric": -1}


def is_tensorboard_run(directory: Path, pass_over: PassOver) -> bool:
    """Tell whether it is one, and say why not where its event files are damaged."""
    if (directory / "params.pkl").is_file():
        return False  # Tune makes an event file for each trial, also before its first result.
    problems: list[str] = []
    if _first_key(directory, files_of_run(directory), problems.append):
        return True
    for problem in problems[:1]:
        pass_over(directory, f"event files with no value that can be read ({problem})")
    return False


def is_from_our_sink(run: Path) -> bool:
    return not _first_key(run, files_of_run(run), skips_ours=True)


def files_of_run(directory: Path) -> list[Path]:
    """Return its event files, with those of the sub-folders that are no runs of their own."""
    if _files_in(directory):
        return [f for f in event_files_under(directory, lambda _: None) if _belongs(f, directory)]
    if not (_files_in(directory / "train") or _files_in(directory / "training")):
        return []
    files = [file for folder in sorted(directory.iterdir()) for file in _files_in(folder)]
    return files if all(file.parent.name in _SPLITS for file in files) else []


def read_events(path: Path, warn: Warn) -> Iterator[Event]:
    """Yield the events of a run's directory or of one file."""
    from ray_trackers.event_files.reading import EventReader  # It loads numpy and protobuf.

    directory, files = (path, files_of_run(path)) if path.is_dir() else (path.parent, [path])
    for event in EventReader(directory, warn).read(files):
        if event.values == _PLACEHOLDER and not event.step:
            event.values = {}
        yield event


def saved_hparams(path: Path) -> dict[str, Any]:
    """Return Lightning's. The event files have them too, but less exactly."""
    file = (path if path.is_dir() else path.parent) / HPARAMS
    return read_hparams(file) if file.is_file() else {}


def read_tensorboard_run(path: Path, warn: Warn) -> LoggedRun:
    run, hparams = LoggedRun(path, "tensorboard"), dict[str, Any]()

    def rows() -> Iterator[Row]:
        run.metadata = RunMetadata(status="finished")
        return tensorboard_rows(path, run.metadata, hparams, warn)

    run.series = collect(path, rows, warn)
    run.config = flatten_config(saved_hparams(path) or hparams)
    return run


def tensorboard_rows(
    path: Path, metadata: RunMetadata, hparams: dict[str, Any], warn: Warn
) -> Iterator[Row]:
    """Yield the numbers of each step, and fill in `metadata` and `hparams` on the way."""
    furthest, step, row = -math.inf, 0, dict[str, float]()
    for event in read_events(path, warn):
        hparams.update(event.hparams)
        numbers = {key: v for key, v in event.values.items() if isinstance(v, int | float)}
        if event.step < furthest:
            # Lightning's second `Trainer`, as for a test, counts from 0, and undoes no epoch.
            numbers.pop("epoch", None)
        furthest = max(furthest, event.step) if "epoch" in numbers else furthest
        metadata.update(numbers, event.time)
        if row and numbers and (event.step != step or not row.keys().isdisjoint(numbers)):
            yield Row(step, "step", row.items())
            row = {}
        step = event.step if numbers else step
        row |= numbers
    if row:
        yield Row(step, "step", row.items())


def _files_in(folder: Path) -> list[Path]:
    names = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    return [folder / name for name in sorted(filter(is_event_file, names))]


def _belongs(file: Path, directory: Path) -> bool:
    folder = file.parent.relative_to(directory)
    if _SPLITS.issuperset(folder.parts):
        return True
    # The reader names the values of `add_scalars` and `add_hparams` otherwise than by folder.
    key = _first_key(directory, [file])
    return bool(key) and not key.startswith(f"{folder.as_posix()}/")


def _first_key(
    directory: Path, files: list[Path], warn: Warn = lambda _: None, *, skips_ours: bool = False
) -> str:
    if not files:
        return ""
    from ray_trackers.event_files.reading import EventReader

    events = EventReader(directory, warn, skips_ours=skips_ours).read(files)
    return next((key for event in events for key in event.values), "")
