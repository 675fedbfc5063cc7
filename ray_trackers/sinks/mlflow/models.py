"""Making a run's files a version of a registered model, exactly once."""

from __future__ import annotations

import functools
import json
import re
from typing import Any, NamedTuple

from mlflow.exceptions import MlflowException
from mlflow.tracking import MlflowClient

from ray_trackers.sinks.api import Artifact, BadValueError, FatalError, Receipt
from ray_trackers.sinks.mlflow.errors import unless_refused
from ray_trackers.sinks.shared.models import Holder, score_in, why_alias_stays

#: When the model was chosen. `create_model_version` is not idempotent, so this finds it again.
_CHOSEN_TAG = "ray_trackers_chosen"
_MAX_TAG = 5000


class ModelSource(NamedTuple):
    """Where a version's files are."""

    run_id: str
    uri: str
    #: The logged model that they belong to, if any.
    model_id: str | None = None


def register(
    client: MlflowClient, source: ModelSource, model: Artifact, metric_key: str, *, is_apart: bool
) -> Receipt:
    """Register what the registry takes, then raise `BadValueError` for what it never will.

    `metric_key` is MLflow's name for the model's metric. `is_apart` says that the registry is
    another service than the tracking store.
    """
    try:
        version = unless_refused(
            functools.partial(_add_version, client, source, model),
            None if is_apart else functools.partial(client.get_run, source.run_id),
        )
    except BadValueError as error:
        where = f"its files are at {source.uri}"
        raise BadValueError(f"it is not registered; {where}: {error}") from error
    steps = {
        f"the alias {alias!r}": functools.partial(_offer, client, model, version, alias, metric_key)
        for alias in model.aliases
    }
    if "config" in model.metadata:  # By itself, since Unity Catalog refuses a long tag.
        steps["its config"] = functools.partial(_set_config, client, model, version)
    outcomes, refusals = [], []
    probe = functools.partial(client.get_registered_model, model.name)
    for what, step in steps.items():
        try:
            outcomes.append(unless_refused(step, probe))
        except BadValueError as error:
            refusals.append(f"without {what}: {error}")
    done = ", and ".join([f"version {version} is registered", *filter(None, outcomes)])
    if refusals:
        raise BadValueError(f"{done}, but {'; '.join(refusals)}")
    if "checkpoint" in model.metadata and "mlflow_model" not in model.metadata:
        done += ". It has no MLflow flavor, so it downloads, but pyfunc cannot load it"
    return Receipt(done)


def _add_version(client: MlflowClient, source: ModelSource, model: Artifact) -> str:
    _create_model(client, model.name)
    facts = {key: model.metadata.get(key) for key in ("metric", "mode", "value", "run")}
    tags = {key: str(fact) for key, fact in facts.items() if fact is not None}
    link = {"model_id": source.model_id} if source.model_id else {}  # MLflow 2 lacks the argument.
    version = _find_version(client, source.run_id, model) or client.create_model_version(
        model.name, source.uri, source.run_id, tags | {_CHOSEN_TAG: repr(model.time)}, **link
    )
    return str(version.version)


def _set_config(client: MlflowClient, model: Artifact, version: str) -> str:
    config = json.dumps(model.metadata["config"])
    client.set_model_version_tag(model.name, version, "config", config[:_MAX_TAG])
    return f"its tag `config` is cut to {_MAX_TAG:,} characters" if config[_MAX_TAG:] else ""


def _offer(client: MlflowClient, model: Artifact, version: str, alias: str, metric_key: str) -> str:
    """Give a version an alias unless its holder is better, and say which happened."""
    number = client.get_registered_model(model.name).aliases.get(alias)
    if number is not None and str(number) != version:
        held = client.get_model_version(model.name, number)
        value, chosen = _score(client, held, model, metric_key), held.tags.get(_CHOSEN_TAG)
        if reason := why_alias_stays(model, Holder(f"version {number}", value, score_in(chosen))):
            return f"@{alias} stays with {reason}"
    client.set_registered_model_alias(model.name, alias, version)
    return f"is now {model.name}@{alias}"


def _score(client: MlflowClient, version: Any, model: Artifact, metric_key: str) -> float | None:
    """Return a version's value of `model`'s metric. If no tag has it, its run's best stands in."""
    if version.tags.get("metric") == model.metadata.get("metric"):
        return score_in(version.tags.get("value"))
    if not version.run_id or not metric_key:
        return None
    try:
        points = client.get_metric_history(version.run_id, metric_key)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED"):
            raise
        return None
    values = [value for point in points if (value := score_in(point.value)) is not None]
    return (min if model.metadata.get("mode") == "min" else max)(values, default=None)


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
