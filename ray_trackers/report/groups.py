"""`--over`: the trials that differ only in one key, such as the seed, ranked together."""

from __future__ import annotations

from collections import defaultdict

from ray_trackers.ranking.averages import average
from ray_trackers.ranking.rule import Objective, can_win
from ray_trackers.readers.errors import ReadError, Warn, suggest
from ray_trackers.report.model import Group, Parameter, Trial
from ray_trackers.report.parameters import as_text


def full_key(over: str, trials: list[Trial]) -> str:
    """Take `seed` for `train_loop_config/seed` too, where only one key ends so."""
    keys = set().union(*(trial.config for trial in trials))
    found = [over] if over in keys else [key for key in keys if key.endswith(f"/{over}")]
    if len(found) != 1:
        raise ReadError(f"{over!r} is not one key of the trials' configs. {suggest(over, keys)}")
    return found[0]


def ranked_groups(
    trials: list[Trial], parameters: list[Parameter], over: str, objective: Objective, warn: Warn
) -> list[Group]:
    """`trials` come best first, and so do each group's."""
    # A label, such as an `output_dir`, differs in every trial and would part them all.
    keys = [each.key for each in parameters if each.key != over and not each.is_label]
    members: dict[tuple[str, ...], list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.config:
            members[tuple(_told_apart(trial, key) for key in keys)].append(trial)
    groups = [
        Group(
            config={key: alike[0].config[key] for key in keys if key in alike[0].config},
            trials=alike,
            average=average([trial.value for trial in alike]),
        )
        for alike in members.values()
    ]
    groups.sort(key=lambda each: objective.sort_key(each.average.mean, each.trials[0].name))
    ranks: dict[float, int] = {}
    for place, group in enumerate(groups, start=1):
        if can_win(mean := group.average.mean):
            group.rank = ranks.setdefault(mean, place)
    if len(groups) > 1 and all(len(group.trials) == 1 for group in groups):
        warn(f"no two trials differ in {over} alone, so each mean is of one trial")
    elif groups and 0 < groups[0].average.count < max(each.average.count for each in groups):
        warn(f"the best config has a value for fewer of {over} than others have")
    return groups


def _told_apart(trial: Trial, key: str) -> str:
    return repr(as_text(trial.config[key])) if key in trial.config else ""
