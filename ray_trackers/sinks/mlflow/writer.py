"""Writes one run's records to MLflow."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow.entities import Metric, Param, RunTag

from ray_trackers.events import records
from ray_trackers.events.flattening import flatten_config
from ray_trackers.events.records import Record, Scalar, Status
from ray_trackers.sinks.base import BadValueError, FatalError
from ray_trackers.sinks.mlflow.file_names import fit_for
from ray_trackers.sinks.mlflow.runs import KEY_TAG, find_or_create_run
from ray_trackers.sinks.mlflow.store import classified_errors, connect, uploading_to
from ray_trackers.sinks.names import Renamer, repair_path, safe_path

if TYPE_CHECKING:
    from ray_trackers.sinks.mlflow.sink import MLflowSink

_STATUSES = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_MAX_KEY, _MAX_PARAM, _MAX_TAG = 250, 6000, 8000
_MAX_ENTITIES, _MAX_PARAMS_AND_TAGS = 1000, 100
_repair_key = functools.partial(repair_path, forbidden=r"[^\w\-. :]")


class RunWriter:
    """A replay is harmless: MLflow keeps one of two metrics that agree in their timestamp too."""

    def __init__(self, sink: MLflowSink) -> None:
        assert sink.address is not None
        self._sink, self._run, self._uri = sink, sink.run, sink.address.whole
        self._name = Renamer("MLflow", _repair_key, _MAX_KEY, sink.run.warn)
        self._entities: list[Any] = []
        self._new_tags: dict[str, str] = {}
        tags = {self._name(key): self._cut(key, text, _MAX_TAG) for key, text in sink.tags.items()}
        with _refusal_is_fatal():
            self._client = connect(
                sink.address.whole, sink.registry.whole if sink.registry else None
            )
            found = find_or_create_run(self._client, sink, tags)
        if found.info.lifecycle_stage != "active":
            raise FatalError(f"the run {sink.run.info.name!r} was deleted")
        self._id = sink.run.state["run_id"] = found.info.run_id
        sink.run.save_state()
        self._artifact_uri = found.info.artifact_uri
        self._running = found.info.status == "RUNNING"
        self._params, self._tags = set(found.data.params), dict(found.data.tags)
        if not sink.log_params_on_trial_end:
            self._add_params(flatten_config(sink.run.info.config))

    def write(self, batch: Sequence[Record]) -> None:
        with contextlib.ExitStack() as stack:
            self._staging = functools.cache(
                lambda: Path(stack.enter_context(tempfile.TemporaryDirectory()))
            )
            for record in batch:
                self._add(record)
            self._send_entities()  # First, so that charts never wait for files.
            if self._staging.cache_info().currsize:
                self._upload(self._staging(), None)
        self._run.state["time"] = batch[-1].time

    def end(self, status: Status) -> None:
        if self._sink.log_params_on_trial_end:
            first = flatten_config(self._run.info.config)
            self._add_params(first | self._run.state.get("config", {}))
        self._send_entities()
        end_time = int(self._run.state.get("time", self._run.info.started) * 1000)
        with _refusal_is_fatal():
            self._client.set_terminated(self._id, _STATUSES[status], end_time)

    def _add(self, record: Record) -> None:
        match record:
            case records.Result():
                self._add_values(record.values, record.time, record.step)
                for key, media in record.media.items():
                    self._add_media(key, media, record)
            case records.Summary():
                self._add_values(record.values, record.time, record.step, parse=False)
            case records.Tags():
                self._add_tags(record.values)
            case records.Config() if self._sink.log_params_on_trial_end:
                self._run.state.setdefault("config", {}).update(record.added | record.changed)
            case records.Config():
                self._add_params(record.added)
            case records.Artifact():
                self._add_artifact(record)
            case records.Failure():
                name = "error.txt" if record.attempt == 1 else f"error-{int(record.attempt)}.txt"
                (self._staging() / name).write_text(record.traceback, encoding="utf-8")
                self._add_tags({"error": record.traceback[-_MAX_TAG // 2 :]})
            case records.Open() if not self._running:
                with _refusal_is_fatal():
                    self._client.update_run(self._id, status="RUNNING")
                self._running = True

    def _add_values(
        self, values: Mapping[str, Scalar], time: float, step: int, *, parse: bool = True
    ) -> None:
        milliseconds = int(time * 1000)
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
                self._entities.append(Metric(self._name(key), number, milliseconds, step))

    def _add_media(self, key: str, media: records.Media, result: records.Result) -> None:
        from ray_trackers.sinks.mlflow.media import stage

        try:
            self._add_tags(stage(media, self._name(key), result.step, result.time, self._staging()))
        except BadValueError as error:
            self._run.drop(f"{key!r}: {error}")

    def _add_params(self, values: Mapping[str, object]) -> None:
        for key, value in values.items():
            if (name := self._name(key)) not in self._params:  # A param cannot be changed.
                self._params.add(name)
                self._entities.append(Param(name, self._cut(key, str(value), _MAX_PARAM)))

    def _add_tags(self, values: Mapping[str, Scalar]) -> None:
        for key, value in values.items():
            if key != KEY_TAG:
                self._new_tags[self._name(key)] = self._cut(key, str(value), _MAX_TAG)

    def _add_artifact(self, artifact: records.Artifact) -> None:
        folder = safe_path(artifact.folder, self._run.warn) if artifact.folder else None
        if artifact.path is not None:
            with (
                fit_for(self._artifact_uri, artifact.path, self._run.warn) as directory,
                uploading_to(self._uri),
            ):
                self._client.log_artifacts(self._id, directory, folder)
        else:
            reference = self._staging() / (folder or "") / "reference.txt"
            reference.parent.mkdir(parents=True, exist_ok=True)
            reference.write_text(f"{artifact.uri}\n", encoding="utf-8")
        name = "checkpoint" if artifact.source == records.CHECKPOINT else artifact.name
        place = folder if artifact.path is not None else artifact.uri
        self._add_tags({f"{name}.{alias}": place for alias in artifact.aliases})

    def _upload(self, directory: Path, folder: str | None) -> None:
        try:
            with uploading_to(self._uri):
                self._client.log_artifacts(self._id, str(directory), folder)
        except BadValueError:  # Such as a proxy's size limit. Find the files that it concerns.
            for file in sorted(path for path in directory.rglob("*") if path.is_file()):
                parent = file.parent.relative_to(directory)
                try:
                    with uploading_to(self._uri):
                        self._client.log_artifact(
                            self._id, str(file), "/".join(parent.parts) or None
                        )
                except BadValueError as error:
                    self._run.drop(f"a file in {parent.as_posix()!r}: {error}")

    def _cut(self, key: str, text: str, limit: int) -> str:
        if len(text) > limit:
            self._run.warn(f"MLflow keeps only the first {limit:,} characters of {key!r}")
        return text[:limit]

    def _send_entities(self) -> None:
        tags = {key: text for key, text in self._new_tags.items() if self._tags.get(key) != text}
        entities = [*self._entities, *(RunTag(key, text) for key, text in tags.items())]
        self._entities, self._new_tags = [], {}
        chunk: list[Any] = []
        others = 0
        for entity in entities:
            if len(chunk) == _MAX_ENTITIES or others == _MAX_PARAMS_AND_TAGS:
                self._send(chunk)
                chunk, others = [], 0
            chunk.append(entity)
            others += not isinstance(entity, Metric)
        if chunk:
            self._send(chunk)
        self._tags |= tags

    def _send(self, chunk: list[Any]) -> None:
        """Send one batch. One bad entity rejects it whole, so halve it until that stands alone."""
        by_type = ([e for e in chunk if isinstance(e, kind)] for kind in (Metric, Param, RunTag))
        try:
            with classified_errors():
                self._client.log_batch(self._id, *by_type)
        except BadValueError as error:
            if len(chunk) == 1:
                self._run.drop(f"{chunk[0].key!r}: {error}")
            else:
                self._send(chunk[: len(chunk) // 2])
                self._send(chunk[len(chunk) // 2 :])


@contextlib.contextmanager
def _refusal_is_fatal() -> Iterator[None]:
    """For calls that carry no value which could be left out."""
    try:
        with classified_errors():
            yield
    except BadValueError as error:
        raise FatalError(str(error)) from error
