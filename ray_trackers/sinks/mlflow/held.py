"""Asking a run how many of a batch's points it has, after a request whose fate is unknown."""

from __future__ import annotations

import bisect
import functools
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

from mlflow.tracking import MlflowClient

from ray_trackers.sinks.api import ThrottledError, TransientError
from ray_trackers.sinks.mlflow.errors import refusal_is_fatal

_TRIES = 3


def count_held(client: MlflowClient, run: Any, points: Sequence[Any]) -> int:
    """Points are sent in order, so a run has the first few. Mostly `run` alone tells how many."""
    latest = {metric.key: metric for metric in run.to_proto().data.metrics}

    @functools.cache
    def history(key: str) -> set[tuple[int, int, str]]:
        return set(map(mark, _history(client, run.info.run_id, key)))

    def is_missing(point: Any) -> bool:
        last = latest.get(point.key)
        if last is None or (point.step, point.timestamp) > (last.step, last.timestamp):
            return True
        return mark(point) not in history(point.key)

    seen = (
        n for n, p in enumerate(points, 1) if p.key in latest and mark(p) == mark(latest[p.key])
    )
    known = max(seen, default=0)
    if known == len(points) or is_missing(points[known]):
        return known
    return bisect.bisect_left(points, True, lo=known + 1, key=is_missing)


def mark(point: Any) -> tuple[int, int, str]:
    """Return what tells the points of one key apart. SQL stores keep no infinity."""
    value = point.value
    value = math.copysign(sys.float_info.max, value) if math.isinf(value) else value
    return point.step, point.timestamp, repr(value + 0.0)


def _history(client: MlflowClient, run_id: str, key: str, tries: int = _TRIES) -> Any:
    # A search takes several answers, and on a shaky server it would never get them in a row.
    try:
        with refusal_is_fatal():
            return client.get_metric_history(run_id, key)
    except TransientError as error:
        if tries == 1 or isinstance(error, ThrottledError):
            raise
    time.sleep(0.2)
    return _history(client, run_id, key, tries - 1)
