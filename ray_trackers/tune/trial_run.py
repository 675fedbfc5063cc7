"""One trial's run: what is Tune's own about its attempts, its config and its errors."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray_trackers.events import records
from ray_trackers.events.expectations import Expectations
from ray_trackers.events.routing import Router
from ray_trackers.events.steps import last_step
from ray_trackers.journal.attachments import SnapshotBudget
from ray_trackers.recording.background import Background
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.reported_run import ReportedRun
from ray_trackers.runs.settings import Settings
from ray_trackers.tune.inner_train import TrainCheckpoints, equip


class TrialRun(ReportedRun):
    def __init__(
        self,
        trial: Any,
        recorder: Recorder,
        router: Router,
        settings: Settings,
        expectations: Expectations,
        background: Background,
        budget: SnapshotBudget,
    ) -> None:
        super().__init__(recorder, router, settings, expectations, background, budget)
        self.trial = trial
        self._of_train = TrainCheckpoints(trial.trial_id)
        #: Tune writes searched values into the trial's tag and its directory's name.
        self._names_are_secret = router.hides_any(trial.evaluated_params or {})
        self._raw_config: object = None
        self._error_bytes_read = 0
        self._just_resumed = False
        self._failed = False
        self._opened = False

    def start(self) -> None:
        """Take up the run: for the first time, or after a pause, a failure or a restore."""
        is_new_attempt = self._failed or not self._opened
        self.recorder.open(new_attempt=is_new_attempt)
        if not self._opened:
            with contextlib.suppress(OSError):  # After a restore it holds earlier errors.
                has_history = self.recorder.continued and self.trial.status != "ERROR"
                self._error_bytes_read = self._error_file().stat().st_size if has_history else 0
            if not self._names_are_secret and not self._router.selection.excluded("trial_log_path"):
                self.recorder.tags({"trial_log_path": self.trial.local_path})
        self._just_resumed, self._failed, self._opened = not is_new_attempt, False, True
        equip(self.trial)

    def result(self, result: Mapping[str, Any]) -> Any:
        """Journal a result. If it names a checkpoint of Ray Train's, take and return that too."""
        recorder, history = self.recorder, self.recorder.history
        routed, step = self._route(result)
        last = last_step(routed.axis, "", history.steps) if self._just_resumed else None
        if last is not None and step <= last:
            recorder.open()  # PBT sent the trial back to an earlier checkpoint.
        self._just_resumed = False
        self._note_config(result.get("config", self.trial.config))
        if self._names_are_secret:
            routed.tags.pop("experiment_tag", None)
        if "date" in history.tags:  # It differs in each result, whose time is kept anyway.
            routed.tags.pop("date", None)
        self._record(routed, step)
        wanted = bool(self._settings.upload_checkpoints or self._settings.register_model)
        if checkpoint := self._of_train.named_in(result, wanted=wanted):
            self.checkpoint(checkpoint)
        return checkpoint

    def failure(self) -> None:
        """Attach the newest error. Tune appends each to one file, before it tells callbacks."""
        try:
            errors = self._error_file().read_bytes()
        except OSError:
            errors = b""
        newest = errors[self._error_bytes_read :] or errors
        self._error_bytes_read, self._failed = len(errors), True
        self.recorder.failure(newest.decode(errors="replace") or "Tune recorded no traceback.")

    def end(self, status: records.Status, *, with_directory: bool) -> None:
        self._of_train.forget()
        # Ray's staging directory has the logs, and the trial's storage has its checkpoints.
        trial = self.trial
        sources = [(trial.storage.storage_filesystem, trial.path), (None, trial.local_path)]
        self.end_with(status, sources if with_directory else [])

    def _error_file(self) -> Path:
        return Path(self.trial.local_path, "error.txt")

    def _note_config(self, config: object) -> None:
        with contextlib.suppress(Exception):  # Arrays refuse `==`; cleaning then decides.
            if config is not self._raw_config and config == self._raw_config:
                return
        if isinstance(config, Mapping):
            self._raw_config = config
            # What cannot be kept was counted when the run began.
            self.recorder.config(self._router.config(config, lambda key, cause: None))
