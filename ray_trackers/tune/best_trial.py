"""A sweep's best trial and best checkpoint so far: kept in the sweep's own run, and named."""

from __future__ import annotations

import math
import threading
from typing import Any

from ray_trackers.common.notices import say
from ray_trackers.events.cleaning import as_scalar
from ray_trackers.events.records import Scalar
from ray_trackers.journal.history import History
from ray_trackers.ranking.rule import BEST, BEST_STEP, Objective, Score, can_win
from ray_trackers.ranking.standings import Standing, Standings
from ray_trackers.runs.link_printer import LinkPrinter
from ray_trackers.tune.journals import SweepJournals

_CONFIG = "best_config/"


class BestTrial:
    """It goes by the trials' journals alone, as `report` does."""

    def __init__(self, journals: SweepJournals, objective: Objective) -> None:
        self._journals, self._sweep, self.objective = journals, journals.recorder, objective
        self._trials, self._checkpoints = Standings(objective), Standings(objective)
        self._ids: set[str] = set()
        self._searched: set[str] = set()
        #: After a restore, the background thread reads the earlier trials.
        self._lock = threading.RLock()
        self._is_complete = not self._sweep.continued

    @property
    def leader(self) -> Standing | None:
        with self._lock:
            return self._trials.leader

    @property
    def leading_checkpoint(self) -> Standing | None:
        with self._lock:
            return self._checkpoints.leader

    def note_searched(self, trial: Any) -> None:
        with self._lock:
            self._searched.update(f"{name}/" for name in trial.evaluated_params or {})

    def consider(self, history: History) -> None:
        info, best = history.info, history.best_checkpoint
        with self._lock:
            self._ids.add(info.id)
            self._trials.set(info.id, info.name, self._score_of(history))
            with_files = Score(best.value, best.step) if best and best.value is not None else None
            self._checkpoints.set(info.id, info.name, with_files)

    def consider_earlier(self, history: History) -> None:
        """Take in a trial that ran under an earlier driver, unless it has since gone on."""
        with self._lock:
            if history.info.id not in self._ids:
                self.consider(history)

    def note_complete(self) -> None:
        self._is_complete = True
        self.publish()

    def publish(self) -> None:
        """Have the sweep's run name the leader. Nothing is written while that stays the same."""
        with self._lock:
            known, key = self._sweep.history, BEST + self.objective.metric
            if not self._is_complete or not (self.leader or known.tags.get("best_trial")):
                return
            # A tag cannot be deleted, so what no longer holds is emptied.
            leader = self.leader or Standing("", "", Score(math.nan, None))
            names = list(known.tags)  # Other threads write tags too.
            tags: dict[str, Scalar] = {name: "" for name in names if name.startswith(_CONFIG)}
            searched = tuple(self._searched)
            for name, setting in leader.score.config.items():
                if f"{name}/".startswith(searched) or _CONFIG + name in tags:
                    tags[_CONFIG + name] = as_scalar(setting)
            if leader.score.value != known.summary.get(key):
                self._sweep.summary({key: leader.score.value})
            self._sweep.tags({"best_trial": leader.name, "best_trial_id": leader.id, **tags})

    def announce(self, links: LinkPrinter) -> None:
        for number, line in enumerate(self.summing_up(links)):
            say(f"  {line}" if number else line)

    def summing_up(self, links: LinkPrinter) -> list[str]:
        if not self._is_complete or not (leader := self.leader):
            return []
        journal = self._journals.journal_of(leader.id)
        where = links.of_run(journal) if journal else ()
        return [f"best trial: {leader.name}, {self.shown(leader.score)}", *where]

    def shown(self, score: Score) -> str:
        value = f"{score.value:.6g}" if isinstance(score.value, float) else score.value
        return f"{self.objective.metric} = {value}"

    def _score_of(self, history: History) -> Score | None:
        metric = self.objective.metric
        if self.objective.at == "last":
            return history.last_score(metric)
        value, step = (history.summary.get(prefix + metric) for prefix in (BEST, BEST_STEP))
        if not can_win(value):
            return None
        config = history.config | history.config_at_summary[BEST + metric]
        return Score(value, step if can_win(step) else None, config)
