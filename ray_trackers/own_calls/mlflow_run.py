"""One MLflow run: what is sent for it, and what it remembers for reading back."""

from __future__ import annotations

import contextlib
import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from mlflow import entities

from ray_trackers.events.records import Scalar
from ray_trackers.own_calls.current import Current, unserved, warn
from ray_trackers.own_calls.mlflow_points import Points
from ray_trackers.own_calls.mlflow_uri import EXPERIMENT_ID, SCHEME
from ray_trackers.sinks.mlflow.tables import TABLES_TAG

#: MLflow would fill these in from the worker, over what the callback knows of the sweep.
_OF_THE_WORKER = re.compile(r"mlflow\.(user$|source\.|parentRunId$|databricks\.)")
#: Autologging sends points in batches, so a point's own time may be this old without a warning.
_BATCHED_MS = 3_600_000
_CONSTANTS = {"True": True, "False": False, "None": None}


class MLflowRun:
    """A nested run has a `scope`: the start of its keys, and the folder of its files."""

    def __init__(
        self,
        run_id: str,
        current: Current,
        points: Points,
        parent: MLflowRun | None = None,
        name: str = "",
    ) -> None:
        self.id, self.current, self.points = run_id, current, points
        self.root: MLflowRun = parent.root if parent else self
        self.scope: str = f"{parent.scope}/{name}".lstrip("/") if parent else ""
        self.artifact_uri = f"{SCHEME}://{self.root.id}/{self.scope}".rstrip("/")
        self.params: dict[str, str] = {}
        self.tags: dict[str, str] = {}
        #: How many runs were nested in it, and its logged models by their ids.
        self.nested = 0
        self.models: dict[str, Any] = {}
        #: The names that the runs directly inside it have taken.
        self.names: Counter[str] = Counter()
        self.status = "RUNNING"
        #: Of the outermost run: whether the user's own `start_run` has it open, and if not, the
        #: run inside it that has just ended, which is what `last_active_run` is asked for.
        self.is_joined = False
        self.just_ended: MLflowRun | None = None
        self._prefix = f"{self.scope}/" if self.scope else ""
        self._started_ms = int(time.time() * 1000)

    def set_status(self, status: str) -> None:
        """Only a nested run ends before Ray or the `Tracker` says so."""
        has_ended = status != "RUNNING"
        if self.scope:
            self.status = status
        elif has_ended:
            self.is_joined = False
        self.root.just_ended = self if self.scope and has_ended else None

    def as_entity(self, *, is_over: bool = False) -> Any:
        fields = {
            "run_id": self.id,
            "run_name": self.tags.get("mlflow.runName", self.id),
            "experiment_id": EXPERIMENT_ID,
            "user_id": "",
            "status": "FINISHED" if is_over and self.status == "RUNNING" else self.status,
            "start_time": self._started_ms,
            "end_time": None,
            "lifecycle_stage": "active",
            "artifact_uri": self.artifact_uri,
        }
        if hasattr(entities.RunInfo, "run_uuid"):  # MLflow 2
            fields["run_uuid"] = self.id
        data = entities.RunData(
            self.points.latest(self.id),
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
            if abs(time.time() * 1000 - metric.timestamp) > _BATCHED_MS:
                warn(unserved("An MLflow metric's own timestamp", "It gets the time of the call."))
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
        kept.pop(TABLES_TAG, None)  # The sink lists the tables of all attempts and processes.
        if current.scope and not self.scope:  # One of many writers does not name the whole run.
            kept.pop("mlflow.runName", None)
        if kept:
            current.tracker.set_tags(self._shown(current, kept))

    def _remember(self, metric: Any) -> bool:
        """Tell whether a point is to be sent. MLflow 3 logs points again for each model."""
        return self.points.add(self.id, metric) or not getattr(metric, "model_id", None)

    def _shown(self, current: Current, texts: Mapping[str, str]) -> dict[str, str]:
        """MLflow has printed each value already, so `excludes` cannot reach inside a dict."""
        shown = {}
        for key, text in texts.items():
            if not (current.handle.selection.mentioned_in(text) and re.search(r"[{(=]", text)):
                shown[self._prefix + key] = text
            elif not current.handle.selection.excluded(key):
                current.drop(self._prefix + key, "its text shows a key that is excluded")
        return shown


def _typed(text: str) -> Scalar:
    """Return the number or constant that prints as `text`, for the trackers that have types."""
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"[\d.e+-]{1,24}", text) and str(number := json.loads(text)) == text:
            return number  # type: ignore[no-any-return]
    return _CONSTANTS.get(text, text)
