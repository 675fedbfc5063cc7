"""Telling the latest sweep in a directory from earlier ones that ran under the same name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Roster(NamedTuple):
    """The trials that one of our sweep journals, or one of Tune's state files, knows."""

    started: float
    trial_ids: frozenset[str]


def ids_of_earlier_sweeps(rosters: Iterable[Roster]) -> set[str]:
    """Rosters that share a trial are one sweep's: of another callback, or from before a restore."""
    left = sorted((each for each in rosters if each.trial_ids), key=lambda each: each.started)
    latest = set(left.pop().trial_ids) if left else set()
    while joined := [each for each in left if each.trial_ids & latest]:
        latest.update(*(each.trial_ids for each in joined))
        left = [each for each in left if each not in joined]
    return set().union(*(each.trial_ids for each in left))
