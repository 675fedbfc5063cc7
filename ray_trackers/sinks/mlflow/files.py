"""The requests that put a record's files into a run's artifact store, one for each file."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mlflow.entities import RunTag
from mlflow.tracking import MlflowClient

from ray_trackers.common import limits
from ray_trackers.events import records
from ray_trackers.sinks.mlflow.errors import classified_errors
from ray_trackers.sinks.mlflow.file_names import fit_for
from ray_trackers.sinks.mlflow.store import default_server
from ray_trackers.sinks.shared.contract import BadValueError, Run, Upload
from ray_trackers.sinks.shared.names import safe_path


class RunFiles:
    """File names are fixed, so a request that is repeated writes over its own file."""

    def __init__(
        self, client: MlflowClient, uri: str, found: Any, run: Run, name: Callable[[str], str]
    ) -> None:
        self._client, self._uri, self._run, self._name = client, uri, run, name
        self._id, self._artifact_uri = found.info.run_id, found.info.artifact_uri
        self._tags = dict(found.data.tags)

    def uploads(self, record: records.Record) -> Iterator[Upload]:
        if isinstance(record, records.Result):
            for key, media in record.media.items():
                yield from self._media(key, media, record)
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
        if artifact.path is None:
            yield from self._text("reference.txt", f"{artifact.uri}\n", folder)
        else:
            with fit_for(self._artifact_uri, artifact.path, self._run.warn) as directory:
                yield from self._tree(Path(directory), folder)
        name = "checkpoint" if artifact.source == records.CHECKPOINT else artifact.name
        place = str(artifact.uri if artifact.path is None else folder or None)
        yield from self._tagging({self._name(f"{name}.{a}"): place for a in artifact.aliases})

    def _text(self, name: str, text: str, folder: str) -> Iterator[Upload]:
        with tempfile.TemporaryDirectory() as staging:
            Path(staging, name).write_text(text, encoding="utf-8")
            yield from self._tree(Path(staging), folder)

    def _tree(self, root: Path, folder: str, key: str | None = None) -> Iterator[Upload]:
        for file in sorted(path for path in root.rglob("*") if path.is_file()):
            place = Path(folder, file.relative_to(root))
            yield place.as_posix(), functools.partial(self._send, file, place.parent.parts, key)

    def _send(self, file: Path, folder: tuple[str, ...], key: str | None) -> None:
        # The reply comes only once buffers have drained, and the server has stored the file.
        size = file.stat().st_size
        extra_seconds = min(
            size / limits.SLOWEST_UPLOAD_BYTES_PER_SECOND,
            limits.QUIET_UPLOAD_SECONDS + size / limits.USUAL_UPLOAD_BYTES_PER_SECOND,
        )
        try:
            with default_server(self._uri), classified_errors(extra_seconds):
                self._client.log_artifact(self._id, str(file), "/".join(folder) or None)
        except BadValueError as error:
            error.key = key
            raise

    def _tagging(self, tags: dict[str, str]) -> Iterator[Upload]:
        """Tags that point at files follow them."""

        def send() -> None:
            with classified_errors():
                self._client.log_batch(self._id, tags=[RunTag(*tag) for tag in tags.items()])
            self._tags.update(tags)

        if tags.items() - self._tags.items():
            yield ", ".join(tags), send


def _raise(error: Exception) -> None:
    raise error
