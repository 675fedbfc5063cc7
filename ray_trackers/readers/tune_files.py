"""The files that Tune itself writes for a trial: `result.json`, `progress.csv`, `params.json`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ray_trackers.readers.csv_files import read_csv_rows
from ray_trackers.readers.errors import ReadError, Warn
from ray_trackers.readers.json_files import read_json_lines, read_json_object

TABLE_SUFFIXES = (".csv", ".tsv")
#: What Tune adds to each result as text. An id such as "12e45" must not become a number.
TEXT_KEYS = frozenset(
    {
        "checkpoint_dir_name",
        "date",
        "experiment_id",
        "experiment_tag",
        "hostname",
        "node_ip",
        "trial_id",
    }
)
#: What Tune adds that says nothing of how well the trial did.
PLUMBING_KEYS = frozenset(
    {
        "done",
        "iterations_since_restore",
        "pid",
        "should_checkpoint",
        "time_since_restore",
        "timestamp",
        "timesteps_since_restore",
    }
)

# The JSON comes first, because the CSV lacks every key that the first result lacked.
_RESULT_FILES = ("result.json", "progress.csv")
COUNTERS = ("training_iteration", "timesteps_total", "time_total_s")


def is_tune_trial(directory: Path) -> bool:
    has_results = any((directory / name).is_file() for name in _RESULT_FILES)
    return has_results and not is_tune_experiment(directory)


def is_tune_experiment(directory: Path) -> bool:
    return any(directory.glob("experiment_state*.json"))


def read_trial_config(trial: Path) -> dict[str, Any]:
    """Return the nested config: from `params.json`, else from the first result, else empty."""
    if (trial / "params.json").is_file():
        return read_json_object(trial / "params.json")
    if (trial / "result.json").is_file():
        for _, result in read_json_lines(trial / "result.json", lambda _: None):
            config = result.get("config")
            return config if isinstance(config, dict) else {}
    return {}


def read_trial_results(trial: Path, warn: Warn) -> Iterator[dict[str, Any]]:
    """Stream each result as it was reported: nested from JSON, with `a/b` keys from CSV."""
    return (result for _, result in read_result_file(result_file(trial), warn))


def result_file(trial: Path) -> Path:
    present = [path for name in _RESULT_FILES if (path := trial / name).is_file()]
    if not present:
        raise ReadError(f"{trial}: has neither {' nor '.join(_RESULT_FILES)}")
    return next((path for path in present if path.stat().st_size), present[0])


def read_result_file(path: Path, warn: Warn) -> Iterator[tuple[int, dict[str, Any]]]:
    """Stream each result with the number of its line."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        for line, result in read_json_lines(path, warn):
            yield line, with_nan_restored(result)
        return
    counter: str | None = None
    rows = read_csv_rows(
        path,
        warn,
        known_columns=COUNTERS,
        text_columns=TEXT_KEYS,
        other_columns=(*PLUMBING_KEYS, "episodes_total", "step", "time_this_iter_s"),
    )
    for line, row in rows:
        counter = counter or next((name for name in COUNTERS if name in row), None)
        if counter and not isinstance(row.get(counter), int | float):
            warn(f"{path}, line {line}: left out a row that has no number for {counter}")
        else:
            yield line, row


def with_nan_restored(result: dict[str, Any]) -> dict[str, Any]:
    """Tune writes a NumPy float32 NaN as the string "null", which would hide a diverged trial."""
    pending = [result]
    while pending:
        values = pending.pop()
        for key, value in values.items():
            if value == "null":
                values[key] = math.nan
            elif isinstance(value, dict) and key != "config":
                pending.append(value)
    return result
