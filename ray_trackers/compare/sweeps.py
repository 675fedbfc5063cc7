"""Choosing the best trial of a sweep, as `report` does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ray_trackers.compare.errors import CompareError
from ray_trackers.compare.objective import declared_metric, objective_for
from ray_trackers.compare.spellings import adopt_spelling
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.ranking.rule import At, SortKey, can_win
from ray_trackers.readers.entries import find_entries
from ray_trackers.readers.errors import Notes, Warn, listed, suggest
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.judging import name_of, score_of
from ray_trackers.readers.runs import Direction, LoggedRun
from ray_trackers.readers.sources import read_run


class _Candidate(NamedTuple):
    key: SortKey
    run: LoggedRun
    notes: Notes


def best_trial(
    sweep: Path,
    metric: str | None,
    goals: Mapping[str, Direction],
    at: At,
    focus: Focus,
    warn: Warn,
) -> tuple[LoggedRun, str]:
    """Return the best trial and how it was chosen, holding at most two in memory.

    With `at` as "best", trials are judged by their best result even if the metric is no goal.
    """
    entries = find_entries(Checkout(sweep), warn)
    trials = [(entry, entry.found) for entry in entries if entry.found and entry.has_results]
    if (metric := metric or declared_metric(entries)) is None:
        metrics = {name for _, found in trials for name in read_run(found, focus, warn).series}
        raise CompareError(
            f"{sweep}: holds {len(trials)} runs. Say which is best with --metric and --mode, "
            f"or give the directory of one. Its metrics: {listed(metrics)}."
        )
    objective, has_mode = objective_for(entries, metric, goals.get(metric))
    objective = replace(objective, at="best") if at == "best" else objective
    best: _Candidate | None = None
    troubled: dict[Path, str] = {}
    names: set[str] = set()
    unranked = []
    for entry, found in trials:
        notes = Notes()
        run = read_run(found, focus, notes.add)
        adopt_spelling(run, metric, notes.add)
        if sentences := notes.sentences():
            troubled[run.path] = sentences[0]
        names.update(run.series)
        if (score := score_of(run, objective)) and not has_mode:
            raise CompareError(
                f"{sweep}: is a lower or a higher {metric} better? Add --mode min or --mode max."
            )
        if score is None or not can_win(score.value):
            unranked.append(run.path.name)
            continue
        key = objective.sort_key(score.value, name_of(entry, run))
        if best is None or key < best.key:
            best = _Candidate(key, run, notes)
    if best is None:
        hint = "It is NaN in all that have it." if metric in names else suggest(metric, names)
        raise CompareError(f"{sweep}: no trial has a value for {metric!r}. {hint}")
    for note in best.notes.sentences():
        warn(note)
    if others := [note for path, note in troubled.items() if path != best.run.path]:
        warn(f"{sweep}: {len(others)} of the other trials had notes too, such as: {others[0]}")
    if unranked:
        warn(f"{sweep}: passed over trials whose {metric} is missing or NaN: {listed(unranked)}")
    return best.run, f"{objective.extreme} {objective.at} {metric} of {len(trials)} trials"
