"""Links a training run to the Tune trial that fits it. `tune/trial_setup.py` adds it."""

from __future__ import annotations

import contextlib
import json
import posixpath
from collections.abc import Mapping
from typing import Any

from ray_trackers.ray_train.hooks import Hooks, Training
from ray_trackers.tune.context import TRIAL_VARIABLE, worker_context
from ray_trackers.tune.inner_train import note_filesystem


class InsideTune(Hooks):
    """Train builds it in the trial's process, and calls it before any callback of the user's."""

    _trial: tuple[str, str] | None = None
    _noted: str | None = None

    def __init__(self) -> None:
        with contextlib.suppress(Exception):  # Ray would fail the trial.
            if context := worker_context():
                self._trial = context.runs[0]

    def started(self, training: Training) -> None:
        if self._trial:
            training.tell_workers(TRIAL_VARIABLE, json.dumps(self._trial))

    def reported(self, metrics: Mapping[str, Any], checkpoint: Any, *, validated: bool) -> None:
        if self._trial and checkpoint and self._noted != posixpath.dirname(checkpoint.path):
            note_filesystem(self._trial[0], checkpoint)
            self._noted = posixpath.dirname(checkpoint.path)
