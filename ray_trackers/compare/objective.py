"""Choose the metric and the direction that the trials are ranked by."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from ray_trackers.compare.model.directions import guess_direction
from ray_trackers.ranking.rule import Objective
from ray_trackers.readers.entries import Entry
from ray_trackers.readers.errors import ReadError, Warn, listed
from ray_trackers.readers.journal_runs import goals_of
from ray_trackers.readers.runs import Direction

#: Stands in where the runs name no goal and have reported nothing, as when all of them failed.
NO_METRIC = "value"
_HELD_OUT = re.compile(r"(?<![a-z])(dev|eval|val(id|idation)?)(?![a-z])", re.IGNORECASE)
#: These may well be the objective, although they do not say which way is better.
_SCORE = re.compile(r"(?<![a-z])(fitness|metric|objective|score)$", re.IGNORECASE)
#: RLlib's mean reward for an episode, from its newest name to its oldest.
_RLLIB_REWARDS = [
    f"{prefix}{name}"
    for prefix in ("", "evaluation/")
    for name in (
        "env_runners/episode_return_mean",
        "env_runner_results/episode_return_mean",
        "episode_reward_mean",
        "env_runners/episode_reward_mean",
        "sampler_results/episode_reward_mean",
    )
]
#: RLlib's losses say how far the policy moved, and nothing of how good it is.
_RLLIB_LEARNER = ("info/learner/", "learners/", "learner_results/")


def choose_objective(
    entries: list[Entry],
    metric: str | None,
    mode: Direction | None,
    metrics: Callable[[], Collection[str]],
    warn: Warn,
) -> tuple[Objective, bool]:
    """Return it, and whether its mode is known. `metrics` is called only if nothing names one."""
    metric = metric or declared_metric(entries) or _likeliest(metrics(), warn)
    return objective_for(entries, metric, mode)


def objective_for(
    entries: list[Entry], metric: str, mode: Direction | None
) -> tuple[Objective, bool]:
    goals = _merged([goals_of(info) for entry in entries for info in entry.journals.values()])
    sweeps = list({entry.sweep.directory: entry.sweep for entry in entries}.values())
    ours = _merged([goals_of(info) for sweep in sweeps for info in sweep.journals.values()])
    tunes = {sweep.tune.metric: sweep.tune.mode for sweep in sweeps if sweep.tune.metric}
    mode = mode or goals.get(metric) or ours.get(metric) or tunes.get(metric)
    mode = mode or guess_direction(metric)
    return Objective.of(metric, mode or "min", goals), mode is not None


def _merged(goals: list[dict[str, Direction]]) -> dict[str, Direction]:
    merged: dict[str, Direction] = {}
    for each in goals:
        for name, direction in each.items():
            merged.setdefault(name, direction)
    return merged


def declared_metric(entries: list[Entry]) -> str | None:
    """Return the metric that the sweeps name: a callback's first goal, else Tune's own."""
    named: dict[Path, list[str]] = defaultdict(list)
    for entry in entries:
        named[entry.sweep.directory] += [n for info in entry.journals.values() for n in info.goals]
    for sweep in {entry.sweep.directory: entry.sweep for entry in entries}.values():
        named[sweep.directory] += [name for info in sweep.journals.values() for name in info.goals]
        named[sweep.directory] += [sweep.tune.metric] if sweep.tune.metric else []
    firsts = {names[0] for names in named.values() if names}
    if len(firsts) > 1:
        raise ReadError(
            f"the sweeps have different goals: {listed(firsts)}. Choose one with --metric."
        )
    return next(iter(firsts), None)


def _likeliest(metrics: Collection[str], warn: Warn) -> str:
    """Take a metric only if it has no rival. Raise `ReadError`, with the candidates, if it has."""
    if not metrics:
        return NO_METRIC
    candidates = _candidates(metrics)
    if not candidates:
        raise ReadError(
            "the runs name no goal. Say what to rank them by, with --metric and --mode. "
            f"Their metrics: {listed(metrics)}."
        )
    if len(candidates) > 1:
        raise ReadError(
            f"the runs name no goal, and it could be any of: {listed(candidates)}. "
            "Say what to rank them by, with --metric and --mode."
        )
    [chosen] = candidates
    if len(metrics) > 1:
        warn(f"the runs name no goal, so they are ranked by {chosen}. Choose another with --metric")
    return chosen


def _candidates(metrics: Collection[str]) -> list[str]:
    if rewards := [name for name in _RLLIB_REWARDS if name in metrics]:
        return rewards[:1]
    if len(metrics) == 1:
        return list(metrics)
    measures = [
        name
        for name in metrics
        if guess_direction(name) or _SCORE.search(name)
        if not name.startswith(_RLLIB_LEARNER)
    ]
    if not any(map(guess_direction, measures)):
        return []
    return [name for name in measures if _HELD_OUT.search(name)] or measures
