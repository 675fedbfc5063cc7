"""One trial's run: what is Tune's own about its attempts, its config and its errors."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray_trackers.common.errors import guarded
from ray_trackers.events import records
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.steps import last_step
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.file_copying import Source
from ray_trackers.runs.host import RunHost
from ray_trackers.runs.hosted_run import HostedRun
from ray_trackers.runs.storage import uri_of
from ray_trackers.tune.inner_train import TrainCheckpoints
from ray_trackers.tune.stopping import ON_NAN, TrialStop, note_failure, note_last_result, stop_soon


class TrialRun(HostedRun):
    """`objective` is the metric and mode that the sweep's best model is chosen by."""

    def __init__(
        self, trial: Any, host: RunHost, recorder: Recorder, objective: tuple[str, str] | None
    ) -> None:
        super().__init__(host, recorder, Source(trial.storage.storage_filesystem, trial.path))
        self.trial, self._objective, self.key = trial, objective, recorder.history.info.key
        self.rank_logged_models(objective)
        self._of_train = TrainCheckpoints(trial.trial_id)
        # Tune writes searched values into the trial's tag and its directory's name.
        self.names_are_secret = host.router.hides_any(trial.evaluated_params or {})
        if self.names_are_secret and "=" in (directory := posixpath.basename(trial.path)):
            recorder.scrubber.add([directory])  # Ray prints it with each checkpoint.
        self._raw_config: object = None
        self._error_bytes_read = 0
        self._just_resumed = self._failed = self._opened = self.is_early = False

    def start(self, *, is_early: bool = False) -> None:
        """Take up the run: for the first time, or after a pause, a failure or a restore.

        With `is_early`, Tune has yet to tell of this start, and its call then changes nothing.
        """
        was_early, self.is_early = self.is_early, is_early
        if was_early:
            return
        is_first, is_new_attempt = not self._opened, self._failed or not self._opened
        self._just_resumed, self._failed, self._opened = not is_new_attempt, False, True
        self.host.open(self.recorder, new_attempt=is_new_attempt)
        self.hide_excluded(self.trial.config)
        self.settle_logged_model(finished=False)
        self.last_result = None  # The trial may have gone back to other weights.
        if is_first:
            if self.recorder.continued:
                with guarded("a checkpoint that waits for upload may change", self.host.warn):
                    self.checkpoints.before_restart()
            with contextlib.suppress(OSError):  # After a restore it holds earlier errors.
                has_history = self.recorder.continued and self.trial.status != "ERROR"
                self._error_bytes_read = self._error_file().stat().st_size if has_history else 0
            is_hidden = self.host.router.selection.excluded("trial_log_path")
            if not self.names_are_secret and not is_hidden:
                path = self.home.path if self.home.local else uri_of(*self.home)
                self.recorder.tags({"trial_log_path": as_text(path)})

    def result(self, result: Mapping[str, Any]) -> None:
        """Journal a result, and any checkpoint of Ray Train's that it names."""
        routed, step = self.route(result)
        steps = self.recorder.history.steps
        last = last_step(routed.axis, "", steps) if self._just_resumed else None
        if last is not None and step <= last:
            self.recorder.open()  # PBT sent the trial back to an earlier checkpoint.
        self._just_resumed = False

        with guarded("a change of the config is not logged", self.host.warn):
            self._note_config(result.get("config", self.trial.config))
        if self.names_are_secret:
            routed.tags.pop("experiment_tag", None)
        had_alert = self.recorder.health.was_non_finite
        self.record(routed, step)
        if result.get("done"):
            note_last_result(self.trial)
        elif self.host.settings.stop_on_nan and (key := self.recorder.health.nan_key):
            stop_soon(self.trial, TrialStop(ON_NAN, f"{key} is NaN"), is_quiet=not had_alert)
            self.host.monitor.look_at(self.recorder)  # Before a callback that knows of no stop.
        wanted = bool(self.host.settings.upload_checkpoints or self.host.settings.register_model)
        if checkpoint := self._of_train.named_in(result, wanted=wanted):
            self.saved(checkpoint)

    def refresh_config(self) -> None:
        self._note_config(self.trial.config)  # After PBT, a trial logs its new config first.

    def saved(self, checkpoint: Any) -> None:
        self.checkpoint(checkpoint, self._objective)

    def failure(self, traceback: str | None = None) -> None:
        """Attach the newest error. Tune appends each to one file, before it tells callbacks."""
        try:
            errors = self._error_file().read_bytes()
        except OSError:
            errors = b""
        newest = errors[self._error_bytes_read :] or errors
        self._error_bytes_read, self._failed, self.is_early = len(errors), True, False
        self.recorder.health.nan_key = None
        note_failure(self.trial)
        self.fail(traceback or newest.decode(errors="replace") or "Tune recorded no traceback.")

    def tag_stop(self, stop: TrialStop) -> None:
        excluded = self.host.router.selection.excluded
        self.recorder.tags({k: as_text(v) for k, v in stop._asdict().items() if not excluded(k)})

    def end_trial(self, status: records.Status, *, with_directory: bool) -> None:
        self._of_train.forget()
        # Ray's staging directory has the logs, and the trial's storage has its checkpoints.
        self.end(status, [self.home, Source(None, self.trial.local_path)] * with_directory)

    def _error_file(self) -> Path:
        return Path(self.trial.local_path, "error.txt")

    def _note_config(self, config: object) -> None:
        with contextlib.suppress(Exception):  # Arrays refuse `==`; cleaning then decides.
            if config is not self._raw_config and config == self._raw_config:
                return
        if isinstance(config, Mapping):
            self._raw_config = config
            self.hide_excluded(config)
            # What cannot be kept was counted when the run began.
            self.recorder.config(self.host.router.config(config, lambda key, cause: None))
