"""`register_model`: the best result that has files, of all of a sweep's trials, becomes a model."""

from __future__ import annotations

import functools

from ray_trackers.common.notices import say
from ray_trackers.ranking.rule import is_better
from ray_trackers.ranking.standings import Standing
from ray_trackers.runs.checkpoints import discard_best
from ray_trackers.runs.host import RunHost
from ray_trackers.runs.hosted_run import HostedRun
from ray_trackers.runs.registering import NO_MODEL, register
from ray_trackers.tune.best_trial import BestTrial
from ray_trackers.tune.journals import SweepJournals

A_METRIC = "goals, such as goals={'loss': 'min'}, or a metric and a mode in TuneConfig or tune.run"


class BestModel:
    """With no `best`, the sweep has no metric to go by."""

    def __init__(
        self, name: str, best: BestTrial | None, journals: SweepJournals, host: RunHost
    ) -> None:
        self._name, self._best, self._journals, self._host = name, best, journals, host
        #: The line that says what became of it.
        self.outcome = f"{NO_MODEL}: that needs {A_METRIC}"
        #: Why it is not the result that the best trial is named for.
        self._remark: str | None = None
        if best is None:
            host.warn(f"register_model needs {A_METRIC}")

    def register_soon(self, *, is_cut_short: bool) -> None:
        """It goes behind the runs' own ends, which may be waiting for their snapshots."""
        if self._best is None:
            return
        if is_cut_short:
            self.outcome = f"{NO_MODEL} until the sweep is restored, and ends"
            return
        self.outcome = f"{NO_MODEL}: its checkpoint was not copied in time"
        self._host.background.submit(functools.partial(self._register, self._best))

    def announce(self) -> None:
        say(self.outcome)
        if self._remark:
            say(f"  {self._remark}")

    def _register(self, best: BestTrial) -> None:
        objective, leader, model = best.objective, best.leader, best.leading_checkpoint
        # Where no checkpoint came with the metric, the best trial's last one is taken.
        if (chosen := model or leader) is None:
            self.outcome = f"{NO_MODEL}: no trial has logged a number as {objective.metric!r}"
        elif (recorder := self._journals.ended_recorder(chosen.id)) is None:
            self.outcome = f"{NO_MODEL}: the journal of {chosen.name} is missing"
        else:
            home = self._journals.home_of(chosen.id)
            checkpoints = HostedRun(self._host, recorder, home).checkpoints
            self.outcome = register(checkpoints, self._name, (objective.metric, objective.mode))
            if leader and self._name in recorder.history.registered_as:
                self._remark = _why_it_differs(best, leader, model)
            self._host.storage.unwatch(recorder.journal, ended=True)
        for journal in list(self._host.journals.values()):
            discard_best(journal)


def _why_it_differs(best: BestTrial, leader: Standing, model: Standing | None) -> str | None:
    if model is None:
        return (
            "it is that trial's last, as no checkpoint or model came with "
            f"{best.objective.metric}. Report it with the checkpoint, or right after log_model"
        )
    if (model.id, model.score.value) == (leader.id, leader.score.value):
        return None
    has = f"it has {best.shown(model.score)}, the best of any checkpoint or model"
    if best.objective.at == "best" or is_better(
        leader.score.value, model.score.value, best.objective.mode
    ):
        return f"{has}: the best trial's {best.shown(leader.score)} has neither"
    return f"{has}, whereas the best trial is the one with the best last result"
