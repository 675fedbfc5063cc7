"""Links a training run to the Tune trial that fits it. `tune/inner_train.py` adds it."""

from __future__ import annotations

import contextlib
import json
import posixpath
from collections.abc import Mapping
from typing import Any

from ray_trackers.ray_train.hooks import Hooks, Training
from ray_trackers.tune.context import TRIAL_VARIABLE, current_trial
from ray_trackers.tune.inner_train import leave_note


class InsideTune(Hooks):
    """Train builds it in the trial's process, and calls it before any callback of the user's."""

    _trial: tuple[str, str] | None = None
    _noted: str | None = None

    def __init__(self) -> None:
        with contextlib.suppress(Exception):  # Ray would fail the trial.
            self._trial = current_trial()

    def started(self, training: Training) -> None:
        if self._trial:
            training.tell_workers(TRIAL_VARIABLE, json.dumps(self._trial))

    def reported(self, metrics: Mapping[str, Any], checkpoint: Any, *, validated: bool) -> None:
        if self._trial and checkpoint and self._noted != posixpath.dirname(checkpoint.path):
            leave_note(self._trial[0], checkpoint)
            self._noted = posixpath.dirname(checkpoint.path)
