"""The model registry behind `setup_mlflow`, which registers nothing and says so."""

from __future__ import annotations

import time
from typing import Any

from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from ray_trackers.own_calls.current import unserved, warn
from ray_trackers.own_calls.mlflow_runs import runs
from ray_trackers.own_calls.mlflow_store import refusal


class NoRegistry:
    """`log_model(registered_model_name=...)` must not fail a trial whose model is logged."""

    def create_registered_model(self, name: str, *_: Any, **__: Any) -> Any:
        return RegisteredModel(name)

    def create_model_version(self, name: str, *_: Any, **__: Any) -> Any:
        how = "Once the run is delivered, register runs:/<run id>/<the model's name>."
        if runs.find(None).root.current.is_trial:
            how = f"The callback's register_model={name!r} registers the best model that is logged."
        instead = f"This call makes no version of {name!r}, whatever MLflow prints. {how}"
        warn(unserved("MLflow's register_model", instead))
        return ModelVersion(name, "0", int(time.time() * 1000))

    def _await_model_version_creation(self, *_: Any, **__: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return refusal(name)
