"""Failed trials, grouped by their error."""

from __future__ import annotations

import re
from collections import defaultdict

from ray_trackers.report.model import FailureGroup, Parameter, Trial

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_FRAME = re.compile(r'\s+File "(?:.*[/\\])?(?P<file>.*)", line (?P<line>\d+)')
_HEADINGS = ("Traceback (most recent call last)", "ray::")
_BARE_TYPE = re.compile(r"[\w.]+:?")
#: What differs between two cases of one error: paths, ids, addresses, measurements and sizes.
#: A small whole number does not count, since it is often a code, as in `HTTP 401`.
_PARTICULARS = re.compile(
    r"(?<![\w.])/\S+|\b(0x)?[0-9a-f]{8,}\b|-?\d+\.\d+(e[+-]?\d+)?|-?\d+e[+-]?\d+|\d{4,}"
    r"|\d+(?= ?([kKMGT]i?B|bytes)\b)"
)
_LONGEST = 300
_TRACEBACK_LINES = 60


def group_failures(trials: list[Trial], parameters: list[Parameter]) -> list[FailureGroup]:
    """Return the largest group first."""
    by_pattern: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in sorted(trials, key=lambda trial: trial.name):
        if trial.status == "failed":
            error = error_of(trial)
            by_pattern[_PARTICULARS.sub("#", error)][error].append(trial)
    groups = []
    for messages in by_pattern.values():
        members = [trial for each in messages.values() for trial in each]
        groups.append(FailureGroup(dict(messages), members, _shared(members, parameters)))
    return sorted(groups, key=lambda group: len(group.trials), reverse=True)


def traceback_lines(trial: Trial) -> list[str]:
    """Return the end of the traceback, without terminal colours."""
    return [line.expandtabs() for line in _lines(trial)[-_TRACEBACK_LINES:]]


def error_of(trial: Trial) -> str:
    """Return the line that names the last exception, or else the first, as of a dead actor.

    Where that line says too little, what follows it or the place that raised is added.
    """
    lines = _lines(trial)
    frames = {number: found for number, line in enumerate(lines) if (found := _FRAME.match(line))}
    last_frame = max(frames, default=0)
    starts = (
        number
        for number, line in enumerate(lines[last_frame:], start=last_frame)
        if line[:1].strip() and not line.startswith(_HEADINGS)
    )
    if (start := next(starts, None)) is None:
        return "No error was recorded"
    error, *rest = filter(None, map(str.strip, lines[start:]))
    if error.endswith(":") and rest:
        error = f"{error} {rest[0]}"
    elif frames and _BARE_TYPE.fullmatch(error):
        frame = frames[last_frame]
        source = f": {lines[last_frame + 1].strip()}" if last_frame + 1 < start else ""
        error = f"{error.rstrip(':')} at {frame['file']}:{frame['line']}{source}"
    half = _LONGEST // 2
    return error if len(error) <= _LONGEST else f"{error[:half]}…{error[-half:]}"


def _lines(trial: Trial) -> list[str]:
    return _COLOURS.sub("", trial.traceback or "").splitlines()


def _shared(group: list[Trial], parameters: list[Parameter]) -> dict[str, object]:
    first, *others = (trial.config for trial in group)
    return {
        key: first[key]
        for key in (parameter.key for parameter in parameters)
        if others and key in first and all(other.get(key, ...) == first[key] for other in others)
    }
