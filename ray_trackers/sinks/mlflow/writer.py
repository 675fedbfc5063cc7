"""Turns one run's records into MLflow's params, tags and points."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from ray_trackers.common.compatibility import unsupported
from ray_trackers.events import records
from ray_trackers.sinks.api import (
    FatalError,
    Record,
    Renamer,
    Scalar,
    Status,
    Upload,
    flatten_config,
    repair_path,
)
from ray_trackers.sinks.mlflow.batches import BatchSender
from ray_trackers.sinks.mlflow.clock import Clock
from ray_trackers.sinks.mlflow.errors import refusal_is_fatal
from ray_trackers.sinks.mlflow.fields import MLflowSinkFields
from ray_trackers.sinks.mlflow.files import RunUploads
from ray_trackers.sinks.mlflow.held import mark
from ray_trackers.sinks.mlflow.own_store import relocate_artifacts
from ray_trackers.sinks.mlflow.replies import sees_replies
from ray_trackers.sinks.mlflow.runs import KEY_TAG, find_or_create_run
from ray_trackers.sinks.mlflow.store import connect, use_workspace
from ray_trackers.sinks.mlflow.tables import needs_upload, send_due_tables
from ray_trackers.sinks.mlflow.write_queue import WriteQueue

_STATUSES = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_MAX_KEY, _MAX_PARAM, _MAX_TAG = 250, 6000, 8000
_repair_key = functools.partial(repair_path, forbidden=r"[^\w\-. :]")


class RunWriter:
    def __init__(self, sink: MLflowSinkFields) -> None:
        assert sink.address is not None
        self._sink, self._run = sink, sink.run
        self._name = Renamer("MLflow", _repair_key, _MAX_KEY, sink.run.warn)
        self._new_params: list[Any] = []
        self._new_tags: dict[str, str] = {}
        self._points: dict[object, Any] = {}
        self._crowded: set[int] = set()
        tags = {self._name(key): self._cut(key, text, _MAX_TAG) for key, text in sink.tags.items()}
        uri = sink.address.whole
        self.queue = WriteQueue(uri)
        registry = sink.registry.whole if sink.registry else None
        # A run cannot change its workspace, whichever one a later process has.
        self._workspace = sink.run.state.get("workspace", sink.workspace)
        if sink.workspace not in (None, home := self._workspace or "default"):
            sink.run.warn(f"runs that began in MLflow's workspace {home!r} stay there")
        with refusal_is_fatal():
            use_workspace(self._workspace)
            self._client = connect(uri, registry, sink.artifact_root)
            if sink.artifact_location:
                relocate_artifacts(sink.run.directory, sink.run.warn)
            found = find_or_create_run(self._client, sink, tags)
        if uri.startswith("http") and not sees_replies():
            sink.run.warn(unsupported("mlflow", "Reading the HTTP status behind an error"))
        if found.info.lifecycle_stage != "active":
            raise FatalError(f"the run {sink.run.info.name!r} was deleted")
        self._id = found.info.run_id
        ids = {"run_id": self._id, "experiment_id": str(found.info.experiment_id)}
        ids["workspace"] = self._workspace
        if not ids.items() <= sink.run.state.items():
            sink.run.state |= ids
            sink.run.save_state()
        self._shown = found.info.status, found.info.end_time
        self._params = {*found.data.params, *sink.run.state.get("refused_params", ())}
        self._tags = dict(found.data.tags)
        self._sender = BatchSender(self._client, found, sink.run, self.queue)
        self._files = RunUploads(self._client, sink, found, self._name)
        if not sink.log_params_on_trial_end:
            self._add_params(flatten_config(sink.run.info.config))

    def write(self, batch: Sequence[Record]) -> None:
        state = self._run.state
        self._clocks = {name: Clock(state.get(name, {})) for name in ("clock", "summary_clock")}
        for record in batch:
            self._add(record)
        self._send()
        send_due_tables(self._sink, batch)
        if printed := [record for record in batch if isinstance(record, records.Output)]:
            self._sink.upload_later(replace(printed[-1], text=""))
        # Only now, because a state that is saved in between goes with the batch's start.
        state |= {name: clock.state for name, clock in self._clocks.items()}
        if timely := [record for record in batch if not _may_follow_end(record)]:
            state["time"] = timely[-1].time
            if isinstance(timely[-1], records.End):  # Not left to `close`, which waits for uploads.
                self.end(timely[-1].status)

    def uploads(self, record: Record) -> Iterator[Upload]:
        use_workspace(self._workspace)  # This runs in the uploader's thread.
        return self._files.uploads(record)

    def end(self, status: Status) -> None:
        if self._sink.log_params_on_trial_end:
            first = flatten_config(self._run.info.config)
            self._add_params(first | self._run.state.get("config", {}))
        self._send()
        ending = _STATUSES[status], int(self._run.state.get("time", self._run.info.started) * 1000)
        if ending != self._shown:
            with self.queue.turn(), refusal_is_fatal():
                self._client.set_terminated(self._id, *ending)
            self._shown = ending

    def _add(self, record: Record) -> None:
        match record:
            case records.Result():
                series = f"{record.axis}/{record.scope}"
                stamp = self._clocks["clock"].stamp(series, record.step, record.time)
                self._add_values(record.values, record.step, *stamp)
                self._add_media(record, stamp[0])
            case records.Summary():
                stamp = self._clocks["summary_clock"].stamp("", record.step, record.time)
                self._add_values(record.values, record.step, *stamp, parse=False)
            case records.Tags():
                self._add_tags(record.values)
            case records.Config() if self._sink.log_params_on_trial_end:
                self._run.state.setdefault("config", {}).update(record.added | record.changed)
            case records.Config():
                self._add_params(record.added)
            case records.Artifact():
                self._sink.upload_later(record)
            case records.Failure():
                self._sink.upload_later(record)
                self._add_tags({"error": record.traceback[-_MAX_TAG // 2 :]})
            case records.Open() if self._shown[0] != "RUNNING":
                with refusal_is_fatal():
                    self._client.update_run(self._id, status="RUNNING")
                self._shown = "RUNNING", None

    def _add_values(
        self, values: Mapping[str, Scalar], step: int, ms: int, crowded: bool, *, parse: bool = True
    ) -> None:
        for key, value in values.items():
            if value is None:
                continue
            try:
                if isinstance(value, str) and not parse:
                    raise ValueError(value)
                number = float(value)  # Strings too, as Ray's callback does.
            except ValueError:
                self._add_tags({key: value})
            else:
                point = Metric(self._name(key), number, ms, step)
                if self._points.setdefault((point.key, mark(point)), point) is not point:
                    self._run.warn(
                        "one step is logged over 1,000 times a second, and MLflow keeps equal "
                        "values of one millisecond only once"
                    )
                elif crowded:
                    self._crowded.add(id(point))

    def _add_media(self, result: records.Result, ms: int) -> None:
        shown = {k: m for k, m in result.media.items() if m.kind == "image" or not m.optional}
        shown = {key: media for key, media in shown.items() if needs_upload(media)}
        if shown:  # An image's file name holds its millisecond.
            time = (ms + 0.5) / 1000
            self._sink.upload_later(replace(result, time=time, values={}, media=shown))

    def _add_params(self, values: Mapping[str, object]) -> None:
        for key, value in values.items():
            if (name := self._name(key)) not in self._params:  # A param cannot be changed.
                self._params.add(name)
                self._new_params.append(Param(name, self._cut(key, str(value), _MAX_PARAM)))

    def _add_tags(self, values: Mapping[str, Scalar]) -> None:
        for key, value in values.items():
            if key != KEY_TAG:
                self._new_tags[self._name(key)] = self._cut(key, str(value), _MAX_TAG)

    def _cut(self, key: str, text: str, limit: int) -> str:
        if len(text) > limit:
            self._run.warn(f"MLflow keeps only the first {limit:,} characters of {key!r}")
        return text[:limit]

    def _send(self) -> None:
        tags = {key: text for key, text in self._new_tags.items() if self._tags.get(key) != text}
        params, points, crowded = self._new_params, self._points, self._crowded
        self._new_params, self._new_tags, self._points, self._crowded = [], {}, {}, set()
        entities = [*params, *(RunTag(*tag) for tag in tags.items()), *points.values()]
        refused = self._sender.send(entities, crowded)
        self._tags |= tags
        if names := [entity.key for entity in refused if isinstance(entity, Param)]:
            self._run.state.setdefault("refused_params", []).extend(names)


def _may_follow_end(record: Record) -> bool:
    """Tell whether a record may come after the run's end, and so must not move its end time."""
    is_model = isinstance(record, records.Artifact) and record.source == records.REGISTERED_MODEL
    return is_model or isinstance(record, records.Output)
