"""What Lightning's `CSVLogger` writes: `metrics.csv` and `hparams.yaml`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ray_trackers.readers.csv_files import column_names, read_csv_rows
from ray_trackers.readers.errors import PassOver, ReadError, Warn, listed
from ray_trackers.readers.hparams import read_hparams
from ray_trackers.readers.runs import Row, TrainingLog, as_step
from ray_trackers.readers.tune_files import COUNTERS, read_trial_config

METRICS = "metrics.csv"
HPARAMS = "hparams.yaml"
_COUNTERS = ("step", "epoch")


def is_lightning_run(directory: Path, pass_over: PassOver) -> bool:
    """Tell whether it is one, and say why not where it has the table."""
    table, has_hparams = directory / METRICS, (directory / HPARAMS).is_file()
    if not table.is_file():
        return False
    with contextlib.suppress(ReadError):
        if has_hparams or is_lightning_table(table):
            return True
    pass_over(table, "tables that have no step column")
    return False


def is_lightning_table(path: Path) -> bool:
    """Tell it from a table of Tune's that someone has named `metrics.csv`."""
    names = column_names(path, (*_COUNTERS, *COUNTERS))
    return "step" in names and not set(names) & set(COUNTERS)


def read_lightning_log(path: Path, warn: Warn) -> TrainingLog:
    """Read a `version_N` directory, or the table in one."""
    table = path / METRICS if path.is_dir() else path
    hparams = table.with_name(HPARAMS)
    config = read_hparams(hparams) if hparams.is_file() else read_trial_config(table.parent)
    return TrainingLog(table, config, partial(_rows, table, warn))


def _rows(table: Path, warn: Warn) -> Iterator[Row]:
    """Each call of the logger is one row, in which all other columns are empty."""
    if (names := column_names(table, _COUNTERS)) and "step" not in names:
        raise ReadError(f"{table}: has no column named step, only {listed(names)}")
    furthest = -math.inf
    for line, values in read_csv_rows(table, warn, known_columns=_COUNTERS):
        step = as_step(values.pop("step", None))
        if step is None:
            warn(f"{table}, line {line}: left out a row that has no number for step")
            continue
        if step < furthest:
            # A second `Trainer`, as for a test, counts from 0 again, and that undoes no epoch.
            values.pop("epoch", None)
        furthest = max(furthest, step)
        yield Row(step, "step", values.items(), line)
