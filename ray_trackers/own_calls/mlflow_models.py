"""The store's part in `log_model`. A model becomes a folder of the run, as it was in MLflow 2."""

from __future__ import annotations

import re
import time
import uuid
from contextlib import AbstractContextManager
from typing import Any

from mlflow import entities
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

from ray_trackers.own_calls.current import Current, unserved
from ray_trackers.own_calls.mlflow_run import MLflowRun


class LoggedModels:
    _models: dict[str, Any]

    def _open(self, run_id: str | None) -> AbstractContextManager[tuple[Current, MLflowRun]]:
        raise NotImplementedError

    def create_logged_model(
        self,
        experiment_id: str,
        name: str | None = None,
        source_run_id: str | None = None,
        tags: Any = None,
        params: Any = None,
        model_type: str | None = None,
    ) -> Any:
        name, now_ms = name or "model", int(time.time() * 1000)
        with self._open(source_run_id) as (current, run):
            model = entities.LoggedModel(
                experiment_id,
                f"m-{uuid.uuid4().hex}",
                name,
                f"{run.artifact_uri}/{name}",
                creation_timestamp=now_ms,
                last_updated_timestamp=now_ms,
                model_type=model_type,
                source_run_id=run.id,
                params=params,
            )
            self._models[model.model_id] = model
            own = {key: text for key, text in model.params.items() if key not in run.params}
            run.set_tags(current, {f"{name}/{key}": text for key, text in own.items()})
        self.set_logged_model_tags(model.model_id, tags or [])
        return model

    def get_logged_model(self, model_id: str, *_: Any, **__: Any) -> Any:
        with self._open(None):
            if model_id not in self._models:
                raise MlflowException(unserved(f"The MLflow model {model_id!r}"))
            return self._models[model_id]

    def search_logged_models(
        self, _: Any, filter_string: str | None = None, *__: Any, **___: Any
    ) -> Any:
        """MLflow asks this, by name, whenever it reads a `runs:/` URI."""
        named = re.fullmatch(r"name = '(.*)'", filter_string or "")
        if filter_string and not named:
            raise MlflowException(unserved("MLflow's search_logged_models with a filter"))
        with self._open(None):
            newest_first = reversed(self._models.values())
            return PagedList([m for m in newest_first if not named or m.name == named[1]], None)

    def finalize_logged_model(self, model_id: str, status: object) -> Any:
        return self.get_logged_model(model_id)

    def set_logged_model_tags(self, model_id: str, tags: Any) -> None:
        model = self.get_logged_model(model_id)
        model.tags.update({tag.key: tag.value for tag in tags})
        own = (tag for tag in tags if not tag.key.startswith("mlflow."))
        with self._open(model.source_run_id) as (current, run):
            run.set_tags(current, {f"{model.name}/{tag.key}": tag.value for tag in own})

    def log_outputs(self, run_id: str, models: Any) -> None:
        """The folder in the run says as much."""

    def record_logged_model(self, run_id: str, mlflow_model: Any) -> None:
        """MLflow 2's form of `log_outputs`."""
