"""The one result of a stored run that it is ranked by."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ray_trackers.ranking.rule import BEST, BEST_STEP, Objective, Score
from ray_trackers.readers.configs import flatten_config
from ray_trackers.readers.entries import Entry
from ray_trackers.readers.moments import Moment
from ray_trackers.readers.runs import LoggedRun, as_number
from ray_trackers.readers.series import Point


@dataclass(frozen=True)
class StoredScore(Score):
    iteration: float | None = None
    #: Relative to the run's directory. It may have been deleted since.
    checkpoint: str | None = None


def score_of(run: LoggedRun, objective: Objective) -> StoredScore | None:
    if (judged := _judged(run, objective)) is None:
        return None
    (step, value), moment = judged
    if moment is None:
        return StoredScore(value, step, run.config)
    then = flatten_config(moment.config)
    config = {key: then.get(key, latest) for key, latest in run.config.items()}
    return StoredScore(value, step, config, as_number(moment.iteration), moment.checkpoint)


def point_of(run: LoggedRun, objective: Objective) -> Point | None:
    return judged[0] if (judged := _judged(run, objective)) else None


def name_of(entry: Entry, run: LoggedRun) -> str:
    """Return the trial's name, by which equal values are put in order."""
    if run.metadata.name or entry.state:
        return run.metadata.name or (entry.state.name if entry.state else "")
    return _name_from(entry.directory, run.metadata.id)


def _judged(run: LoggedRun, objective: Objective) -> tuple[Point, Moment | None] | None:
    metric, summary, moments = objective.metric, run.metadata.summary, run.metadata.moments
    if (series := run.series.get(metric)) is None:
        return None
    if objective.at == "last":
        return series.last, moments.get((metric, series.axis))
    # The callback's own figure also covers steps that PBT or a retry has since gone back on.
    value, step = (as_number(summary.get(prefix + metric)) for prefix in (BEST, BEST_STEP))
    if value is None or run.goals.get(metric) != objective.mode:
        return series.best(objective.mode), None
    point = Point(series.last.step if step is None else step, value)
    return point, moments.get((BEST + metric, ""))


def _name_from(directory: Path, trial_id: str | None) -> str:
    """Tune's directories start with the trial's name, and go on with its config and date."""
    before, found, _ = directory.name.partition(trial_id) if trial_id else ("", "", "")
    return before + found if found else directory.name
