"""The `model_uri` of a model whose server has yet to name it. It loads in any later process."""

from __future__ import annotations

import urllib.parse
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models.model import ModelInfo
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ray_trackers.common.secrets import redact_uri
from ray_trackers.own_calls.current import unserved
from ray_trackers.own_calls.mlflow_runs import runs
from ray_trackers.own_calls.mlflow_uri import ID_PREFIX, MODEL_URI_PREFIX, URI
from ray_trackers.sinks.mlflow.logged_models import location_tag

#: Databricks searches no more at once.
_EXPERIMENTS_PER_SEARCH = 100


def hand_out_our_uris() -> None:
    """MLflow would build the URI from a model's or a run's id that no server knows."""
    _replace_uri(ModelInfo, "run_id", "model_uuid")
    if hasattr(mlflow.entities, "LoggedModel"):  # MLflow 3
        _replace_uri(mlflow.entities.LoggedModel, "source_run_id", "model_id")


def _replace_uri(cls: Any, run_field: str, id_field: str) -> None:
    plain = cls.model_uri.fget

    def uri_of(model: Any) -> Any:
        if not str(getattr(model, run_field)).startswith(ID_PREFIX):
            return plain(model)
        return MODEL_URI_PREFIX + getattr(model, id_field).removeprefix("m-")

    cls.model_uri = property(uri_of)


def repository_for(uri: str, tracking_uri: Any) -> Any:
    """Return the artifact repository that holds the files behind one of our model URIs."""
    _, model_id, path, _, _ = urllib.parse.urlsplit(uri)
    if (server := tracking_uri or mlflow.get_tracking_uri()) != URI:
        location = _on_server(model_id, server)
    elif model := runs.find(None).root.models.get(model_id):
        location = model.location
    else:
        raise MlflowException(unserved(f"The MLflow model {model_id!r} of another process"))
    options = {"tracking_uri": tracking_uri} if tracking_uri else {}  # MLflow 2 has none.
    return get_artifact_repository(location + path.rstrip("/"), **options)


def _on_server(model_id: str, server: str) -> str:
    client, tag, page = mlflow.MlflowClient(server), location_tag(model_id), None
    while page is None or page.token:
        token = None if page is None else page.token
        page = client.search_experiments(max_results=_EXPERIMENTS_PER_SEARCH, page_token=token)
        ids = [experiment.experiment_id for experiment in page]
        if ids and (found := client.search_runs(ids, f"tags.`{tag}` LIKE '%'", max_results=1)):
            scheme, _, place = found[0].data.tags[tag].partition(":/")
            if scheme == "models":
                return str(client.get_logged_model(place).artifact_location)
            return f"{found[0].info.artifact_uri}/{place.partition('/')[2]}"
    raise MlflowException(
        f"No run at {redact_uri(server)} has the model {model_id}. Set the tracking URI to the "
        f"store that it was logged to. If its delivery is pending, run `ray-trackers sync` first."
    )
