"""The store's part in `log_model`. The server gives a model its true id later."""

from __future__ import annotations

import re
import time
import uuid
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlflow import entities
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

from ray_trackers.own_calls.current import Current, unserved
from ray_trackers.own_calls.mlflow_run import MLflowRun
from ray_trackers.own_calls.mlflow_uri import EXPERIMENT_ID, ID_PREFIX

#: In MLflow 3, models of one name must not share a folder, so a model's ends with its id.
_MODELS_FOLDER = re.compile(r".*@(m-[0-9a-f]{32})(?:/(.*))?")
_OF_MLFLOW_2 = re.compile(rf"(?m)^model_uuid: '?([0-9a-f]{{32}})'?\n(?:.*\n)*?run_id: {ID_PREFIX}")


@dataclass
class TrialModel:
    id: str
    name: str
    #: Its name with that of its nested run, and where this process reads its files.
    folder: str
    location: str
    run_id: str
    type: str | None = None
    step: int = 0
    #: `log_model` has sent its files, so any others are additions.
    has_files: bool = False
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    created_ms: int = field(default_factory=lambda: int(time.time() * 1000))

    def as_entity(self) -> Any:
        return entities.LoggedModel(
            *(EXPERIMENT_ID, self.id, self.name, self.location, self.created_ms, self.created_ms),
            model_type=self.type,
            source_run_id=self.run_id,
            params=dict(self.params),
            tags=dict(self.tags),
        )

    def as_json(self, current: Current) -> dict[str, Any]:
        """Describe it for the sinks, without what `excludes` hides."""
        selection = current.handle.selection

        def shown(texts: dict[str, str]) -> dict[str, str]:
            return {
                key: text
                for key, text in texts.items()
                if not (key.startswith("mlflow.") or selection.excluded(key))
                and not (selection.mentioned_in(text) and re.search(r"[{(=]", text))
            }

        facts = {"id": self.id, "name": current.scoped(self.folder), "type": self.type}
        return facts | {"step": self.step, "params": shown(self.params), "tags": shown(self.tags)}


def model_in(
    run: MLflowRun, folder: str, description: Path | None
) -> tuple[TrialModel, str] | None:
    """Return the model that files are logged for, and their folder within it.

    `description` is the MLmodel among them, by which alone a model of MLflow 2 is known.
    """
    if (match := _MODELS_FOLDER.fullmatch(folder)) and match[1] in run.root.models:
        return run.root.models[match[1]], match[2] or ""
    if description and (match := _OF_MLFLOW_2.search(description.read_text("utf-8", "replace"))):
        location = f"{run.root.artifact_uri}/{folder}"
        model = TrialModel(f"m-{match[1]}", folder, folder, location, run.id)
        return run.root.models.setdefault(model.id, model), ""
    return None


class LoggedModels:
    _models: dict[str, TrialModel]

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
        name, model_id = name or "model", f"m-{uuid.uuid4().hex}"
        with self._open(source_run_id) as (current, run):
            folder, location = f"{run.scope}/{name}", f"{run.artifact_uri}/{name}@{model_id}"
            model = TrialModel(model_id, name, folder.lstrip("/"), location, run.id, model_type)
            model.params = {param.key: param.value for param in params or ()}
            self._models[model_id] = model
            own = {key: text for key, text in model.params.items() if key not in run.params}
            run.set_tags(current, {f"{name}/{key}": text for key, text in own.items()})
        self.set_logged_model_tags(model_id, tags or [])
        current.wait_for_reports()
        return model.as_entity()

    def get_logged_model(self, model_id: str, *_: Any, **__: Any) -> Any:
        return self._find(model_id).as_entity()

    def search_logged_models(
        self, _: Any, filter_string: str | None = None, *__: Any, **___: Any
    ) -> Any:
        """MLflow asks this, by name, whenever it reads a `runs:/` URI."""
        named = re.fullmatch(r"name = '(.*)'", filter_string or "")
        if filter_string and not named:
            raise MlflowException(unserved("MLflow's search_logged_models with a filter"))
        with self._open(None):
            found = [m for m in self._models.values() if not named or m.name == named[1]]
            return PagedList([model.as_entity() for model in reversed(found)], None)

    def finalize_logged_model(self, model_id: str, status: object) -> Any:
        return self.get_logged_model(model_id)

    def set_logged_model_tags(self, model_id: str, tags: Any) -> None:
        model = self._find(model_id)
        model.tags.update({tag.key: tag.value for tag in tags})
        own = (tag for tag in tags if not tag.key.startswith("mlflow."))
        with self._open(model.run_id) as (current, run):
            run.set_tags(current, {f"{model.name}/{tag.key}": tag.value for tag in own})

    def log_outputs(self, run_id: str, models: Any) -> None:
        for output in models:
            self._find(output.model_id).step = output.step

    def record_logged_model(self, run_id: str, mlflow_model: Any) -> None:
        """MLflow 2's form of `log_outputs`."""

    def _find(self, model_id: str) -> TrialModel:
        with self._open(None):
            if model_id not in self._models:
                raise MlflowException(unserved(f"The MLflow model {model_id!r}"))
            return self._models[model_id]
