"""Failed trials, grouped by their error."""

from __future__ import annotations

import re
from collections import defaultdict

from ray_trackers.report.model import FailureGroup, Parameter, Trial

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_FRAME = re.compile(r'\s+File ".*", line \d+')
_HEADINGS = ("Traceback (most recent call last)", "ray::")
#: What differs between two cases of one error: sizes, ids, addresses and paths.
_PARTICULARS = re.compile(r"(?<![\w.])/\S+|\b(0x)?[0-9a-f]{8,}\b|-?\d+(\.\d+)?(e[+-]?\d+)?")
_LONGEST = 300


def group_failures(trials: list[Trial], parameters: list[Parameter]) -> list[FailureGroup]:
    """Return the largest group first."""
    groups: dict[str, list[Trial]] = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.name):
        if trial.status == "failed":
            groups[_PARTICULARS.sub("#", error_of(trial))].append(trial)
    ordered = sorted(groups.values(), key=len, reverse=True)
    return [
        FailureGroup(error_of(group[0]), group, _shared(group, parameters)) for group in ordered
    ]


def plain_traceback(trial: Trial) -> str:
    return _COLOURS.sub("", trial.traceback or "")


def error_of(trial: Trial) -> str:
    """Return the line that names the last exception, or else the first, as of a dead actor."""
    lines = plain_traceback(trial).splitlines()
    last_frame = max((number for number, line in enumerate(lines) if _FRAME.match(line)), default=0)
    said = (line.rstrip() for line in lines[last_frame:] if line[:1].strip())
    error = next((line for line in said if not line.startswith(_HEADINGS)), "No error was recorded")
    return error if len(error) <= _LONGEST else f"{error[:_LONGEST]}…"


def _shared(group: list[Trial], parameters: list[Parameter]) -> dict[str, object]:
    first, *others = (trial.config for trial in group)
    return {
        key: first[key]
        for key in (parameter.key for parameter in parameters)
        if others and key in first and all(other.get(key, ...) == first[key] for other in others)
    }
