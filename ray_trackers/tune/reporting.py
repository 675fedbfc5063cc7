"""Reporting a result from training code, to whichever of Tune and Ray Train runs it."""

from __future__ import annotations

from typing import Any

from ray import train, tune

from ray_trackers.common.rank import ray_train_rank
from ray_trackers.tune.context import worker_context


def can_report() -> bool:
    context = worker_context()
    return context is not None and not context.is_class


def report(metrics: dict[str, Any], directory: str | None) -> None:
    """Under Train every worker must call it. It does not return if Tune stops the trial."""
    context = worker_context()
    in_train = (context and context.is_train_worker) or ray_train_rank() is not None
    # Before Ray 2.43, `ray.train` had these names for Tune too.
    api: Any = train if in_train or not hasattr(tune, "get_context") else tune
    api.report(metrics, checkpoint=api.Checkpoint.from_directory(directory) if directory else None)
