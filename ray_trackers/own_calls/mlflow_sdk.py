"""Pointing the `mlflow` module at our plugin, and giving it back when a `Tracker` has ended."""

from __future__ import annotations

import atexit
import functools
import importlib
import inspect
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

import mlflow
from mlflow.tracking import fluent

from ray_trackers.own_calls import mlflow_plugin
from ray_trackers.own_calls.current import Current, say_unused, unserved, warn
from ray_trackers.own_calls.mlflow_model_uris import hand_out_our_uris
from ray_trackers.own_calls.mlflow_runs import runs
from ray_trackers.own_calls.mlflow_tables import logging_table
from ray_trackers.own_calls.mlflow_uri import EXPERIMENT_ID, ID_PREFIX, SCHEME, URI
from ray_trackers.sinks.mlflow import address, defaults
from ray_trackers.sinks.mlflow.sink import MLflowSink

_VARIABLES = (
    *(defaults.TRACKING, defaults.REGISTRY, defaults.EXPERIMENT_ID, defaults.EXPERIMENT_NAME),
    "MLFLOW_RUN_ID",
)
_start_run, _set_tracking_uri = mlflow.start_run, mlflow.set_tracking_uri
_last_active_run = mlflow.last_active_run
#: The run that the module is bound to, and what the user had set before.
_bound: Current | None = None
_users_experiment: str | None = None


def take_over(current: Current) -> None:
    global _bound
    while active := mlflow.active_run():  # Such as an earlier trial's, in a reused actor.
        if not _is_ours(active.info.run_id):
            warn("setup_mlflow ends the MLflow run that was active, and goes on in its own")
        mlflow.end_run()
    runs.bind(current)
    _wrap_calls()
    if _bound is None:
        _set_users_settings_aside()
    _bound = current
    if not current.is_trial:  # Ray's nodes and our logging processes must not inherit ours.
        _export(address.set_aside, [defaults.TRACKING, defaults.REGISTRY, defaults.EXPERIMENT_ID])
    if current.local_run:
        current.local_run.when_ended(functools.partial(_give_back, current))


def _set_users_settings_aside() -> None:
    global _users_experiment
    users = {name: os.environ.get(name) for name in _VARIABLES}
    users[defaults.TRACKING] = address.configured_uri()
    if URI in (users[defaults.TRACKING], users[defaults.REGISTRY]):  # They are a parent process's.
        users = dict.fromkeys(_VARIABLES)
    address.set_aside.update(users)
    _users_experiment = getattr(fluent, "_active_experiment_id", None)
    _export({}, _VARIABLES)  # They name what is on the server.
    _set_tracking_uri(URI)
    mlflow.set_registry_uri(URI)
    try:
        mlflow.MlflowClient()
    except mlflow.MlflowException:
        _register_plugin()
    mlflow.set_experiment(experiment_id=EXPERIMENT_ID)


def _give_back(current: Current) -> None:
    """From now on the module reaches the server. Calls on our run's id still come to us."""
    global _bound
    if _bound is not current:
        return
    # With no active run, a late `log_metric` would make one on the server.
    if not mlflow.active_run() and threading.main_thread().is_alive():
        _start_run(runs.find(None).id, log_system_metrics=False)
    _bound, users = None, dict(address.set_aside)
    address.set_aside.clear()
    _set_tracking_uri(users[defaults.TRACKING])
    mlflow.set_registry_uri(users[defaults.REGISTRY])
    fluent._active_experiment_id = _users_experiment  # No public call unsets it.
    _export(users, _VARIABLES)
    for sink in current.local_run.sinks if current.local_run else ():
        if isinstance(sink, MLflowSink) and sink.address:
            address.share_with_driver(sink.address)
            break


@atexit.register
def _leave_our_runs() -> None:
    """MLflow ends the active run at exit, and would first make a store at the user's URI."""
    while (active := mlflow.active_run()) and _is_ours(active.info.run_id):
        users = address.configured_uri()
        _set_tracking_uri(URI)
        mlflow.end_run()
        _set_tracking_uri(URI if _bound else users)


def _export(values: dict[str, str | None], names: Iterable[str]) -> None:
    for name in names:
        if (value := values.get(name)) is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _is_ours(run_id: object) -> bool:
    return isinstance(run_id, str) and run_id.startswith(ID_PREFIX)


@functools.wraps(_start_run)
def _start_or_join_run(*arguments: Any, **options: Any) -> Any:
    """MLflow refuses `with start_run():` while a run is active, and ours always is."""
    given = inspect.signature(_start_run).bind(*arguments, **options).arguments
    if _bound is None:
        while (active := mlflow.active_run()) and _is_ours(active.info.run_id):
            mlflow.end_run()
    elif (active := mlflow.active_run()) and not given.get("nested"):
        parent = given.get("parent_run_id")
        is_named = given.get("run_name") or "mlflow.runName" in (given.get("tags") or {})
        given["nested"] = True
        if parent and parent != active.info.run_id:
            mlflow.end_run()  # MLflow takes no parent but the active run.
        elif not (parent or is_named or given.get("run_id")):
            given["run_id"] = active.info.run_id
            runs.find(active.info.run_id).is_joined = True
            if str(given.get("experiment_id") or EXPERIMENT_ID) != EXPERIMENT_ID:
                say_unused("mlflow.start_run", {"experiment_id": given["experiment_id"]})
    return _start_run(**given)


@functools.wraps(_last_active_run)
def _last_run_of_the_users() -> Any:
    """Our run is always active, and would hide a named one that has just ended."""
    if (last := _last_active_run()) and _is_ours(last.info.run_id):
        run = runs.find(last.info.run_id)
        if run.just_ended and not run.is_joined:
            return mlflow.get_run(run.just_ended.id)
    return last


@functools.wraps(_set_tracking_uri)
def _keep_tracking_uri(uri: Any) -> None:
    if _bound is None:
        _set_tracking_uri(uri)
    elif uri != URI:
        address.set_aside[defaults.TRACKING] = os.fspath(uri) if uri else None
        hint = "Lightning's MLFlowLogger needs tracking_uri=mlflow.get_tracking_uri()."
        warn(unserved("mlflow.set_tracking_uri", f"The callback's or sink's URI counts. {hint}"))


@functools.cache
def _wrap_calls() -> None:
    hand_out_our_uris()
    mlflow.start_run, mlflow.set_tracking_uri = _start_or_join_run, _keep_tracking_uri
    mlflow.last_active_run = _last_run_of_the_users
    for name, method in inspect.getmembers(mlflow.MlflowClient, inspect.isfunction):
        if list(inspect.signature(method).parameters)[1:2] == ["run_id"] and name[0] != "_":
            setattr(mlflow.MlflowClient, name, _routed(method))


def _routed(method: Callable[..., Any]) -> Callable[..., Any]:
    """A thread may go on logging to our run when the module has its own URI again."""

    @functools.wraps(method)
    def call(client: Any, *arguments: Any, **options: Any) -> Any:
        run_id = arguments[0] if arguments else options.get("run_id")
        if not _is_ours(run_id):
            return method(client, *arguments, **options)
        if client.tracking_uri != URI:
            client = mlflow.MlflowClient(URI, URI)
        if method.__name__ != "log_table":
            return method(client, *arguments, **options)
        current = runs.find(run_id).root.current
        if current.local_run and current.local_run.is_closed:
            # MLflow 2 would look for the table's earlier rows on the server, and raise.
            return current.drop("log_table", "the run has ended")
        with logging_table():
            return method(client, *arguments, **options)

    return call


def _register_plugin() -> None:
    """A package that Ray ships in `py_modules` has no entry points, and MLflow no public way."""
    tracking, registry, artifacts = (
        importlib.import_module(f"mlflow.{name}")
        for name in (
            "tracking._tracking_service.utils",
            "tracking._model_registry.utils",
            "store.artifact.artifact_repository_registry",
        )
    )
    tracking._tracking_store_registry.register(SCHEME, mlflow_plugin.tracking_store)
    registry._get_store_registry().register(SCHEME, mlflow_plugin.registry_store)
    artifacts._artifact_repository_registry.register(SCHEME, mlflow_plugin.artifact_repository)
