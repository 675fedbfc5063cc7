"""One trial's run: turns what Tune reports into journal records."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray_trackers.events import records
from ray_trackers.events.cleaning import free_key
from ray_trackers.events.expectations import Expectations
from ray_trackers.events.routing import ATTEMPT, Router
from ray_trackers.events.steps import last_step
from ray_trackers.journal.attachments import SnapshotBudget
from ray_trackers.recording.background import Background
from ray_trackers.recording.recorder import Recorder
from ray_trackers.tune.driver.checkpoints import Snapshots
from ray_trackers.tune.driver.reader import Reader
from ray_trackers.tune.driver.settings import Settings


class TrialRun:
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
        self.trial, self.recorder = trial, recorder
        self.snapshots = Snapshots(recorder, background, budget)
        self.letters = Reader(recorder, router.selection, budget, expectations)
        self._router, self._settings = router, settings
        self._expectations, self._defer = expectations, background.submit
        #: Tune writes searched values into the trial's tag and its directory's name.
        self._names_are_secret = router.hides_any(trial.evaluated_params or {})
        self._raw_config: object = None
        self._last_result: records.Result | None = None
        self._error_bytes_read = 0
        self._just_resumed = False
        self._failed = False
        self._opened = False

    @property
    def last_values(self) -> Mapping[str, records.Scalar]:
        return self._last_result.values if self._last_result else {}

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

    def result(self, result: Mapping[str, Any]) -> None:
        recorder, history = self.recorder, self.recorder.history
        routed = self._router.route(result, recorder.drop)
        step = history.results + 1 if routed.step is None else routed.step
        if (wanted := self._settings.step_key) and routed.axis != wanted:
            self._expectations.miss_step_key(wanted, routed.flat.values, routed.axis)
        self._expectations.see(routed.flat.values)
        last = last_step(routed.axis, "", history.steps) if self._just_resumed else None
        if last is not None and step <= last:
            recorder.open()  # PBT sent the trial back to an earlier checkpoint.
        self._just_resumed = False
        self._note_config(result.get("config", self.trial.config))
        if self._names_are_secret:
            routed.tags.pop("experiment_tag", None)
        if "date" in history.tags:  # It differs in each result, whose time is kept anyway.
            routed.tags.pop("date", None)
        recorder.tags(routed.tags)
        values = routed.flat.values
        if self._settings.log_config:
            numeric = [
                key for key, value in history.config.items() if isinstance(value, int | float)
            ]
            values.update(self._router.charted_config(history.config, numeric))
        if history.changed:
            values.update(self._router.charted_config(history.config, history.changed))
        if not self._router.selection.excluded(ATTEMPT):
            values[free_key(ATTEMPT, values)] = history.attempt
        self._last_result = recorder.result(routed.flat, step, routed.axis, defer=self._defer)

    def checkpoint(self, checkpoint: Any) -> None:
        if policy := self._settings.upload_checkpoints:
            hide_uri = self._names_are_secret
            self.snapshots.checkpoint(checkpoint, policy, self._last_result, hide_uri=hide_uri)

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
        self.letters.finish()
        if with_directory:
            self.snapshots.trial_directory(
                self.trial,
                skip_checkpoints=self._settings.upload_checkpoints == "all",
                skip_logs=bool(self._settings.excludes),
            )
        self.snapshots.after_pending(functools.partial(self.recorder.end, status, time.time()))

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
