"""Failed trials, grouped by their error."""

from __future__ import annotations

from collections import defaultdict

from ray_trackers.common.tracebacks import error_in, pattern_of, plain_lines
from ray_trackers.report.model import FailureGroup, Parameter, Trial

_TRACEBACK_LINES = 60


def group_failures(trials: list[Trial], parameters: list[Parameter]) -> list[FailureGroup]:
    """Return the largest group first."""
    by_pattern: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in sorted(trials, key=lambda trial: trial.name):
        if trial.status == "failed":
            error = error_of(trial)
            by_pattern[pattern_of(error)][error].append(trial)
    groups = []
    for messages in by_pattern.values():
        members = [trial for each in messages.values() for trial in each]
        groups.append(FailureGroup(dict(messages), members, _shared(members, parameters)))
    return sorted(groups, key=lambda group: len(group.trials), reverse=True)


def traceback_lines(trial: Trial) -> list[str]:
    """Return the end of the traceback, without terminal colours."""
    return [line.expandtabs() for line in plain_lines(trial.traceback or "")[-_TRACEBACK_LINES:]]


def error_of(trial: Trial) -> str:
    return error_in(trial.traceback or "")


def _shared(group: list[Trial], parameters: list[Parameter]) -> dict[str, object]:
    first, *others = (trial.config for trial in group)
    return {
        key: first[key]
        for key in (parameter.key for parameter in parameters)
        if others and key in first and all(other.get(key, ...) == first[key] for other in others)
    }
