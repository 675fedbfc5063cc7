"""The MLflow sink's fields, apart from `sink.py` so that the writer need not import that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ray_trackers.sinks.api import Sink
from ray_trackers.sinks.mlflow.address import Address


class MLflowSinkFields(Sink):
    """What the writer reads of an `MLflowSink`. The defaults serve sinks in older pickles."""

    address: Address | None
    registry: Address | None
    experiment_name: str | None
    experiment_id: str | None
    artifact_location: str | None
    tags: dict[str, Any]
    log_params_on_trial_end: bool
    parent_run: bool | str
    workspace: str | None = None
    #: Where the experiments that a SQL store creates keep their files.
    artifact_root: str | None = None
    #: The variables that decided which service each URI led to, when the run was made.
    routing: Mapping[str, str] | None = None
