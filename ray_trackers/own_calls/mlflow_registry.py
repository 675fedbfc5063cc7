"""The model registry behind `setup_mlflow`, which registers nothing and says so."""

from __future__ import annotations

import time
from typing import Any

from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from ray_trackers.own_calls.current import unserved, warn
from ray_trackers.own_calls.mlflow_store import refusal


class NoRegistry:
    """`log_model(registered_model_name=...)` must not fail a trial whose model is logged."""

    def create_registered_model(self, name: str, *_: Any, **__: Any) -> Any:
        return RegisteredModel(name)

    def create_model_version(self, name: str, *_: Any, **__: Any) -> Any:
        instead = f"{name!r} is not registered. Use the callback's register_model option."
        warn(unserved("MLflow's register_model", instead))
        return ModelVersion(name, "0", int(time.time() * 1000))

    def _await_model_version_creation(self, *_: Any, **__: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return refusal(name)
