"""`metrics*.jsonl` files as a run: our own, and those of other training loops."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ray_trackers.compare.configs import flatten_config
from ray_trackers.compare.errors import CompareError, Warn
from ray_trackers.compare.json_files import read_json_lines, read_json_object
from ray_trackers.compare.runs import Row, Run, as_step, collect, leaves

_AXES = ("step", "_step", "global_step", "iteration", "training_iteration", "epoch")
_CLOCKS = ("at", "timestamp", "_timestamp")
_CONFIG_FILES = ("config.json", "params.json")
_MEDIA_KEYS = {"kind", "type", "_type"}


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
                raise CompareError(
                    f"{path}: {scoped} is also in another file there. Compare one of the files."
                )
            run.series[scoped] = series
    config = next((path for name in _CONFIG_FILES if (path := directory / name).is_file()), None)
    run.config = flatten_config(read_json_object(config)) if config else {}
    return run


def read_jsonl_file(path: Path, warn: Warn) -> Run:
    return Run(path, "jsonl", collect(path, partial(_rows, path, warn), warn))


def _rows(path: Path, warn: Warn) -> Iterator[Row]:
    axis, step = "", 0.0
    for count, (line, row) in enumerate(read_json_lines(path, warn), start=1):
        axis = axis or next((name for name in _AXES if row.get(name) is not None), "")
        # A line without a step, such as a final score, belongs to the step before it.
        reported = row.pop(axis, None) if axis else count
        if reported is not None:
            number = as_step(reported)
            if number is None:
                raise CompareError(f"{path}, line {line}: {axis} is {reported!r}, not a number")
            step = number
        values = {key: row[key] for key in row if key not in _CLOCKS and not _is_media(row[key])}
        yield Row(step, axis or "line", leaves(values), line)


def _is_media(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str) for key in _MEDIA_KEYS)
