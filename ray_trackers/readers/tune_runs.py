"""A plain Tune or RLlib trial as a run."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ray_trackers.readers.configs import flatten_config
from ray_trackers.readers.errors import Warn
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.moments import Moments
from ray_trackers.readers.runs import (
    LoggedRun,
    Row,
    RunMetadata,
    as_number,
    as_step,
    collect,
    leaves,
)
from ray_trackers.readers.tune_files import read_result_file, read_trial_config

_AXES = ("timesteps_total", "training_iteration", "step")


def read_tune_run(path: Path, results: Path, focus: Focus, warn: Warn) -> LoggedRun:
    run = LoggedRun(path, "tune", from_tune=True)

    def rows() -> Iterator[Row]:
        run.metadata = RunMetadata()
        return tune_rows(results, run.metadata, focus, warn)

    run.series = collect(results, rows, warn)
    run.config = flatten_config(read_trial_config(results.parent))
    if (trial_id := run.metadata.latest.get("trial_id")) not in (None, "default"):
        run.metadata.id = str(trial_id)
    return run


def tune_rows(results: Path, metadata: RunMetadata, focus: Focus, warn: Warn) -> Iterator[Row]:
    axis, step, moments = "", 0.0, Moments(metadata.moments)
    for count, (line, result) in enumerate(read_result_file(results, warn), start=1):
        # Some trainables report `timesteps_total` as None or 0 from start to end.
        axis = axis or next((name for name in _AXES if as_step(result.get(name))), "")
        axis = axis or next((name for name in _AXES if as_step(result.get(name)) == 0), "result")
        reported = count if axis == "result" else as_step(result.get(axis))
        step = step if reported is None else reported
        config = result.pop("config", None)
        values = dict(leaves(result)) if dict in map(type, result.values()) else result
        metadata.update(values, as_number(values.get("timestamp")))
        metrics = focus.of(values, from_tune=True)
        moments.add(step, axis, metrics, values, config if isinstance(config, dict) else {})
        yield Row(step, axis, metrics, line)
