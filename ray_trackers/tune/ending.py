"""How a sweep has ended: one verdict for its own run, and so for `watch`, and for its alert."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from typing import Any

from ray_trackers.common.notices import counted
from ray_trackers.common.secrets import redact
from ray_trackers.common.tracebacks import error_in
from ray_trackers.events.records import Status
from ray_trackers.tune.run_frame import RunFrame, trial_that_raised


class SweepEnding:
    #: Of the exception that `tune.run` dies of; and the trial that raised it, if one did.
    traceback: str | None = None
    culprit: Any = None

    def __init__(self, frame: RunFrame) -> None:
        self._is_interrupted, self._fails_fast = frame.interrupted.is_set, frame.fails_fast
        #: `fit` may itself be called in an `except` block.
        self._earlier_error = sys.exc_info()[1]
        #: Tune's TERMINATED does not tell: it also gives that to the trials that it cuts short.
        self._ended: set[str] = set()
        self._is_told = False

    def note_ended(self, trial: Any) -> None:
        self._ended.add(trial.trial_id)

    def note_experiment_end(self) -> None:
        """Tune calls that hook also while it handles an exception, which it then raises."""
        self._is_told = True
        if (error := sys.exc_info()[1]) is not None and error is not self._earlier_error:
            self.traceback = "".join(traceback.format_exception(error))
            self.culprit = trial_that_raised(error)

    def verdict(self, trials: Sequence[Any]) -> tuple[Status, list[str]]:
        """Return the sweep's status, and the lines that give the reason."""
        others = [each for each in trials if each.status != "ERROR" and each is not self.culprit]
        failed = len(trials) - len(others)
        unfinished = sum(each.trial_id not in self._ended for each in others)
        count = f"{counted(len(trials), 'trial')}, of which {failed:,} failed"
        count += f" and {unfinished:,} did not finish" if unfinished else ""
        if self.traceback:
            return "failed", [count, f"Tune raised {error_in(redact(self.traceback))}"]
        if self._is_interrupted() or not self._is_told:
            return "interrupted", [count]
        if failed and (self._fails_fast or not others):
            return "failed", [count]
        return "interrupted" if unfinished else "finished", [count]
