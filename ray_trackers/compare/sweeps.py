"""Choosing the best trial of a sweep."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ray_trackers.compare.errors import CompareError
from ray_trackers.compare.model.directions import guess_direction
from ray_trackers.compare.model.findings import At
from ray_trackers.compare.spellings import adopt_spelling
from ray_trackers.readers.errors import Notes, Warn, listed, suggest
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.folders import Found
from ray_trackers.readers.runs import Direction, LoggedRun
from ray_trackers.readers.sources import read_run


class _Candidate(NamedTuple):
    cost: float
    run: LoggedRun
    notes: Notes


def best_trial(
    sweep: Path,
    trials: list[Found],
    metric: str | None,
    goals: Mapping[str, Direction],
    at: At,
    focus: Focus,
    warn: Warn,
) -> tuple[LoggedRun, str]:
    """Return the best trial and how it was chosen, holding at most two in memory."""
    best: _Candidate | None = None
    troubled: dict[Path, str] = {}
    direction: Direction | None = None
    names: set[str] = set()
    unranked = []
    for trial in trials:
        notes = Notes()
        run = read_run(trial, focus, notes.add)
        if metric:
            adopt_spelling(run, metric, notes.add)
        if sentences := notes.sentences():
            troubled[run.path] = sentences[0]
        names.update(run.series)
        metric = metric or _only_goal(run)
        if metric is None or metric not in run.series:
            unranked.append(run.path.name)
            continue
        direction = direction or _direction(sweep, metric, run, goals)
        series = run.series[metric]
        value = (series.best(direction) if at == "best" else series.last).value
        cost = value if direction == "min" else -value
        if math.isnan(cost):
            unranked.append(run.path.name)
        elif best is None or cost < best.cost:
            best = _Candidate(cost, run, notes)
    if metric is None:
        raise CompareError(
            f"{sweep}: holds {len(trials)} runs. Say which is best with --metric and --mode, "
            f"or give the directory of one. Its metrics: {listed(names)}."
        )
    if best is None:
        hint = "It is NaN in all that have it." if metric in names else suggest(metric, names)
        raise CompareError(f"{sweep}: no trial has a value for {metric!r}. {hint}")
    for note in best.notes.sentences():
        warn(note)
    if others := [note for path, note in troubled.items() if path != best.run.path]:
        warn(f"{sweep}: {len(others)} of the other trials had notes too, such as: {others[0]}")
    if unranked:
        warn(f"{sweep}: passed over trials whose {metric} is missing or NaN: {listed(unranked)}")
    extreme = "lowest" if direction == "min" else "highest"
    return best.run, f"{extreme} {at} {metric} of {len(trials)} trials"


def _only_goal(run: LoggedRun) -> str | None:
    declared = [name for name, direction in run.goals.items() if direction]
    return declared[0] if len(declared) == 1 else None


def _direction(
    sweep: Path, metric: str, run: LoggedRun, goals: Mapping[str, Direction]
) -> Direction:
    direction = {**run.goals, **goals}.get(metric, guess_direction(metric))
    if direction is None:
        raise CompareError(
            f"{sweep}: is a lower or a higher {metric} better? Add --mode min or --mode max."
        )
    return direction
