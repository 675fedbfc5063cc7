"""`metrics*.jsonl` files as a run: our own, and those of other training loops."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from ray_trackers.events.records import Status
from ray_trackers.readers.configs import flatten_config, update_config
from ray_trackers.readers.errors import ReadError, Warn
from ray_trackers.readers.focus import Focus, is_from_tune
from ray_trackers.readers.json_files import read_json_lines, read_json_object
from ray_trackers.readers.runs import LoggedRun, Row, as_step, collect, leaves

_AXES = ("step", "_step", "global_step", "iteration", "training_iteration", "epoch")
_CLOCKS = ("at", "timestamp", "_timestamp")
# `JsonlSink` takes the first of these names if a file of the user's has the second.
_SINK_FILES = ("run.tracker.json", "run.json")
_CONFIG_FILES = ("config.json", "params.json")
_MEDIA_KEYS = ({"type", "path"}, {"counts", "edges"}, {"_type"})


def metrics_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("metrics*.jsonl") if path.is_file())


def prefix_of(path: Path) -> str:
    scope = path.stem.removeprefix("metrics").lstrip("._-")
    return f"{scope}/" if scope else ""


def read_jsonl_directory(directory: Path, focus: Focus, warn: Warn) -> LoggedRun:
    """Read every file, naming the `loss` of `metrics.eval.jsonl` as `eval/loss`."""
    run = LoggedRun(directory, "jsonl")
    for path in metrics_files(directory):
        part = read_jsonl_file(path, focus, warn, prefix=prefix_of(path))
        run.from_tune |= part.from_tune
        run.metadata.latest |= part.metadata.latest
        for name, series in part.series.items():
            if name in run.series:
                raise ReadError(
                    f"{path}: {name} is also in another file there. Compare one of the files."
                )
            run.series[name] = series
    _describe(run)
    return run


def read_jsonl_file(path: Path, focus: Focus, warn: Warn, prefix: str = "") -> LoggedRun:
    run = LoggedRun(path, "jsonl")

    def rows() -> Iterator[Row]:
        for row in jsonl_rows(path, warn):
            values = {prefix + name: value for name, value in row.values}
            run.from_tune |= is_from_tune(values)
            run.metadata.latest |= values
            yield Row(row.step, row.axis, focus.of(values, from_tune=run.from_tune), row.line)

    run.series = collect(path, rows, warn)
    return run


def _describe(run: LoggedRun) -> None:
    """Take the config from beside the metrics, and whatever else `JsonlSink` says of the run."""
    for name in (*_SINK_FILES, *_CONFIG_FILES):
        if not (run.path / name).is_file():
            continue
        document = read_json_object(run.path / name)
        if name in _CONFIG_FILES:
            run.config = flatten_config(document)
            return
        first, changes = document.get("config"), document.get("config_changes")
        if isinstance(first, dict):
            run.config = flatten_config(first)
            update_config(run.config, changes if isinstance(changes, dict) else {})
            if "id" in document and "name" in document:
                run.metadata.id, run.metadata.name = str(document["id"]), str(document["name"])
            if document.get("status") in get_args(Status):
                run.metadata.status = document["status"]
            return


def jsonl_rows(path: Path, warn: Warn) -> Iterator[Row]:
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
