"""`ray_trackers.load`: what `report` knows, for use in Python."""

from __future__ import annotations

import contextlib
import functools
import os
import posixpath
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas

from ray_trackers.common.remote import RemoteFolder
from ray_trackers.events.routing import ATTEMPT
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.journal.status import status_of
from ray_trackers.ranking.rule import Mode
from ray_trackers.readers.errors import ReadError
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.histories import read_rows
from ray_trackers.readers.runs import as_number
from ray_trackers.readers.sources import journals_of
from ray_trackers.report.building import opened, report_of
from ray_trackers.report.model import Report, Trial
from ray_trackers.sinks.links import links_to

_TRIAL_COLUMNS = ("rank", "name", "id", "value", "status", "step", "iterations", "seconds")
_HISTORY_COLUMNS = ("trial", "axis", "step")


@dataclass(frozen=True)
class TrackedRun:
    """A run in a tracker. What the tracker has not told yet, or does not have, is None."""

    id: str | None
    url: str | None


@dataclass(frozen=True)
class Winner:
    """The result that the best trial is ranked by. All fields are of that one result."""

    name: str
    id: str | None
    value: float
    step: float | None
    #: By flat key, with secrets hidden.
    config: dict[str, Any]
    #: A path or a URI. None if the result came with none, or it was deleted or written over.
    checkpoint: str | None
    #: By tracker, such as "mlflow". A second one of a kind is "mlflow-2".
    runs: dict[str, TrackedRun]


class Results:
    """A sweep's results. `docs/report.md` describes the columns."""

    def __init__(self, location: str, report: Report, best: Winner | None) -> None:
        self._location, self._report = location, report
        self.metric, self.mode = report.objective.metric, report.objective.mode
        #: None while no trial has a value. With `over`, the best trial of the best config.
        self.best = best
        #: What was left out or assumed.
        self.notes = report.notes

    @functools.cached_property
    def trials(self) -> pandas.DataFrame:
        """One row for each trial, best first."""
        return pandas.DataFrame(
            {name: getattr(trial, name) for name in (*_TRIAL_COLUMNS, "directory")}
            | _prefixed("config/", trial.config)
            | _prefixed("last/", trial.metrics)
            for trial in self._report.trials
        )

    @functools.cached_property
    def configs(self) -> pandas.DataFrame:
        """With `over`: one row for each config, best first."""
        if self._report.over is None:
            raise ValueError("configs are ranked only with `over`, as in load(path, over='seed')")
        return pandas.DataFrame(
            {"rank": group.rank, **asdict(group.average)}
            | {"trials": [trial.name for trial in group.trials]}
            | _prefixed("config/", group.config)
            for group in self._report.groups
        )

    @functools.cached_property
    def history(self) -> pandas.DataFrame:
        """One row for each result. It can be large, so it is read when it is first used."""
        focus, frames = Focus(lambda name: name in (self.metric, ATTEMPT)), []
        with opened(self._location) as place:
            for trial in self._report.trials:
                # A trial that cannot be read has a note already.
                with contextlib.suppress(ReadError):
                    frames += [_history_of(trial, place, focus)] if trial.source else []
        filled = [frame for frame in frames if len(frame)]
        empty = pandas.DataFrame(columns=_HISTORY_COLUMNS)
        return pandas.concat(filled, ignore_index=True) if filled else empty

    def __repr__(self) -> str:
        best = f"{self.best.name} with {self.best.value}" if self.best else "none yet"
        return f"<Results of {len(self._report.trials)} trials by {self.metric}; best: {best}>"


def load(
    path: str | os.PathLike[str],
    metric: str | None = None,
    mode: Mode | None = None,
    over: str | None = None,
) -> Results:
    """Read and rank whatever `ray-trackers report` reads, also while it is being written.

    Args:
        path: A directory or a URI: of a sweep, of one run, or one that holds runs.
        metric: What trials are ranked by. The default is the goal.
        mode: "min" or "max". The default is the goal's.
        over: A config key, such as "seed". Configs are then ranked by their mean across it.

    Raises:
        ValueError: If there is nothing to rank, or the metric or its mode would be a guess.
    """
    if mode not in (None, "min", "max"):
        raise ValueError(f"mode must be 'min' or 'max', not {mode!r}")
    location = os.fspath(path)
    with opened(location) as place:
        report = report_of(place, metric, mode, over)
        best = report.best
        if over is not None:
            best = report.best_group.trials[0] if report.best_group else None
        winner = _winner(best, place) if best else None
        return Results(place.uri or str(place.root), report, winner)


def _winner(trial: Trial, place: Checkout) -> Winner:
    assert trial.value is not None
    checkpoint, runs = _checkpoint(trial, place), _tracked_runs(trial, place)
    return Winner(trial.name, trial.id, trial.value, trial.step, trial.config, checkpoint, runs)


def _checkpoint(trial: Trial, place: Checkout) -> str | None:
    if trial.checkpoint is None:
        return None
    path = os.path.normpath(place.root / trial.checkpoint)
    if place.uri is None:
        return path if os.path.isdir(path) else None
    name = posixpath.normpath(trial.checkpoint)
    return place.shown(path) if RemoteFolder.from_uri(place.uri).files(name) else None


def _tracked_runs(trial: Trial, place: Checkout) -> dict[str, TrackedRun]:
    runs: dict[str, TrackedRun] = {}
    if trial.source is None or trial.source.kind != "ray_trackers":
        return runs
    directory, journals = journals_of(place.root / trial.source.path)
    for name, info in journals.items():
        status = status_of(journal := Journal.of(directory, name))
        for destination in (each.destination for each in status.deliveries) if status else ():
            kind, state = destination.kind, _sink_state(CursorFile(journal, destination.id), place)
            if links := links_to(destination, info, state, place.shown(directory)):
                number = sum(key.startswith(kind) for key in runs) + 1
                key = f"{kind}-{number}" if number > 1 else kind
                runs[key] = TrackedRun(links.run_id, links.run_url)
    return runs


def _sink_state(cursor: CursorFile, place: Checkout) -> dict[str, Any]:
    """The copy of a remote sweep has no cursors, as only the winner's are needed."""
    if place.uri is None:
        return cursor.load().state
    name = Path(cursor.path).relative_to(place.root).as_posix()
    return dict((RemoteFolder.from_uri(place.uri).read_json(name) or {}).get("state", {}))


def _history_of(trial: Trial, place: Checkout, focus: Focus) -> pandas.DataFrame:
    assert trial.source is not None
    rows = []
    for step, axis, values, _ in read_rows(
        trial.source._replace(path=place.root / trial.source.path), focus
    ):
        row: dict[str, Any] = {"trial": trial.name, "axis": axis, "step": step}
        for name, value in values:
            if value is not None and (name, value) != ("step", step):
                number = as_number(value)
                column = f"metrics/{name}" if name in _HISTORY_COLUMNS else name
                row[column] = value if number is None else number
        rows.append(row)
    return pandas.DataFrame(rows)


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {prefix + key: value for key, value in values.items()}
