"""`metrics*.jsonl` files as a run: our own, and those of other training loops."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ray_trackers.readers.configs import flatten_config, update_config
from ray_trackers.readers.errors import ReadError, Warn
from ray_trackers.readers.json_files import read_json_lines, read_json_object
from ray_trackers.readers.runs import Row, Run, as_step, collect, leaves

_AXES = ("step", "_step", "global_step", "iteration", "training_iteration", "epoch")
_CLOCKS = ("at", "timestamp", "_timestamp")
# `JsonlSink` takes the first of these names if a file of the user's has the second.
_SINK_FILES = ("run.tracker.json", "run.json")
_CONFIG_FILES = ("config.json", "params.json")
_MEDIA_KEYS = ({"type", "path"}, {"counts", "edges"}, {"_type"})


def metrics_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("metrics*.jsonl") if path.is_file())


def read_jsonl_directory(directory: Path, warn: Warn) -> Run:
    """Read every file, naming the `loss` of `metrics.eval.jsonl` as `eval/loss`."""
    run = Run(directory, "jsonl")
    for path in metrics_files(directory):
        scope = path.stem.removeprefix("metrics").lstrip("._-")
        for name, series in read_jsonl_file(path, warn).series.items():
            scoped = f"{scope}/{name}" if scope else name
            if scoped in run.series:
                raise ReadError(
                    f"{path}: {scoped} is also in another file there. Compare one of the files."
                )
            run.series[scoped] = series
    run.config = _read_config(directory)
    return run


def read_jsonl_file(path: Path, warn: Warn) -> Run:
    return Run(path, "jsonl", collect(path, partial(_rows, path, warn), warn))


def _read_config(directory: Path) -> dict[str, Any]:
    for name in (*_SINK_FILES, *_CONFIG_FILES):
        if not (directory / name).is_file():
            continue
        document = read_json_object(directory / name)
        if name in _CONFIG_FILES:
            return flatten_config(document)
        first, changes = document.get("config"), document.get("config_changes")
        if isinstance(first, dict):
            config = flatten_config(first)
            update_config(config, changes if isinstance(changes, dict) else {})
            return config
    return {}


def _rows(path: Path, warn: Warn) -> Iterator[Row]:
    axis, step = "", 0.0
    for count, (line, row) in enumerate(read_json_lines(path, warn), start=1):
        axis = axis or next((name for name in _AXES if row.get(name) is not None), "")
        # A line without a step, such as a final score, belongs to the step before it.
        reported = row.pop(axis, None) if axis else count
        if reported is not None:
            number = as_step(reported)
            if number is None:
                raise ReadError(f"{path}, line {line}: {axis} is {reported!r}, not a number")
            step = number
        values = {key: row[key] for key in row if key not in _CLOCKS and not _is_media(row[key])}
        yield Row(step, axis or "line", leaves(values), line)


def _is_media(value: object) -> bool:
    """Whether this is how `JsonlSink` writes a file or a histogram, or W&B any of its types."""
    return isinstance(value, dict) and any(keys <= value.keys() for keys in _MEDIA_KEYS)
