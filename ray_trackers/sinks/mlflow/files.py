"""The requests that put a record's files into a run's artifact store, one for each file."""

from __future__ import annotations

import functools
import itertools
import posixpath
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import mlflow.artifacts
from mlflow.entities import RunTag
from mlflow.tracking import MlflowClient

from ray_trackers.common import limits
from ray_trackers.common.ray_folders import is_deleted_by_ray
from ray_trackers.events import records
from ray_trackers.sinks.api import BadValueError, FatalError, Receipt, Upload
from ray_trackers.sinks.mlflow.defaults import REGISTRY, check_routing
from ray_trackers.sinks.mlflow.errors import classified_errors
from ray_trackers.sinks.mlflow.fields import MLflowSinkFields
from ray_trackers.sinks.mlflow.file_names import fit_for
from ray_trackers.sinks.mlflow.logged_models import LoggedModelWriter, location_tag
from ray_trackers.sinks.mlflow.models import ModelSource, register
from ray_trackers.sinks.mlflow.store import default_server
from ray_trackers.sinks.mlflow.tables import TableUploads
from ray_trackers.sinks.shared.contract import OUTPUT_FILE
from ray_trackers.sinks.shared.names import safe_path


class RunUploads:
    """File names are fixed, so a request that is repeated writes over its own file."""

    def __init__(
        self, client: MlflowClient, sink: MLflowSinkFields, found: Any, name: Callable[[str], str]
    ) -> None:
        assert sink.address is not None
        self._client, self._uri, self._run, self._name = client, sink.address.whole, sink.run, name
        self._registry, self._routing = sink.registry, sink.routing
        self._is_registry_apart = sink.registry is not None and sink.registry.whole != self._uri
        self._logged_models = LoggedModelWriter(client, found, name)
        self._output_sent = 0
        self._id, self._artifact_uri = found.info.run_id, found.info.artifact_uri
        self._tags = dict(found.data.tags)
        self._tables = TableUploads(sink.run, self._tags, self._tree, self._tagging)

    def uploads(self, record: records.Record) -> Iterator[Upload]:
        if isinstance(record, records.Result):
            for key, media in record.media.items():
                if media.appends:
                    yield from self._tables.uploads(key, media)
                else:
                    yield from self._media(key, media, record)
        elif isinstance(record, records.Output):
            yield OUTPUT_FILE, self._send_output
        elif isinstance(record, records.Artifact) and record.source == records.REGISTERED_MODEL:
            yield from self._model(record)
        elif isinstance(record, records.Artifact) and record.source == records.LOGGED_MODEL:
            yield from self._logged_model(record)
        elif isinstance(record, records.Artifact):
            yield from self._artifact(record)
        elif isinstance(record, records.Failure):
            name = "error.txt" if record.attempt == 1 else f"error-{int(record.attempt)}.txt"
            yield from self._text(name, record.traceback, "")

    def _media(self, key: str, media: records.Media, result: records.Result) -> Iterator[Upload]:
        from ray_trackers.sinks.mlflow.media import stage

        with tempfile.TemporaryDirectory() as staging:
            try:
                tags = stage(media, self._name(key), result.step, result.time, Path(staging))
            except BadValueError as error:
                yield key, functools.partial(_raise, error)
            else:
                yield from self._tree(Path(staging), "", key)
                yield from self._tagging(tags)

    def _artifact(self, artifact: records.Artifact) -> Iterator[Upload]:
        folder = safe_path(artifact.folder, self._run.warn) if artifact.folder else ""
        yield from self._files(artifact, folder)
        name = "checkpoint" if artifact.source == records.CHECKPOINT else artifact.name
        place = str(artifact.uri if artifact.path is None else folder or None)
        yield from self._tagging({self._name(f"{name}.{a}"): place for a in artifact.aliases})

    def _logged_model(self, artifact: records.Artifact) -> Iterator[Upload]:
        """A store with no logged models gets a folder of the run, as MLflow 2 makes it."""
        logged = artifact.metadata[records.LOGGED_MODEL]
        tag = location_tag(logged["id"])
        if found := self._logged_models.find_or_create(logged):
            added_to = logged.get("added_to")
            folder = safe_path(added_to, self._run.warn) if added_to else ""
            # As the winner, it may have been sent while this record was failing.
            yield from self._files(artifact, folder, found, only_missing=added_to is None)
            yield from self._readying(found, logged)
        else:
            yield from self._files(artifact, safe_path(artifact.folder, self._run.warn))
            yield from self._tagging({tag: f"runs:/{self._id}/{safe_path(logged['name'])}"})

    def _readying(self, found: Any, logged: Mapping[str, Any]) -> Iterator[Upload]:
        step = logged.get("step", 0)
        yield found.model_id, functools.partial(self._logged_models.finish, found.model_id, step)
        yield from self._tagging({location_tag(logged["id"]): found.model_uri})

    def _model(self, model: records.Artifact) -> Iterator[Upload]:
        """Register a model where its files are already, and send only those that are missing."""
        logged, found = model.metadata.get(records.LOGGED_MODEL), None
        if logged and not self._is_registry_apart:  # Another service cannot look up a logged model.
            found = self._logged_models.find_or_create(logged)
        if found:
            uploads = self._files(model, "", found, only_missing=True)
            uploads = itertools.chain(uploads, self._readying(found, logged or {}))
            source = ModelSource(self._id, found.artifact_location, found.model_id)
        else:
            twin = model.metadata.get("same_files_as")
            folder = safe_path(twin or model.folder, self._run.warn)
            uploads = self._files(model, folder, only_missing=bool(twin))
            place = posixpath.join(folder, model.metadata.get("mlflow_model", "."))
            source = ModelSource(self._id, f"runs:/{self._id}/{posixpath.normpath(place)}")
        for name, send in uploads:
            yield name, functools.partial(_insist, name, send)
        yield f"models:/{model.name}", functools.partial(self._register, source, model)

    def _register(self, source: ModelSource, model: records.Artifact) -> Receipt:
        if self._registry is not None:
            try:
                self._registry.restored(REGISTRY)
            except ValueError as error:
                raise FatalError(str(error)) from None
            check_routing(self._registry.public, self._routing)
        key = self._name(metric) if (metric := model.metadata.get("metric")) else ""
        return register(self._client, source, model, key, is_apart=self._is_registry_apart)

    def _files(
        self,
        artifact: records.Artifact,
        folder: str,
        model: Any = None,
        *,
        only_missing: bool = False,
    ) -> Iterator[Upload]:
        """Send an artifact's files to a folder of the run, or of a logged `model`."""
        if artifact.path is None:
            yield from self._text("reference.txt", f"{artifact.uri}\n", folder)
            return
        held = dict(self._listing(folder, model)) if only_missing else {}
        with fit_for(self._artifact_uri, artifact.path, self._run.warn) as directory:
            yield from self._tree(Path(directory), folder, model=model, held=held)

    def _listing(self, folder: str, model: Any) -> Iterator[tuple[str, int]]:
        """Yield the names and sizes of the files that the store has under a folder."""
        # Not the client's listing, which also asks for logged models, and fails on an older server.
        uri = f"{model.artifact_location if model else self._artifact_uri}/{folder}".rstrip("/")
        with default_server(self._uri), classified_errors():
            entries = mlflow.artifacts.list_artifacts(uri, tracking_uri=self._uri)
        for entry in entries:
            name = posixpath.join(folder, posixpath.basename(entry.path))
            yield from self._listing(name, model) if entry.is_dir else [(name, entry.file_size)]

    def _send_output(self) -> None:
        """Send the whole output, as a store cannot append. Later records then find it sent."""
        if len(text := self._run.output()) > self._output_sent:
            for _, send in self._text(OUTPUT_FILE, text, ""):
                send()
            self._output_sent = len(text)

    def _text(self, name: str, text: str, folder: str) -> Iterator[Upload]:
        with tempfile.TemporaryDirectory() as staging:
            Path(staging, name).write_text(text, encoding="utf-8")
            yield from self._tree(Path(staging), folder)

    def _tree(
        self,
        root: Path,
        folder: str,
        key: str | None = None,
        *,
        model: Any = None,
        held: Mapping[str, int] = {},
    ) -> Iterator[Upload]:
        for file in sorted(path for path in root.rglob("*") if path.is_file()):
            place = Path(folder, file.relative_to(root))
            if held.get(place.as_posix()) != file.stat().st_size:
                name = Path(model.model_id if model else "", place).as_posix()
                yield name, functools.partial(self._send, file, place.parent.parts, key, model)

    def _send(self, file: Path, folder: tuple[str, ...], key: str | None, model: Any) -> None:
        check_routing(self._artifact_uri, self._routing)
        if is_deleted_by_ray(self._artifact_uri):
            raise FatalError(
                f"the experiment keeps files in {self._artifact_uri}, a folder that Ray deletes. "
                f"Pass another experiment_name, or send the run elsewhere with `sync --to`."
            )
        # The reply comes only once buffers have drained, and the server has stored the file.
        size = file.stat().st_size
        extra_seconds = min(
            size / limits.SLOWEST_UPLOAD_BYTES_PER_SECOND,
            limits.QUIET_UPLOAD_SECONDS + size / limits.USUAL_UPLOAD_BYTES_PER_SECOND,
        )
        try:
            with default_server(self._uri), classified_errors(extra_seconds):
                place = "/".join(folder) or None
                if model:
                    self._client.log_model_artifact(model.model_id, str(file), place)
                else:
                    self._client.log_artifact(self._id, str(file), place)
        except BadValueError as error:
            error.key = key
            raise

    def _tagging(self, tags: dict[str, str]) -> Iterator[Upload]:
        """Set tags that point at files, after those files."""

        def send() -> None:
            with classified_errors():
                self._client.log_batch(self._id, tags=[RunTag(*tag) for tag in tags.items()])
            self._tags.update(tags)

        if tags.items() - self._tags.items():
            yield ", ".join(tags), send


def _insist(name: str, send: Callable[[], object]) -> None:
    try:
        send()
    except BadValueError as error:  # To drop the file would register a broken model.
        raise FatalError(f"the store refuses {name!r} of a model: {error}") from error


def _raise(error: Exception) -> None:
    raise error
