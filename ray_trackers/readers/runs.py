"""`LoggedRun`, which every reader returns, and the helpers that the readers share."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ray_trackers.events.records import Status
from ray_trackers.ranking.rule import Mode
from ray_trackers.readers.configs import flatten_config
from ray_trackers.readers.errors import Warn, listed
from ray_trackers.readers.moments import Moment
from ray_trackers.readers.series import Restart, Series

Direction = Mode
Kind = Literal[
    "ray_trackers", "tune", "jsonl", "ludwig", "lightning", "transformers", "tensorboard"
]

_NUMBER = re.compile(
    r"[+-]?((0|[1-9][0-9]*)(\.[0-9]+)?(e[+-]?[0-9]{1,3})?|nan|inf|infinity)", re.IGNORECASE
)


#: How the note on a restart ends.
REPLACED = "the values logged later replace the earlier ones"
_TUNES_AXES = ("training_iteration", "timesteps_total")


@dataclass
class RunMetadata:
    """A run's name, status and times, as far as its own files record them."""

    name: str | None = None
    id: str | None = None
    #: None if they record no end.
    status: Status | None = None
    #: Of the last attempt that failed.
    traceback: str | None = None
    #: Its tags `stopped_by` and `stop_reason`, if it has them.
    stopped_by: str | None = None
    stop_reason: str | None = None
    #: When it began, and when it was last heard of, in seconds since the epoch.
    started: float | None = None
    updated: float | None = None
    #: When its last result came.
    reported: float | None = None
    #: The sum of Tune's `time_this_iter_s`. Its `time_total_s` goes back with a checkpoint.
    seconds: float = 0.0
    #: The last value of each key, whether or not a series is made of it.
    latest: dict[str, Any] = field(default_factory=dict)
    #: Values for the run as a whole, such as the best value of a goal.
    summary: dict[str, Any] = field(default_factory=dict)
    #: See `Moments`.
    moments: dict[tuple[str, str], Moment] = field(default_factory=dict)
    #: The name of its directory may spell out a config value that was hidden.
    is_path_secret: bool = False

    def update(self, values: Mapping[str, Any], at: float | None) -> None:
        self.latest.update(values)
        took = as_number(values.get("time_this_iter_s")) or 0
        self.seconds += took
        if at is not None:
            self.started = self.started or at - took
            self.updated = self.reported = at


@dataclass
class LoggedRun:
    """One run as read from its files: a series for each metric, and its config."""

    path: Path
    kind: str
    series: dict[str, Series] = field(default_factory=dict)
    #: By flat key.
    config: dict[str, Any] = field(default_factory=dict)
    #: None says that a metric has no better direction, whatever its name suggests.
    goals: dict[str, Direction | None] = field(default_factory=dict)
    #: The output feature that each metric belongs to, where a format has them.
    features: dict[str, str] = field(default_factory=dict)
    dataset: str | None = None
    from_tune: bool = False
    metadata: RunMetadata = field(default_factory=RunMetadata)

    def copy(self) -> LoggedRun:
        """Return one whose fields may be set, and whose series renamed, without touching this."""
        metadata = replace(self.metadata, latest=dict(self.metadata.latest))
        return replace(self, series=dict(self.series), metadata=metadata)


class Row(NamedTuple):
    step: float
    axis: str
    values: Iterable[tuple[str, Any]]
    line: int | None = None


@dataclass(frozen=True)
class TrainingLog:
    """A framework's log, row by row."""

    file: Path
    #: Nested.
    config: dict[str, Any]
    rows: Callable[[], Iterable[Row]]
    #: False if the log shows that training did not reach its end.
    finished: bool = True

    def as_run(self, path: Path, kind: Kind, warn: Warn) -> LoggedRun:
        series, config = collect(self.file, self.rows, warn), flatten_config(self.config)
        metadata = RunMetadata(status="finished" if self.finished else "interrupted")
        return LoggedRun(path, kind, series, config, metadata=metadata)


def collect(source: Path, rows: Callable[[], Iterable[Row]], warn: Warn) -> dict[str, Series]:
    """Make a series of each numeric key. `rows` is called again if steps go back."""
    return Collector(source, rows).extend(rows(), warn)


class Collector:
    """Makes series of a log that may grow. `all_rows` reads it from the start."""

    def __init__(self, source: Path, all_rows: Callable[[], Iterable[Row]]) -> None:
        self._source, self._all_rows = source, all_rows
        self._start({})

    def extend(self, rows: Iterable[Row], warn: Warn) -> dict[str, Series]:
        """Take the rows that follow those taken so far, and return the series of them all."""
        self._add(rows)
        if self._restarts() and self._known_restarts:  # Some of those may be void now.
            self._start({})
            self._add(self._all_rows())
        if restarts := self._restarts():
            self._start(restarts)
            self._add(self._all_rows())
        self._note_text(warn)
        series: dict[str, Series] = {}
        # A trial may log a key itself, by batch, and also report it to Tune, by iteration.
        for name, axis in sorted(self._series, key=lambda key: key[1] not in _TUNES_AXES):
            kept = series.setdefault(name, self._series[name, axis])
            if kept.axis != axis:
                warn(
                    f"{self._source}: took {name} by {kept.axis}, and left out its values by {axis}"
                )
        if repeated := [name for name, one in series.items() if one.replaced]:
            warn(f"{self._source}: steps go back or repeat in {listed(repeated)}; {REPLACED}")
        return series

    def _start(self, restarts: Mapping[tuple[str, str], list[Restart]]) -> None:
        self._known_restarts = restarts
        #: By key and axis.
        self._series: dict[tuple[str, str], Series] = {}
        self._first_text: dict[str, tuple[int | None, str]] = {}

    def _restarts(self) -> dict[tuple[str, str], list[Restart]]:
        return {key: one.restarts for key, one in self._series.items() if one.restarts}

    def _add(self, rows: Iterable[Row]) -> None:
        series = self._series
        for step, axis, values, line in rows:
            for name, value in values:
                number = as_number(value)
                if number is not None:
                    if (key := (name, axis)) not in series:
                        series[key] = Series(axis, self._known_restarts.get(key))
                    series[key].add(step, number)
                elif value and isinstance(value, str):
                    self._first_text.setdefault(name, (line, value))

    def _note_text(self, warn: Warn) -> None:
        numeric = {name for name, _ in self._series}
        for name in sorted(self._first_text.keys() & numeric):
            line, text = self._first_text[name]
            place = f"{self._source}, line {line}" if line else self._source
            warn(f"{place}: left out {name} where it is text, such as {text[:40]!r}")
        if others := self._first_text.keys() - numeric:
            warn(f"{self._source}: left out what is text, not a number: {listed(others)}")


def as_number(value: Any) -> float | None:
    """Return `value` as a number if it is one, or spells one, as "NaN" and "1e-05" do."""
    if isinstance(value, float):
        return value
    if isinstance(value, int):
        if value.bit_length() > 1000:  # Beyond a float, so arithmetic on it would raise.
            return math.inf if value > 0 else -math.inf
        return int(value)
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        return float(value)
    return None


def as_step(value: Any) -> float | None:
    number = as_number(value)
    if number is None or not math.isfinite(number):
        return None
    return int(number) if number == int(number) else number


def leaves(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield what is not a dict in nested `values`, under `a/b` keys."""
    pending = [("", iter(values.items()))]
    while pending:
        prefix, items = pending[-1]
        for key, value in items:
            if isinstance(value, dict):
                pending.append((f"{prefix}{key}/", iter(value.items())))
                break
            yield prefix + key, value
        else:
            pending.pop()
