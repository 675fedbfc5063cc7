"""`setup_mlflow`: the `mlflow` module, bound to a trial's or a `Tracker`'s run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ray_trackers.own_calls.current import bind, say_unused
from ray_trackers.tracker import Tracker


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
    *,
    tracker: Tracker | None = None,
) -> Any:
    """Return the `mlflow` module, whose active run is `tracker`, or this trial's or Train run's.

    Its calls go through the journal, so they need no credentials and wait for no server. The
    callback or sink decides where the run is: only `config`, `run_name` and `tags` are used.
    With no `tracker`, and no callback of ours that logs to MLflow, this is Ray's `setup_mlflow`.
    """
    place = {
        "tracking_uri": tracking_uri,
        "registry_uri": registry_uri,
        "experiment_id": experiment_id,
        "experiment_name": experiment_name,
        "artifact_location": artifact_location,
    }
    if (current := bind("mlflow", tracker, rank_zero_only)) is None:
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
    import mlflow

    from ray_trackers.own_calls.mlflow_sdk import take_over

    say_unused("setup_mlflow", place)
    current.log_config(config)
    take_over(current)
    mlflow.start_run()  # With a name, it would be a run inside ours.
    mlflow.set_tags(dict(tags or {}) | ({"mlflow.runName": run_name} if run_name else {}))
    return mlflow
