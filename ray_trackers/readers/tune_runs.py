"""A plain Tune or RLlib trial as a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ray_trackers.readers.configs import flatten_config
from ray_trackers.readers.errors import Warn
from ray_trackers.readers.runs import Row, Run, as_step, collect, leaves
from ray_trackers.readers.tune_files import (
    PLUMBING_KEYS,
    TEXT_KEYS,
    read_result_file,
    read_trial_config,
)

_AXES = ("timesteps_total", "training_iteration", "step")
_BOOKKEEPING = TEXT_KEYS | PLUMBING_KEYS


def read_tune_run(path: Path, results: Path, warn: Warn) -> Run:
    series = collect(results, lambda: _rows(results, warn), warn)
    return Run(path, "tune", series, flatten_config(read_trial_config(results.parent)))


def without_bookkeeping(values: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for name, value in values:
        if name not in _BOOKKEEPING and not name.startswith("config/"):
            yield name, value


def _rows(results: Path, warn: Warn) -> Iterator[Row]:
    axis, step = "", 0.0
    for count, (line, result) in enumerate(read_result_file(results, warn), start=1):
        # Some trainables report `timesteps_total` as None or 0 from start to end.
        axis = axis or next((name for name in _AXES if as_step(result.get(name))), "")
        axis = axis or next((name for name in _AXES if as_step(result.get(name)) == 0), "result")
        reported = count if axis == "result" else as_step(result.get(axis))
        step = step if reported is None else reported
        result.pop("config", None)
        yield Row(step, axis, without_bookkeeping(leaves(result)), line)
