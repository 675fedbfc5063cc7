"""`register_model`: of all of a sweep's checkpoints, the best trial's best becomes a model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ray_trackers.events.records import Result
from ray_trackers.recording.background import Background
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.best_checkpoint import NO_MODEL, BestCheckpoint, discard_nominee
from ray_trackers.tune.best_trial import BestTrial
from ray_trackers.tune.experiment import SweepJournals

_A_METRIC = "goals, such as goals={'loss': 'min'}, or a metric and a mode in TuneConfig or tune.run"


class BestModel:
    """With no `best`, the sweep has no metric to go by."""

    def __init__(
        self,
        name: str,
        best: BestTrial | None,
        experiment: SweepJournals,
        background: Background,
        warn: Callable[[str], None],
    ) -> None:
        self._name, self._best = name, best
        self._experiment, self._background = experiment, background
        #: The line that says what became of it.
        self.outcome = f"{NO_MODEL}: that needs {_A_METRIC}"
        if best is None:
            warn(f"register_model needs {_A_METRIC}")

    def offer(self, trial: Any, run: Recorder, checkpoint: Any, result: Result | None) -> None:
        if self._best is None:
            return
        # Tune leaves its own in place unless told otherwise. Ray Train's are not its own.
        is_tunes = checkpoint.path.startswith(f"{trial.path}/")
        limit = trial.run_metadata.checkpoint_manager.checkpoint_config.num_to_keep
        may_vanish = limit is not None or not is_tunes
        self._nominees(trial, run).offer(
            checkpoint, result, self._best.objective, may_vanish=may_vanish
        )

    def rule_out(self, trial_ids: Iterable[str]) -> None:
        for journal in filter(None, map(self._experiment.journal_of, trial_ids)):
            self._background.submit(functools.partial(discard_nominee, journal))

    def register_soon(self, trials: Sequence[Any], *, interrupted: bool) -> None:
        """It goes behind the runs' own ends, which may be waiting for their snapshots."""
        if self._best is None:
            return
        if interrupted:
            self.outcome = f"{NO_MODEL} until the sweep is restored, and ends"
            return
        self.outcome = f"{NO_MODEL}: its checkpoint was not copied in time"
        self._background.submit(functools.partial(self._register, self._best, trials))

    def _register(self, best: BestTrial, trials: Sequence[Any]) -> None:
        experiment = self._experiment
        if (trial := next((each for each in trials if each.trial_id == best.id), None)) is None:
            self.outcome = f"{NO_MODEL}: no trial has logged a number as {best.objective[0]!r}"
        elif (run := experiment.ended_run_of(trial)) is None:
            self.outcome = f"{NO_MODEL}: the journal of {trial} is missing"
        else:
            self.outcome = self._nominees(trial, run).register(self._name)
            experiment.storage.unwatch(run.journal, ended=True)
        for journal in experiment.journals():
            discard_nominee(journal)

    def _nominees(self, trial: Any, run: Recorder) -> BestCheckpoint:
        return BestCheckpoint(run, self._background, trial.storage.storage_filesystem, trial.path)
