"""`TransformersCallback`: a `Tracker` as a callback of Transformers' `Trainer`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from transformers import TrainerCallback

from ray_trackers.common.notices import Warnings
from ray_trackers.tracker import Tracker
from ray_trackers.training._tracker_ref import TrackerRef, UploadPolicy, check_policy

_warn = Warnings()


class TransformersCallback(TrainerCallback):  # type: ignore[misc]
    """Logs a `Trainer`'s metrics, arguments, model config and checkpoints, from rank 0.

    Args:
        tracker: Default: the current trial's or Train run's. The callback never closes it.
        upload_checkpoints: True or "all" uploads each that is saved, as a version of the artifact
            `model`. "last" or "best" uploads one when training ends.
    """

    def __init__(
        self, tracker: Tracker | None = None, *, upload_checkpoints: UploadPolicy = False
    ) -> None:
        self._ref, self._policy = TrackerRef(tracker), check_policy(upload_checkpoints)
        self._last: str | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._last = None
        if state.is_world_process_zero:
            config: Any = getattr(kwargs.get("model"), "config", None)
            config = config.to_dict() if hasattr(config, "to_dict") else config
            of_model = config if isinstance(config, Mapping) else {}
            self._ref.tracker.update_config({**of_model, **args.to_dict()})
            # No hook tells of an exception.
            self._ref.expect("failed", "Trainer.train() did not reach its end.")

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._log(state, kwargs["logs"])

    def on_predict(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._log(state, kwargs["metrics"])

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not (self._policy and state.is_world_process_zero):
            return
        if state.is_hyper_param_search:
            _warn(
                "hyperparameter_search does not tell TransformersCallback where it saves, so no "
                "checkpoint is uploaded. Use the upload_checkpoints of the sweep's callback."
            )
            return
        self._last = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        if self._policy == "all":
            self._upload(self._last, state)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._last and self._policy != "all":
            # With `save_total_limit=1`, only the best one is left by now.
            takes_best = self._policy == "best" or not os.path.exists(self._last)
            self._upload((takes_best and state.best_model_checkpoint) or self._last, state)
        if state.is_world_process_zero:
            self._ref.expect("finished")

    def _log(self, state: Any, values: Mapping[str, Any] | None) -> None:
        if values and state.is_world_process_zero:
            self._ref.tracker.log({_key(k): v for k, v in values.items()}, state.global_step)

    def _upload(self, checkpoint: str, state: Any) -> None:
        self._ref.upload(checkpoint, is_best=checkpoint == state.best_model_checkpoint)


def _key(name: str) -> str:
    """Name a value as Transformers does for W&B and TensorBoard, so that dashboards still fit."""
    phase, _, rest = name.partition("_")
    return f"{phase}/{rest}" if rest and phase in ("eval", "test") else f"train/{name}"
