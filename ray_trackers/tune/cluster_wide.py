"""What a cluster-wide callback must know of a sweep: Ray's own callbacks, and Train inside it."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import ray

from ray_trackers.cluster.kv_store import KeyValueStore
from ray_trackers.runs.cluster_config import Arguments
from ray_trackers.runs.settings import Settings
from ray_trackers.sinks import CometSink, MLflowSink, WandbSink

_JOB = KeyValueStore("cluster_wide")


def arguments_of_rays(callbacks: Iterable[Any]) -> Iterator[Arguments]:
    """Say in our terms where Ray's own callbacks log, and what they hide."""
    for each in callbacks:
        if _is_rays(each, "mlflow", "MLflowLoggerCallback"):
            sink = MLflowSink(each.tracking_uri, experiment_name=each.experiment_name)
            yield Arguments([sink], Settings())
        elif _is_rays(each, "wandb", "WandbLoggerCallback"):
            place = {name: each.kwargs.get(name) for name in ("entity", "mode", "settings")}
            yield Arguments([WandbSink(each.project, **place)], Settings(excludes=each.excludes))
        elif _is_rays(each, "comet", "CometLoggerCallback"):
            names = ("project_name", "workspace", "offline_directory", "api_key")
            place = {name: each.experiment_kwargs.get(name) for name in names}
            yield Arguments([CometSink(each.online, **place)], Settings())


def note_that_sweeps_are_tracked() -> None:
    if ray.is_initialized():
        _JOB.put("sweeps", b"tracked")


def are_sweeps_tracked() -> bool:
    """Tell whether this job's sweeps have the cluster-wide callback. Its trials may ask."""
    return _JOB.get("sweeps") is not None


def _is_rays(callback: object, tracker: str, name: str) -> bool:
    # Not imported: that would load the tracker's SDK into the driver.
    module = sys.modules.get(f"ray.air.integrations.{tracker}")
    return isinstance(callback, getattr(module, name, ()))
