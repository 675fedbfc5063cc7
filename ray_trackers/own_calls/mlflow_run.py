"""One MLflow run inside a trial: what is sent for it, and what it remembers for reading back."""

from __future__ import annotations

import contextlib
import json
import re
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from mlflow import entities

from ray_trackers.events.records import Scalar
from ray_trackers.own_calls.current import Current
from ray_trackers.own_calls.mlflow_uri import URI

EXPERIMENT_ID = "0"
#: The server gives the run its true id later. Ours cannot be taken for one.
ID_PREFIX = "trial-"
#: How many of each key's last points `get_metric_history` has.
_KEPT_POINTS = 10_000
#: MLflow would fill these in from the worker, over what the callback knows of the sweep.
_OF_THE_WORKER = re.compile(r"mlflow\.(user$|source\.|parentRunId$|databricks\.)")
_CONSTANTS = {"True": True, "False": False, "None": None}


class MLflowRun:
    """A nested run has a `scope`: the start of its keys, and the folder of its files."""

    def __init__(self, run_id: str, scope: str = "") -> None:
        self.id, self.scope = run_id, scope
        self.artifact_uri = f"{URI}/{scope}".rstrip("/")
        self.params: dict[str, str] = {}
        self.tags: dict[str, str] = {}
        self.points: dict[str, OrderedDict[object, Any]] = defaultdict(OrderedDict)
        self._prefix = f"{scope}/" if scope else ""
        self._started_ms = int(time.time() * 1000)

    def as_entity(self, status: str = "RUNNING") -> Any:
        fields = {
            "run_id": self.id,
            "run_name": self.tags.get("mlflow.runName", self.id),
            "experiment_id": EXPERIMENT_ID,
            "user_id": "",
            "status": status,
            "start_time": self._started_ms,
            "end_time": None,
            "lifecycle_stage": "active",
            "artifact_uri": self.artifact_uri,
        }
        if hasattr(entities.RunInfo, "run_uuid"):  # MLflow 2
            fields["run_uuid"] = self.id
        data = entities.RunData(
            [next(reversed(points.values())) for points in self.points.values()],
            [entities.Param(*param) for param in self.params.items()],
            [entities.RunTag(*tag) for tag in self.tags.items()],
        )
        return entities.Run(entities.RunInfo(**fields), data, entities.RunInputs([]))

    def log_metrics(self, current: Current, metrics: Iterable[Any]) -> None:
        tracker = current.tracker.scope(self.scope) if self.scope else current.tracker
        row: dict[str, float] = {}
        step = 0
        for metric in filter(self._remember, metrics):
            if row and (metric.step != step or metric.key in row):
                tracker.log(row, step)
                row = {}
            row[metric.key], step = metric.value, metric.step
        if row:
            tracker.log(row, step)

    def log_params(self, current: Current, params: Mapping[str, str]) -> None:
        self.params = dict(params) | self.params
        typed = {key: _typed(text) for key, text in self._shown(current, params).items()}
        if typed:
            current.handle.update_config(typed, as_params=True)

    def set_tags(self, current: Current, tags: Mapping[str, str]) -> None:
        self.tags |= tags
        kept = {key: text for key, text in tags.items() if not _OF_THE_WORKER.match(key)}
        if kept:
            current.tracker.set_tags(self._shown(current, kept))

    def _remember(self, metric: Any) -> bool:
        """Tell whether a point is to be sent. MLflow 3 logs points again for each model."""
        points, mark = self.points[metric.key], (metric.step, metric.timestamp, repr(metric.value))
        if mark in points and getattr(metric, "model_id", None):
            return False
        points[mark] = metric
        if len(points) > _KEPT_POINTS:
            points.popitem(last=False)
        return True

    def _shown(self, current: Current, texts: Mapping[str, str]) -> dict[str, str]:
        """MLflow has printed each value already, so `excludes` cannot reach inside a dict."""
        shown = {}
        for key, text in texts.items():
            if not (current.selection.mentioned_in(text) and re.search(r"[{(=]", text)):
                shown[self._prefix + key] = text
            elif not current.selection.excluded(key):
                current.drop(self._prefix + key, "its text shows a key that is excluded")
        return shown


def _typed(text: str) -> Scalar:
    """Return the number or constant that prints as `text`, for the trackers that have types."""
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"[\d.e+-]{1,24}", text) and str(number := json.loads(text)) == text:
            return number  # type: ignore[no-any-return]
    return _CONSTANTS.get(text, text)
