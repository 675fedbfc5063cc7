"""A plain Tune or RLlib trial as a run."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ray_trackers.readers.configs import flatten_config
from ray_trackers.readers.errors import Notes, Warn
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.moments import Moments
from ray_trackers.readers.runs import (
    Collector,
    LoggedRun,
    Row,
    RunMetadata,
    as_number,
    as_step,
    leaves,
)
from ray_trackers.readers.tune_files import read_result_file, read_trial_config

_AXES = ("timesteps_total", "training_iteration", "step")


def read_tune_run(path: Path, results: Path, focus: Focus, warn: Warn) -> LoggedRun:
    return TuneReader(path, results, focus).read(warn)


class TuneReader:
    """Reads a trial's file of results. A subclass can have each `read` take what is new."""

    def __init__(self, path: Path, results: Path, focus: Focus) -> None:
        self._path, self._file, self._focus = path, results, focus
        self._collector = Collector(results, self._all_rows)
        self._notes = Notes()
        self._start()

    def _start(self) -> None:
        self._axis, self._step, self._count = "", 0.0, 0
        self._metadata = RunMetadata()
        self._moments = Moments(self._metadata.moments)

    def read(self, warn: Warn) -> LoggedRun:
        run = LoggedRun(self._path, "tune", from_tune=True)
        run.series = self._collector.extend(self.rows(), self._notes.add)
        for note in self._notes.sentences():
            warn(note)
        run.metadata = self._metadata
        run.config = flatten_config(read_trial_config(self._file.parent))
        if (trial_id := run.metadata.latest.get("trial_id")) not in (None, "default"):
            run.metadata.id = str(trial_id)
        return run.copy()

    def rows(self) -> Iterator[Row]:
        for line, result in self._results():
            self._count += 1
            axis = self._axis = self._axis or _axis_of(result)
            reported = self._count if axis == "result" else as_step(result.get(axis))
            step = self._step = self._step if reported is None else reported
            config = result.pop("config", None)
            values = dict(leaves(result)) if dict in map(type, result.values()) else result
            self._metadata.update(values, as_number(values.get("timestamp")))
            metrics = self._focus.of(values, from_tune=True)
            then = config if isinstance(config, dict) else {}
            self._moments.add(step, axis, metrics, values, then)
            yield Row(step, axis, metrics, line)

    def _results(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return read_result_file(self._file, self._notes.add)

    def _all_rows(self) -> Iterator[Row]:
        self._start()
        return self.rows()


def _axis_of(result: dict[str, Any]) -> str:
    # Some trainables report `timesteps_total` as None or 0 from start to end.
    axis = next((name for name in _AXES if as_step(result.get(name))), "")
    return axis or next((name for name in _AXES if as_step(result.get(name)) == 0), "result")
