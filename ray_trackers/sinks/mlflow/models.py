"""Making a run's folder a version of a registered model, exactly once."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

from mlflow.exceptions import MlflowException
from mlflow.tracking import MlflowClient

from ray_trackers.events.records import Artifact
from ray_trackers.sinks.mlflow.errors import (
    NotFoundError,
    QuotaError,
    UnsupportedError,
    classified_errors,
)
from ray_trackers.sinks.shared.contract import BadValueError, FatalError

#: When the model was chosen. `create_model_version` is not idempotent, so this finds it again.
_CHOSEN_TAG = "ray_trackers_chosen"

_T = TypeVar("_T")


def register(
    client: MlflowClient, run_id: str, folder: str, model: Artifact, *, is_apart: bool
) -> None:
    """Register what the registry takes, then raise `BadValueError` for what it never will.

    `is_apart` says that the registry is another service than the tracking store.
    """
    source = f"runs:/{run_id}/{folder}"
    try:
        version = _unless_refused(
            functools.partial(_add_version, client, run_id, source, model),
            None if is_apart else functools.partial(client.get_run, run_id),
        )
    except BadValueError as error:
        raise BadValueError(f"it is not registered; its files are at {source}: {error}") from error
    refusals = []
    for alias in model.aliases:
        try:
            _unless_refused(
                functools.partial(_set_alias, client, model, alias, version),
                functools.partial(client.get_registered_model, model.name),
            )
        except BadValueError as error:
            refusals.append(f"the alias {alias!r}: {error}")
    if refusals:
        raise BadValueError(f"version {version} is registered, but without {'; '.join(refusals)}")


def _unless_refused(call: Callable[[], _T], probe: Callable[[], object] | None) -> _T:
    """Return what `call` does, or raise `BadValueError` if the registry refuses it for good.

    A gateway in front of a server that restarts may refuse every request for a while. So a refusal
    counts only if it comes twice, and `probe`, a request to the same server, succeeds in between.
    """
    for is_last in (False, True):
        try:
            with classified_errors():
                return call()
        except QuotaError as error:  # A person can raise it, so the model is kept for `sync`.
            raise FatalError(f"the registry is full: {error}") from error
        except (BadValueError, UnsupportedError, NotFoundError) as error:
            if probe is None and isinstance(error, NotFoundError):
                raise
            if is_last:
                raise BadValueError(str(error)) from error
        if probe is not None:
            try:
                with classified_errors():
                    probe()
            except (BadValueError, UnsupportedError) as error:
                raise NotFoundError(str(error)) from error
    raise AssertionError("the second try returns or raises")


def _add_version(client: MlflowClient, run_id: str, source: str, model: Artifact) -> str:
    _create_model(client, model.name)
    version = _find_version(client, run_id, model) or client.create_model_version(
        model.name, source, run_id, {_CHOSEN_TAG: repr(model.time)}
    )
    return str(version.version)


def _set_alias(client: MlflowClient, model: Artifact, alias: str, version: str) -> None:
    if not _is_held_by_later_model(client, model, alias):
        client.set_registered_model_alias(model.name, alias, version)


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
    try:
        versions = client.search_model_versions(f"run_id = '{run_id}'")
    except MlflowException as error:  # Unity Catalog searches by name alone.
        if error.error_code != "INVALID_PARAMETER_VALUE" or "'" in model.name:
            raise
        versions = client.search_model_versions(f"name = '{model.name}'")
    for found in versions:
        if (found.name, found.run_id) == (model.name, run_id):
            version = client.get_model_version(model.name, found.version)  # With its tags.
            if version.tags.get(_CHOSEN_TAG) == repr(model.time):
                return version
    return None


def _is_held_by_later_model(client: MlflowClient, model: Artifact, alias: str) -> bool:
    """A `sync` that comes late must not take the alias from a later sweep's model."""
    number = client.get_registered_model(model.name).aliases.get(alias)
    if number is None:
        return False
    chosen = client.get_model_version(model.name, number).tags.get(_CHOSEN_TAG, "")
    return bool(re.fullmatch(r"\d+\.\d+", chosen)) and float(chosen) > model.time
