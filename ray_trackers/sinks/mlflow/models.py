"""Making a run's folder a version of a registered model, once."""

from __future__ import annotations

import re
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.tracking import MlflowClient

from ray_trackers.events.records import Artifact
from ray_trackers.sinks.mlflow.errors import classified_errors
from ray_trackers.sinks.shared.contract import BadValueError, FatalError

#: When the model was chosen. `create_model_version` is not idempotent, so this finds it again.
_CHOSEN_TAG = "ray_trackers_chosen"


def register(client: MlflowClient, run_id: str, folder: str, model: Artifact) -> None:
    try:
        with classified_errors():
            _create_model(client, model.name)
            version = _find_version(client, run_id, model) or client.create_model_version(
                model.name, f"runs:/{run_id}/{folder}", run_id, {_CHOSEN_TAG: repr(model.time)}
            )
            for alias in model.aliases:
                if not _has_moved_on(client, model, alias):
                    client.set_registered_model_alias(model.name, alias, version.version)
    except BadValueError as error:  # Unlike a value, it is kept for `sync`.
        raise FatalError(f"the registry refuses the model {model.name!r}: {error}") from error


def _create_model(client: MlflowClient, name: str) -> None:
    try:
        client.get_registered_model(name)  # One may be allowed to add versions, and no models.
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        try:
            client.create_registered_model(name)
        except MlflowException:
            if not _exists(client, name):  # Else another sweep has won the race.
                raise


def _exists(client: MlflowClient, name: str) -> bool:
    try:
        client.get_registered_model(name)
    except MlflowException:
        return False
    return True


def _find_version(client: MlflowClient, run_id: str, model: Artifact) -> Any:
    if not re.fullmatch(r"[\w-]+", run_id):
        raise FatalError(f"the run id {run_id!r} is not valid")
    for version in client.search_model_versions(f"run_id = '{run_id}'"):
        if version.name == model.name and version.tags.get(_CHOSEN_TAG) == repr(model.time):
            return version
    return None


def _has_moved_on(client: MlflowClient, model: Artifact, alias: str) -> bool:
    """A `sync` that comes late must not take the alias from a later sweep's model."""
    number = client.get_registered_model(model.name).aliases.get(alias)
    if number is None:
        return False
    chosen = client.get_model_version(model.name, number).tags.get(_CHOSEN_TAG, "")
    return bool(re.fullmatch(r"\d+\.\d+", chosen)) and float(chosen) > model.time
