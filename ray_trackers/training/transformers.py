"""`TransformersCallback`: a `Tracker` as a callback of Transformers' `Trainer`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal

import torch
from transformers import TrainerCallback

from ray_trackers.common.notices import Warnings
from ray_trackers.common.rank import started_by_ray
from ray_trackers.events.cleaning import free_key
from ray_trackers.tracker import Tracker
from ray_trackers.training._callers import variable_of_caller
from ray_trackers.training._tracker_ref import TrackerRef, UploadPolicy, check_policy

_warn = Warnings()


class TransformersCallback(TrainerCallback):  # type: ignore[misc]
    """Logs a `Trainer`'s metrics, arguments, model config and checkpoints, from rank 0.

    Args:
        tracker: Default: the current trial's or Train run's. The callback never closes it.
        upload_checkpoints: True or "all" uploads each that is saved, as a version of the artifact
            `model`. "last" or "best" uploads one when training ends.
        report: Report each evaluation to Tune or Ray Train, with the checkpoint of its step,
            instead of logging it. Its metrics keep their own names, such as `eval_loss`.
    """

    #: Who reports evaluations in this training: the callback, `hyperparameter_search`, or nobody.
    _reporter: Literal["callback", "search"] | None = None
    _report = _is_training = False
    #: The scope of the `hyperparameter_search` trial under way, where trials share a run.
    _scope = ""

    def __init__(
        self,
        tracker: Tracker | None = None,
        *,
        upload_checkpoints: UploadPolicy = False,
        report: bool = False,
    ) -> None:
        self._ref, self._policy = TrackerRef(tracker), check_policy(upload_checkpoints)
        self._last: str | None = None
        self._report = report
        self._scopes: dict[str, None] = {}
        #: This step's evaluations, one for each dataset. They wait for its checkpoint.
        self._unreported: list[Mapping[str, Any]] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._last, self._unreported, self._is_training = None, [], True
        # Callbacks are not told which trial this is.
        trial = (
            variable_of_caller("trial", "transformers.") if state.is_hyper_param_search else None
        )
        tunes_trial = _tunes_trial_id() if isinstance(trial, dict) else None
        self._scope = ""
        # Each of Tune's trials has a run of its own.
        if state.is_hyper_param_search and (self._ref.is_given or not tunes_trial):
            number = tunes_trial or str(getattr(trial, "number", len(self._scopes)))
            self._scope = free_key(state.trial_name or f"run-{number}", self._scopes)
            self._scopes[self._scope] = None
        if self._report and state.is_hyper_param_search:
            self._reporter = None if self._scope else "search"
        elif self._report:
            self._reporter = "callback" if _can_report() else None
        if state.is_world_process_zero:
            config: Any = getattr(kwargs.get("model"), "config", None)
            config = config.to_dict() if hasattr(config, "to_dict") else config
            of_model = config if isinstance(config, Mapping) else {}
            config = {**of_model, **args.to_dict()}
            if self._scope:
                searched = state.trial_params or {}
                config = {key: value for key, value in config.items() if key not in searched}
                config[self._scope] = searched
            self._ref.tracker.update_config(config)
            # No hook tells of an exception.
            self._ref.expect("failed", "Trainer.train() did not reach its end.")

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self._is_reported(state, kwargs["logs"]):
            self._log(state, kwargs["logs"])

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._is_reported(state, kwargs["metrics"]) and self._reporter == "callback":
            self._unreported.append(kwargs["metrics"])
            if not self._is_training:
                self._report_evaluation(state)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._report_evaluation(state)

    def on_predict(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._log(state, kwargs["metrics"])

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        checkpoint = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        if self._policy and state.is_world_process_zero:
            self._note_checkpoint(checkpoint, state)
        self._report_evaluation(state, checkpoint)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._last and self._policy != "all":
            # With `save_total_limit=1`, only the best one is left by now.
            takes_best = self._policy == "best" or not os.path.exists(self._last)
            self._upload((takes_best and state.best_model_checkpoint) or self._last, state)
        if state.is_world_process_zero:
            self._ref.expect("finished")
        self._is_training = False
        self._report_evaluation(state)

    def _log(self, state: Any, values: Mapping[str, Any] | None) -> None:
        if values and state.is_world_process_zero:
            tracker = self._ref.tracker.scope(self._scope) if self._scope else self._ref.tracker
            tracker.log({_key(k): v for k, v in values.items()}, state.global_step)

    def _is_reported(self, state: Any, values: Mapping[str, Any] | None) -> bool:
        """Tune fails a trial over a report that lacks its metric, so not just any is reported."""
        if self._is_training:
            return bool(self._reporter) and any(key.startswith("eval_") for key in values or ())
        # After training, each dataset of several would be a report of its own.
        if self._report and "eval_runtime" in (values or ()) and not state.is_hyper_param_search:
            self._reporter = "callback" if _can_report() else None
            return bool(self._reporter)
        return False

    def _report_evaluation(self, state: Any, checkpoint: str | None = None) -> None:
        if not self._unreported:
            return
        from ray_trackers.tune.reporting import report

        metrics = {key: value for each in self._unreported for key, value in each.items()}
        self._unreported = []
        if checkpoint and torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.barrier()  # Each rank writes a part of it.
        has_files = checkpoint and state.is_local_process_zero and os.path.isdir(checkpoint)
        report(metrics | {"global_step": state.global_step}, checkpoint if has_files else None)

    def _note_checkpoint(self, checkpoint: str, state: Any) -> None:
        if state.is_hyper_param_search:
            _warn(
                "hyperparameter_search does not tell TransformersCallback where it saves, so no "
                "checkpoint is uploaded. Use the upload_checkpoints of the sweep's callback."
            )
            return
        self._last = checkpoint
        if self._policy == "all":
            self._upload(self._last, state)

    def _upload(self, checkpoint: str, state: Any) -> None:
        self._ref.upload(checkpoint, is_best=checkpoint == state.best_model_checkpoint)


def _can_report() -> bool:
    if started_by_ray():
        from ray_trackers.tune.reporting import can_report

        if can_report():
            return True
    _warn("report=True needs a Tune function or a Ray Train worker, so evaluations are only logged")
    return False


def _tunes_trial_id() -> str | None:
    if not started_by_ray():
        return None
    from ray_trackers.tune.context import worker_context

    return context.id if (context := worker_context()) else None


def _key(name: str) -> str:
    """Name a value as Transformers does for W&B and TensorBoard, so that dashboards still fit."""
    phase, _, rest = name.partition("_")
    return f"{phase}/{rest}" if rest and phase in ("eval", "test") else f"train/{name}"
