"""Choose the metric and the direction that the trials are ranked by."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

from ray_trackers.compare.model.directions import guess_direction
from ray_trackers.readers.errors import ReadError, Warn, listed
from ray_trackers.readers.journal_runs import goals_of
from ray_trackers.readers.runs import Direction
from ray_trackers.report.finding import Entry
from ray_trackers.report.model import Objective

#: Stands in where the runs name no goal and have reported nothing, as when all of them failed.
NO_METRIC = "value"
_HELD_OUT = re.compile(r"(?<![a-z])(dev|eval|val(id|idation)?)(?![a-z])", re.IGNORECASE)


def choose_objective(
    entries: list[Entry],
    metric: str | None,
    mode: Direction | None,
    metrics: Callable[[], Collection[str]],
    warn: Warn,
) -> tuple[Objective, bool]:
    """Return it, and whether its mode is known. `metrics` is called only if nothing names one."""
    goals = _merged([goals_of(info) for entry in entries for info in entry.journals.values()])
    sweeps = list({entry.sweep.directory: entry.sweep for entry in entries}.values())
    ours = _merged([goals_of(info) for sweep in sweeps for info in sweep.journals.values()])
    tunes = {sweep.tune.metric: sweep.tune.mode for sweep in sweeps if sweep.tune.metric}
    metric = metric or next(iter([*goals, *ours, *tunes]), None) or _likeliest(metrics(), warn)
    mode = mode or goals.get(metric) or ours.get(metric) or tunes.get(metric)
    mode = mode or guess_direction(metric)
    # As the callbacks choose the best trial: a goal by its best value, else as Tune does.
    at_best = goals.get(metric) == mode and mode is not None
    return Objective(metric, mode or "min", "best" if at_best else "last"), mode is not None


def _merged(goals: list[dict[str, Direction]]) -> dict[str, Direction]:
    merged: dict[str, Direction] = {}
    for each in goals:
        for name, direction in each.items():
            merged.setdefault(name, direction)
    return merged


def _likeliest(metrics: Collection[str], warn: Warn) -> str:
    if not metrics:
        return NO_METRIC
    if len(metrics) == 1:
        return next(iter(metrics))
    candidates = [name for name in metrics if guess_direction(name)]
    if not candidates:
        raise ReadError(
            "the runs name no goal. Say what to rank them by, with --metric and --mode. "
            f"Their metrics: {listed(metrics)}."
        )
    chosen = min(
        candidates,
        key=lambda name: (not _HELD_OUT.search(name), "loss" not in name, name.count("/"), name),
    )
    warn(f"the runs name no goal, so they are ranked by {chosen}. Choose another with --metric")
    return chosen
