"""Pairing metrics whose names were retyped, as `val_loss` is to `Val Loss` in a spreadsheet."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection

from ray_trackers.readers.errors import Warn, listed
from ray_trackers.readers.runs import LoggedRun


def plain_spelling(name: str) -> str:
    """Return what all spellings of a name have in common."""
    return re.sub(r"[\s_-]", "", name.casefold())


def usual_spellings(names: Collection[str]) -> set[str]:
    """Keep one spelling of each name: the one that a program would have written."""
    ordered = sorted(names, key=lambda name: (_capitals_and_spaces(name), name), reverse=True)
    return set({plain_spelling(name): name for name in ordered}.values())


def adopt_spelling(run: LoggedRun, metric: str, warn: Warn) -> None:
    """If a run has `metric` only under another spelling, rename it, so that it can be ranked."""
    alike = [name for name in run.series if plain_spelling(name) == plain_spelling(metric)]
    if len(alike) == 1 and alike != [metric]:
        run.series[metric] = run.series.pop(alike[0])
        run.metadata.latest.pop(alike[0], None)
        warn(f"{run.path}: took its {alike[0]} for {metric}")


def unify_spellings(
    base: LoggedRun, experimental: LoggedRun, warn: Warn, asked_for: Collection[str]
) -> None:
    """Give one name to two metrics that each lack a partner and differ only in case and spaces."""
    unpaired: dict[str, list[tuple[str, LoggedRun]]] = defaultdict(list)
    for run, other in ((base, experimental), (experimental, base)):
        for name in run.series.keys() - other.series.keys():
            unpaired[plain_spelling(name)].append((name, run))
    renamed = []
    for alike in unpaired.values():
        if len(alike) == 2 and alike[0][1] is not alike[1][1]:
            (kept, _), (retyped, run) = sorted(
                alike, key=lambda each: (each[0] not in asked_for, _capitals_and_spaces(each[0]))
            )
            run.series[kept] = run.series.pop(retyped)
            if retyped in run.goals:
                run.goals[kept] = run.goals.pop(retyped)
            renamed.append(f"{retyped} for {kept}")
    if renamed:
        warn(f"took names that differ only in case or spacing for one: {listed(renamed)}")


def _capitals_and_spaces(name: str) -> int:
    return sum(character.isupper() or character == " " for character in name)
