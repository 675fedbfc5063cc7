"""`LightningLogger`: a `Tracker` as Lightning's logger."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from typing import Any

from ray_trackers.common.notices import Warnings
from ray_trackers.runs.local_run import describe_failure
from ray_trackers.tracker import Tracker
from ray_trackers.training._tracker_ref import TrackerRef, UploadPolicy, check_policy

# Lightning comes as two packages, and either one's Trainer takes the other's loggers.
_PACKAGE = "lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"
_Logger: Any = importlib.import_module(f"{_PACKAGE}.loggers").Logger

_warn = Warnings()


class LightningLogger(_Logger):  # type: ignore[misc]
    """Logs a `Trainer`'s or a `Fabric`'s metrics, hyperparameters and checkpoints, from rank 0.

    Args:
        tracker: Default: the current trial's or Train run's. The logger never closes it.
        upload_checkpoints: True or "all" uploads each that `ModelCheckpoint` saves, as a version
            of the artifact `model`. "last" or "best" uploads one when the fit ends.
    """

    def __init__(
        self, tracker: Tracker | None = None, *, upload_checkpoints: UploadPolicy = False
    ) -> None:
        super().__init__()
        self._ref, self._policy = TrackerRef(tracker), check_policy(upload_checkpoints)
        self._seen: set[tuple[int, str]] = set()
        #: The checkpoint to upload at the end, and whether it is the best.
        self._chosen: tuple[str, bool] | None = None

    @property
    def experiment(self) -> Tracker:
        """The tracker, for media and artifacts. On ranks above 0 it does nothing."""
        return self._ref.tracker

    # Checkpoints go to <save_dir>/<name>/<version>/checkpoints, and a run's directory is its own.
    name = version = ""

    @property
    def save_dir(self) -> str | None:
        return str(self._ref.directory) if self._ref.directory else None

    log_dir = save_dir

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.experiment.log(metrics, step)

    def log_hyperparams(self, params: object, *args: Any, **kwargs: Any) -> None:
        self.experiment.update_config(params)

    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        if not self._policy:
            return
        if (saved := self._newest(checkpoint_callback)) is None:
            _warn("a Lightning checkpoint is not on the local disk, so it is not uploaded")
            return
        best = checkpoint_callback.best_model_path if checkpoint_callback.monitor else None
        if self._policy == "all":
            self._ref.upload(saved, is_best=saved == best)
        elif self._policy == "best" and best:
            self._chosen = best, True
        elif self._policy == "last" or not (self._chosen and self._chosen[1]):
            self._chosen = saved, saved == best

    def finalize(self, status: str) -> None:
        """Lightning calls this after each of `fit`, `validate`, `test` and `predict`."""
        if self._chosen:
            (path, is_best), self._chosen = self._chosen, None
            self._ref.upload(path, is_best=is_best)
        if status in ("success", "finished"):
            self._ref.expect("finished")
        elif error := sys.exc_info()[1]:  # It says "failed" of Ctrl-C and SIGTERM too.
            ending, traceback = describe_failure(error)
            self._ref.expect(ending or "interrupted", traceback)
        else:
            self._ref.expect("failed" if status == "failed" else "interrupted")

    def _newest(self, callback: Any) -> str | None:
        """Return the file that was just saved. Lightning does not say which of them it is."""
        paths = {callback.last_model_path, callback.best_model_path, *callback.best_k_models}
        unseen = {(os.stat(p).st_mtime_ns, p) for p in paths if os.path.exists(p)} - self._seen
        self._seen |= unseen
        return max(unseen)[1] if unseen else None
