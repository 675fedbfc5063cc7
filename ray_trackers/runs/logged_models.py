"""Which result a model of MLflow's `log_model` belongs to, so that `register_model` can rank it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray_trackers.common.errors import guarded
from ray_trackers.events.records import Result, Scalar
from ray_trackers.events.routing import PER_REPORT
from ray_trackers.journal import attachments
from ray_trackers.runs.checkpoints import Checkpoints

#: The folder beside the journal where a model waits for its report.
_WAITING = "logged"


class ModelPairing:
    """A model belongs to the report that follows it, or if the run finishes first, to the last.

    An epoch may be reported in parts, such as its training loss and then its validation loss. So
    a model waits for the metric until a key comes again with another value.

    `log_model` returns only once its files are here, so the next report cannot overtake them.
    """

    def __init__(
        self, checkpoints: Checkpoints, objective: tuple[str, str], warn: Callable[[str], None]
    ) -> None:
        self._checkpoints, self._objective, self._warn = checkpoints, objective, warn
        self._home = checkpoints.recorder.journal.directory / _WAITING
        self._lock = threading.RLock()  # Models come on the channel's threads.
        self._waiting: Path | None = None
        #: What was reported since the waiting model came. None until its first report.
        self._epoch: dict[str, Scalar] | None = None
        self._last_had_model = False

    def hold(self, snapshot: Path, model: dict[str, Any]) -> None:
        """Of several models before one report, the last counts."""
        if "added_to" in model or not (snapshot / "MLmodel").exists():
            return
        with self._lock, guarded("a logged model cannot be registered", self._warn):
            self.discard()
            attachments.snapshot(snapshot, directory := self._home / model["id"])
            self._waiting = directory

    def reported(self, result: Result | None) -> None:
        with self._lock:
            values = result.values if result else {}
            if self._epoch and any(values.get(key, old) != old for key, old in self._epoch.items()):
                self.discard()
            self._last_had_model = self._waiting is not None
            if self._waiting:
                with guarded("a logged model cannot be registered", self._warn):
                    self._checkpoints.offer_model(self._waiting, result, self._objective)
                self._epoch = (self._epoch or {}) | {
                    key: value for key, value in values.items() if key not in PER_REPORT
                }
                if self._objective[0] in values:
                    self.discard()

    def finished(self, last: Result | None) -> None:
        with self._lock:
            if self._epoch is not None:  # It has had its reports.
                self.discard()
            if self._waiting and self._last_had_model:
                self._warn(
                    "register_model judges a logged model by the report that follows it. If you "
                    "log one in each epoch, call log_model before that epoch's report, not after"
                )
            self.reported(last)
            self.discard()

    def discard(self) -> None:
        """Call it when an attempt is cut short: the model's own report will never come."""
        with self._lock:
            self._waiting = self._epoch = None
            attachments.discard(self._home)
