"""Finding a run's experiment, parent and MLflow run, and creating each only once."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from dataclasses import dataclass
from typing import Any

from filelock import FileLock
from mlflow.exceptions import MlflowException
from mlflow.tracking import MlflowClient

from ray_trackers.common.compatibility import unsupported
from ray_trackers.sinks.api import FatalError
from ray_trackers.sinks.mlflow.address import sqlite_path
from ray_trackers.sinks.mlflow.fields import MLflowSinkFields
from ray_trackers.sinks.mlflow.store import open_sql_store
from ray_trackers.sinks.mlflow.write_queue import WriteQueue
from ray_trackers.sinks.shared.names import within

#: `create_run` is not idempotent, so a run is found again by this tag.
KEY_TAG = "ray_trackers.key"
_ORIGIN_TAGS = {
    "user": "mlflow.user",
    "source": "mlflow.source.name",
    "commit": "mlflow.source.git.commit",
}
_MAX_EXPERIMENT_NAME, _MAX_RUN_NAME = 500, 250
_NO_SUCH_EXPERIMENT = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
_PLAIN_TAG_NAME = re.compile(r"(?!mlflow\.)[a-z_]{1,50}(\.[a-z_]{1,50}){0,3}")
_PLAIN_TAG_LENGTH = 1000
_ALL_RUNS = 3  # ViewType.ALL: a deleted run must be noticed, not made again.


@dataclass(frozen=True)
class _Place:
    experiment: str
    parent: str | None


#: Where this process has put the runs of a sweep. Looking it up is a quarter of their requests.
_places: dict[tuple[object, ...], _Place] = {}


def find_or_create_run(client: MlflowClient, sink: MLflowSinkFields, tags: dict[str, str]) -> Any:
    run, info = sink.run, sink.run.info
    if "run_id" in run.state:
        return client.get_run(run.state["run_id"])
    if info.kind == "sweep":
        return _sweep_run(client, sink, _experiment_id(client, sink), info.key, tags)
    key = sink.describe(), sink.workspace, sink.parent_run, info.sweep
    if known := _places.get(key):
        try:
            return _run_in(known, client, sink, tags)
        except MlflowException as error:
            if error.error_code not in _NO_SUCH_EXPERIMENT:
                raise
    place = _find_place(client, sink, tags)
    if info.sweep:
        _places[key] = place
    return _run_in(place, client, sink, tags)


def _run_in(
    place: _Place, client: MlflowClient, sink: MLflowSinkFields, tags: dict[str, str]
) -> Any:
    info = sink.run.info
    if sink.run.resumed and (found := _find(client, place.experiment, info.key)):
        return found
    if place.parent:
        tags = tags | {"mlflow.parentRunId": place.parent}
    if info.kind == "trial":
        tags = tags | {"trial_name": info.name}
    return _create(client, sink, place.experiment, info.key, info.name, _early_tags(sink) | tags)


def _early_tags(sink: MLflowSinkFields) -> dict[str, str]:
    """Return the logged tags that can go along with a new run, which saves it a transaction.

    One that is refused there would cost the whole run. So they are the plain ones alone, and
    only for SQLite: a server or its proxy may refuse any text.
    """
    if not (sink.address and sqlite_path(sink.address.whole)):
        return {}
    texts = {key: str(value) for key, value in sink.run.tags().items()}
    return {
        key: text
        for key, text in texts.items()
        if _PLAIN_TAG_NAME.fullmatch(key) and len(text) <= _PLAIN_TAG_LENGTH and text.isprintable()
    }


def _find_place(client: MlflowClient, sink: MLflowSinkFields, tags: dict[str, str]) -> _Place:
    experiment, sweep = _experiment_id(client, sink), sink.run.info.sweep
    if isinstance(sink.parent_run, str):
        return _Place(experiment, sink.parent_run)
    if sink.parent_run and sweep:
        return _Place(experiment, _sweep_run(client, sink, experiment, sweep, tags).info.run_id)
    return _Place(experiment, None)


def _experiment_id(client: MlflowClient, sink: MLflowSinkFields) -> str:
    experiment = None
    if sink.experiment_id is not None:
        try:
            experiment = client.get_experiment(sink.experiment_id)
        except MlflowException as error:
            if error.error_code not in _NO_SUCH_EXPERIMENT:
                raise
            if not sink.experiment_name:
                raise FatalError(f"no experiment has the id {sink.experiment_id!r}") from error
    if experiment is None:
        fallback = sink.run.info.name if sink.artifact_location else "Default"
        name = sink.experiment_name or sink.run.info.group or fallback
        name = within(_MAX_EXPERIMENT_NAME, name, "MLflow's experiment name", sink.run.warn)
        if str(sink.address).startswith("databricks") and not name.startswith("/"):
            raise FatalError(
                f"Databricks takes only a path as an experiment's name, not {name!r}. Pass one "
                f"such as experiment_name='/Users/YOUR_LOGIN/{name}'."
            )
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            try:
                return _create_experiment(client, sink, name)
            except MlflowException:
                experiment = client.get_experiment_by_name(name)  # Another trial may have won.
                if experiment is None:
                    raise
    if experiment.lifecycle_stage != "active":
        raise FatalError(
            f"the experiment {experiment.name!r} was deleted. Restore it, or choose another name."
        )
    return str(experiment.experiment_id)


def _create_experiment(client: MlflowClient, sink: MLflowSinkFields, name: str) -> str:
    if sink.address and sink.artifact_root and not sink.artifact_location:
        if (store := open_sql_store(sink.address.whole, sink.artifact_root)) is not None:
            return str(store.create_experiment(name))
        sink.run.warn(unsupported("mlflow", f"Keeping artifacts in {sink.artifact_root}"))
    return str(client.create_experiment(name, sink.artifact_location))


def _sweep_run(
    client: MlflowClient, sink: MLflowSinkFields, experiment: str, key: str, tags: dict[str, str]
) -> Any:
    if found := _find(client, experiment, key):
        return found
    # Each trial's process may be the first to need it.
    name = f"ray_trackers-{os.getuid()}-{hashlib.sha256(key.encode()).hexdigest()[:2]}.lock"
    with FileLock(os.path.join(tempfile.gettempdir(), name)):
        found = _find(client, experiment, key)
        return found or _create(client, sink, experiment, key, sink.run.info.group or key, tags)


def _find(client: MlflowClient, experiment: str, key: str) -> Any:
    if not re.fullmatch(r"[\w-]+", key):  # It comes from a journal, and goes into a query.
        raise FatalError(f"the journal's run key {key!r} is not valid")
    found = client.search_runs([experiment], f"tags.`{KEY_TAG}` = '{key}'", _ALL_RUNS, 1)
    return found[0] if found else None


def _create(
    client: MlflowClient,
    sink: MLflowSinkFields,
    experiment: str,
    key: str,
    name: str,
    tags: dict[str, str],
) -> Any:
    info = sink.run.info
    origin = {tag: info.origin[fact] for fact, tag in _ORIGIN_TAGS.items() if fact in info.origin}
    tags = {**origin, "mlflow.source.type": "LOCAL", **tags, KEY_TAG: key}
    name = tags.pop("mlflow.runName", name)
    if "\0" in "".join([name, *tags.values()]):  # PostgreSQL would refuse the whole run.
        sink.run.warn("a NUL character in a run's name or tags is logged to MLflow as U+FFFD")
        name = name.replace("\0", "\ufffd")
        tags = {tag: text.replace("\0", "\ufffd") for tag, text in tags.items()}
    name = within(_MAX_RUN_NAME, name, "MLflow's run name", sink.run.warn)
    # In a queue of its own, or a run's first result would wait for all other runs twice.
    with WriteQueue(sink.address.whole if sink.address else "", "create-queue").turn():
        return client.create_run(experiment, int(info.started * 1000), tags, run_name=name)
