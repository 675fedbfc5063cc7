"""A sweep's best trial: kept in the sweep's own run, and named at the end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ray_trackers.common.notices import say
from ray_trackers.events.cleaning import as_number, as_scalar
from ray_trackers.events.selection import Selection
from ray_trackers.recording.recorder import BEST, Recorder, is_better
from ray_trackers.runs.link_printer import LinkPrinter
from ray_trackers.tune.journals import SweepJournals


class BestTrial:
    """Judges a trial by its best value if the metric is a goal, else by its last, as Tune does."""

    def __init__(
        self,
        journals: SweepJournals,
        objective: tuple[str, str],
        selection: Selection,
        *,
        is_goal: bool,
    ) -> None:
        self._journals, self._sweep = journals, journals.recorder
        self._metric, self._mode = self.objective = objective
        self._is_goal = is_goal
        self._is_logged = selection.included(self._metric) and not selection.excluded(self._metric)

    @property
    def id(self) -> str:
        return str(self._sweep.history.tags.get("best_trial_id", ""))

    @property
    def value(self) -> object:
        return self._sweep.history.summary.get(BEST + self._metric)

    def consider(self, trial: Any, run: Recorder, last_values: Mapping[str, object]) -> set[str]:
        """Call it when a trial ends. Return the ids of the trials that it leaves beaten."""
        value = run.history.summary.get(BEST + self._metric, last_values.get(self._metric))
        value = self._last_value(trial) if value is None else value
        rivals = {self.id, trial.trial_id}
        if is_better(value, self.value, self._mode):
            self._set_best(trial, run, value)
        return rivals - {self.id, ""}

    def reconsider(self, trials: Sequence[Any]) -> None:
        """After a restore: a trial that led when it was interrupted may have ended worse."""
        if leader := next((trial for trial in trials if trial.trial_id == self.id), None):
            self._journals.ended_run_of(leader)  # For its links.
        if self._is_goal:
            return
        values = {trial: self._last_value(trial) for trial in trials}
        best: Any = None
        for trial, value in values.items():
            best = trial if is_better(value, values.get(best), self._mode) else best
        is_news = best is not None and (best.trial_id, values[best]) != (self.id, self.value)
        if is_news and (run := self._journals.ended_run_of(best)):
            self._set_best(best, run, values[best])

    def announce(self, links: LinkPrinter) -> None:
        if not isinstance(value := self.value, int | float):
            return
        shown = f"{value:.6g}" if isinstance(value, float) else value
        say(f"best trial: {self._sweep.history.tags.get('best_trial')}, {self._metric} = {shown}")
        if journal := self._journals.journal_of(self.id):
            links.to_run(journal)

    def _last_value(self, trial: Any) -> object:
        """Tune's own figure, for a metric that the trial's last result lacks."""
        last = trial.metric_analysis.get(self._metric, {}).get("last")
        return as_number(last) if self._is_logged else None

    def _set_best(self, trial: Any, run: Recorder, value: Any) -> None:
        info = run.history.info
        tags: dict[str, Any] = {"best_trial": info.name, "best_trial_id": info.id}
        searched = [f"{name}/" for name in trial.evaluated_params or {}]
        for key, setting in run.history.config.items():
            if f"{key}/".startswith(tuple(searched)):
                tags[f"best_config/{key}"] = as_scalar(setting)
        self._sweep.summary({BEST + self._metric: value})
        self._sweep.tags(tags)
