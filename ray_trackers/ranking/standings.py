"""Which trial leads a sweep that is still running."""

from __future__ import annotations

from dataclasses import dataclass

from ray_trackers.ranking.rule import Objective, Score, SortKey, can_win


@dataclass(frozen=True)
class Standing:
    id: str
    name: str
    score: Score


class Standings:
    """Each trial's score. It may get worse, as a last value does."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._entries: dict[str, tuple[SortKey, str, Standing]] = {}
        #: None while it has to be looked for.
        self._first: tuple[SortKey, str, Standing] | None = None

    def set(self, trial_id: str, name: str, score: Score | None) -> None:
        first = self._first
        if score is None or not can_win(score.value):
            self._entries.pop(trial_id, None)
            entry = None
        else:
            key = self._objective.sort_key(score.value, name)
            entry = self._entries[trial_id] = key, trial_id, Standing(trial_id, name, score)
        if first and entry and entry[:2] <= first[:2]:
            self._first = entry
        elif first and first[1] == trial_id:
            self._first = None

    @property
    def leader(self) -> Standing | None:
        self._first = self._first or min(self._entries.values(), default=None)
        return self._first[2] if self._first else None
