"""`setup_mlflow`: the `mlflow` module, bound to the trial's own run."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Mapping
from typing import Any

from ray_trackers.own_calls import mlflow_plugin
from ray_trackers.own_calls.current import is_ours, log_config, say_unused, unserved, warn
from ray_trackers.own_calls.mlflow_uri import SCHEME, URI


def setup_mlflow(
    config: object = None,
    tracking_uri: str | None = None,
    registry_uri: str | None = None,
    experiment_id: str | None = None,
    experiment_name: str | None = None,
    tracking_token: str | None = None,
    artifact_location: str | None = None,
    run_name: str | None = None,
    create_experiment_if_not_exists: bool = False,
    tags: Mapping[str, Any] | None = None,
    rank_zero_only: bool = True,
) -> Any:
    """Return the `mlflow` module, with the run of this trial or Train run as its active run.

    Its calls go through the callback's journal, so they need no credentials and wait for no
    server. The callback decides where the run is: only `config`, `run_name` and `tags` are used.
    If no callback of ours logs to MLflow, this is Ray's `setup_mlflow`.
    """
    place = {
        "tracking_uri": tracking_uri,
        "registry_uri": registry_uri,
        "experiment_id": experiment_id,
        "experiment_name": experiment_name,
        "artifact_location": artifact_location,
    }
    if not is_ours("mlflow", rank_zero_only):
        from ray.air.integrations import mlflow as rays

        return rays.setup_mlflow(
            config,
            **place,
            tracking_token=tracking_token,
            run_name=run_name,
            create_experiment_if_not_exists=create_experiment_if_not_exists,
            tags=tags,
            rank_zero_only=rank_zero_only,
        )
    say_unused("setup_mlflow", place)
    log_config(config)
    mlflow = _bound_module()
    while mlflow.active_run():  # An earlier trial's, in a reused actor.
        mlflow.end_run()
    mlflow.start_run(run_name=run_name, tags=tags and dict(tags))
    return mlflow


@functools.cache
def _bound_module() -> Any:
    import mlflow

    from ray_trackers.own_calls.mlflow_run import EXPERIMENT_ID

    if mlflow.active_run():
        warn("setup_mlflow ends the MLflow run that was active, and goes on in the trial's own")
    while mlflow.active_run():
        mlflow.end_run()
    for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_NAME"):
        os.environ.pop(name, None)  # They name what is on the server.
    mlflow.set_tracking_uri(URI)
    if mlflow.get_registry_uri() != URI:
        mlflow.set_registry_uri(URI)
    try:
        mlflow.MlflowClient()
    except mlflow.MlflowException:
        _register_plugin()
    mlflow.set_experiment(experiment_id=EXPERIMENT_ID)
    start_run = mlflow.start_run

    @functools.wraps(start_run)
    def start_or_join_run(run_id: str | None = None, *arguments: Any, **options: Any) -> Any:
        """MLflow refuses `with start_run():` while a run is active, and the trial's always is."""
        active = mlflow.active_run()
        if active and len(arguments) < 3 and not options.get("nested"):
            run_id, options = run_id or active.info.run_id, options | {"nested": True}
        return start_run(run_id, *arguments, **options)

    @functools.wraps(mlflow.set_tracking_uri)
    def keep_tracking_uri(uri: object) -> None:
        if uri != URI:
            hint = "Lightning's MLFlowLogger needs tracking_uri=mlflow.get_tracking_uri()."
            warn(unserved("mlflow.set_tracking_uri", f"The callback's URI counts. {hint}"))

    mlflow.start_run, mlflow.set_tracking_uri = start_or_join_run, keep_tracking_uri
    return mlflow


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
