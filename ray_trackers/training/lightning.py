"""`LightningLogger`: a `Tracker` as Lightning's logger."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings
from ray_trackers.runs.local_run import describe_failure
from ray_trackers.tracker import Tracker
from ray_trackers.training._callers import variable_of_caller
from ray_trackers.training._tracker_ref import TrackerRef, UploadPolicy, check_policy

# Lightning comes as two packages, and either one's Trainer takes the other's loggers.
_PACKAGE = "lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"
_Logger: Any = importlib.import_module(f"{_PACKAGE}.loggers").Logger

_RAYS_CALLBACKS = ("RayTrainReportCallback", "TuneReportCheckpointCallback")
_PLAIN = (int, float, str)

_warn = Warnings()


class LightningLogger(_Logger):  # type: ignore[misc]
    """Logs a `Trainer`'s or a `Fabric`'s metrics, hyperparameters and checkpoints, from rank 0.

    Args:
        tracker: Default: the current trial's or Train run's. The logger never closes it.
        upload_checkpoints: True or "all" uploads each that `ModelCheckpoint` saves, as a version
            of the artifact `model`. "last" or "best" uploads one when the fit ends.
    """

    _model: weakref.ref[Any] | None = None
    #: Done once `AsyncCheckpointIO` has written the last checkpoint, and any upload has it.
    _saving: Future[None] | None = None

    def __init__(
        self, tracker: Tracker | None = None, *, upload_checkpoints: UploadPolicy = False
    ) -> None:
        super().__init__()
        self._ref, self._policy = TrackerRef(tracker), check_policy(upload_checkpoints)
        self._keys_seen: set[str] = set()
        #: The plain hyperparameters as they were logged, and those that the model has changed.
        self._first: dict[str, Any] = {}
        self._changed: dict[str, Any] = {}
        #: What the model had for them when it was last looked at.
        self._of_model: dict[str, Any] = {}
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
        if self._ref.directory:
            return str(self._ref.directory)
        # `trainer.log_dir` is this too, and has no default of its own.
        return getattr(_calling_trainer(), "default_root_dir", None)

    log_dir = save_dir

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._follow_hyperparameters()
        if new := [key for key in metrics if key not in self._keys_seen]:
            self._keys_seen.update(new)
            if reported := _reported_by_ray(self._trainer(), new):
                self._ref.announce(reported)
        self.experiment.log(metrics, step)

    def log_hyperparams(self, params: object, *args: Any, **kwargs: Any) -> None:
        if isinstance(params, Mapping):
            plain = {key: value for key, value in params.items() if isinstance(value, _PLAIN)}
            # Each `test` or further `fit` logs the first values again.
            stale = {key for key in self._changed if plain.get(key) == self._first[key]}
            self._changed = {
                key: value
                for key, value in self._changed.items()
                if key in stale or key not in plain
            }
            self._first |= plain
            params = {key: value for key, value in params.items() if key not in stale}
        self.experiment.update_config(params)

    def log_graph(self, model: Any, input_array: object = None) -> None:
        """Lightning calls this after `log_hyperparams`. No graph is logged."""
        self._model, self._of_model = weakref.ref(model), self._first | self._changed
        self._follow_hyperparameters()

    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        if not self._policy:
            return
        # No public field names a checkpoint that was saved for an exception.
        saved = getattr(checkpoint_callback, "_last_checkpoint_saved", None)
        saved = saved or checkpoint_callback.best_model_path
        best = checkpoint_callback.best_model_path if checkpoint_callback.monitor else None

        def when_written() -> None:
            if self._policy == "all":
                self._upload(saved, saved == best)
            elif self._policy == "best" and best:
                self._chosen = best, True
            elif self._policy == "last" or not (self._chosen and self._chosen[1]):
                self._chosen = saved, saved == best

        if self._policy == "all":
            self._wait_for_saving()  # Lightning is about to delete the one before.
        # `AsyncCheckpointIO` writes on one thread, so what is queued there follows the write.
        plugin = getattr(getattr(self._trainer(), "strategy", None), "checkpoint_io", None)
        if writer := getattr(plugin, "_executor", None):
            self._saving = writer.submit(when_written)
        else:
            when_written()

    def finalize(self, status: str) -> None:
        """Lightning calls this after each of `fit`, `validate`, `test` and `predict`."""
        self._wait_for_saving()
        if chosen := self._chosen:
            self._chosen = None
            self._upload(*chosen)
        if status in ("success", "finished"):
            self._ref.expect("finished")
        elif error := sys.exc_info()[1]:  # It says "failed" of Ctrl-C and SIGTERM too.
            ending, traceback = describe_failure(error)
            self._ref.expect(ending or "interrupted", traceback)
        else:
            self._ref.expect("failed" if status == "failed" else "interrupted")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None, "_saving": None}

    def _trainer(self) -> Any:
        try:
            return getattr(self._model and self._model(), "trainer", None) or _calling_trainer()
        except RuntimeError:  # The model has none.
            return None

    def _follow_hyperparameters(self) -> None:
        """Lightning logs only their first values, even after `LearningRateFinder`."""
        now = getattr(self._model and self._model(), "hparams", None)
        if not isinstance(now, Mapping):
            return
        changes = {
            key: now[key]
            for key, before in self._of_model.items()
            if isinstance(now.get(key), _PLAIN) and str(now[key]) != str(before)  # NaN is NaN.
        }
        if changes:
            self._changed |= changes
            self._of_model |= changes
            self.experiment.update_config(changes)

    def _upload(self, checkpoint: str, is_best: bool) -> None:
        if os.path.exists(checkpoint):
            self._ref.upload(checkpoint, is_best=is_best)
        else:
            _warn("a Lightning checkpoint is not on the local disk, so it is not uploaded")

    def _wait_for_saving(self) -> None:
        if saving := self._saving:
            self._saving = None
            with guarded("a Lightning checkpoint is not uploaded", _warn):
                saving.result()


def _calling_trainer() -> Any:
    """Return the `Trainer` that is asking, itself or through a callback. Fabric has none."""
    for name in ("self", "trainer"):
        found = variable_of_caller(name, ("lightning.pytorch.", "pytorch_lightning."))
        if hasattr(found, "default_root_dir"):
            return found
    return None


def _reported_by_ray(trainer: Any, keys: list[str]) -> list[str]:
    """Return those of `keys` that one of Ray's callbacks in `trainer` is going to report."""
    reported: list[str] = []
    for callback in getattr(trainer, "callbacks", ()):
        if any(kind.__name__ in _RAYS_CALLBACKS for kind in type(callback).__mro__):
            # Tune's may be given the names to report, as a list or as a mapping's keys.
            reported += getattr(callback, "_metrics", None) or keys
    return reported
