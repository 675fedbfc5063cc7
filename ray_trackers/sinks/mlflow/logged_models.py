"""MLflow 3's logged models, which its Models tab shows. Each is created only once."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from mlflow import entities
from mlflow.tracking import MlflowClient

from ray_trackers.sinks.api import BadValueError
from ray_trackers.sinks.mlflow.errors import classified_errors, unless_refused

#: `create_logged_model` is not idempotent, so this holds the id that the model had in its trial.
_ID_TAG = "ray_trackers.model"
_MAX_TEXT = 6000


def location_tag(model_id: str) -> str:
    """Name the run's tag that holds the true URI of a trial's model."""
    if not re.fullmatch(r"[\w-]+", model_id):  # It goes into queries.
        raise BadValueError(f"the model id {model_id!r} is not valid")
    return f"{_ID_TAG}.{model_id}"


class LoggedModelWriter:
    """`key` repairs the name of a param or a tag."""

    def __init__(self, client: MlflowClient, run: Any, key: Callable[[str], str]) -> None:
        self._client, self._key = client, key
        self._run_id, self._experiment_id = run.info.run_id, run.info.experiment_id

    def find_or_create(self, logged: Mapping[str, Any]) -> Any:
        """Return None if the client or the server has no logged models, or refuses this one."""
        if not hasattr(self._client, "create_logged_model"):
            return None
        try:
            return unless_refused(
                lambda: self._find(logged["id"]) or self._create(logged),
                functools.partial(self._client.get_run, self._run_id),
            )
        except BadValueError:
            return None

    def finish(self, model_id: str, step: int) -> None:
        """Show a model as ready, and as an output of its run."""
        with classified_errors():
            outputs = self._client.get_run(self._run_id).outputs
            if not outputs or all(each.model_id != model_id for each in outputs.model_outputs):
                self._client.log_outputs(self._run_id, [entities.LoggedModelOutput(model_id, step)])
            self._client.finalize_logged_model(model_id, "READY")

    def _find(self, model_id: str) -> Any:
        location_tag(model_id)  # It refuses an id that is not fit for a query.
        query = f"tags.`{_ID_TAG}` = '{model_id}'"
        found = self._client.search_logged_models([self._experiment_id], query)
        return next((each for each in found if each.source_run_id == self._run_id), None)

    def _create(self, logged: Mapping[str, Any]) -> Any:
        params = self._client.get_run(self._run_id).data.params
        return self._client.create_logged_model(
            self._experiment_id,
            re.sub(r"""[/:.%"']""", "_", logged["name"]),
            self._run_id,
            self._texts(logged.get("tags", {})) | {_ID_TAG: logged["id"]},
            params | self._texts(logged.get("params", {})),
            logged.get("type"),
        )

    def _texts(self, values: Mapping[str, object]) -> dict[str, str]:
        return {self._key(key): str(value)[:_MAX_TEXT] for key, value in values.items()}
