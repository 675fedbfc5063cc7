"""`register_model`: of all of a sweep's checkpoints, the best trial's best becomes a model."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from ray_trackers.runs.checkpoints import discard_best
from ray_trackers.runs.file_copying import Source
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
        if best is None:
            host.warn(f"register_model needs {A_METRIC}")

    def rule_out(self, trial_ids: Iterable[str]) -> None:
        for journal in filter(None, map(self._journals.journal_of, trial_ids)):
            self._host.background.submit(functools.partial(discard_best, journal))

    def register_soon(self, trials: Sequence[Any], *, interrupted: bool) -> None:
        """It goes behind the runs' own ends, which may be waiting for their snapshots."""
        if self._best is None:
            return
        if interrupted:
            self.outcome = f"{NO_MODEL} until the sweep is restored, and ends"
            return
        self.outcome = f"{NO_MODEL}: its checkpoint was not copied in time"
        self._host.background.submit(functools.partial(self._register, self._best, trials))

    def _register(self, best: BestTrial, trials: Sequence[Any]) -> None:
        if (trial := next((each for each in trials if each.trial_id == best.id), None)) is None:
            self.outcome = f"{NO_MODEL}: no trial has logged a number as {best.objective[0]!r}"
        elif (recorder := self._journals.ended_run_of(trial)) is None:
            self.outcome = f"{NO_MODEL}: the journal of {trial} is missing"
        else:
            home = Source(trial.storage.storage_filesystem, trial.path)
            checkpoints = HostedRun(self._host, recorder, home).checkpoints
            self.outcome = register(checkpoints, self._name, best.objective)
            self._host.storage.unwatch(recorder.journal, ended=True)
        for journal in list(self._host.journals.values()):
            discard_best(journal)
