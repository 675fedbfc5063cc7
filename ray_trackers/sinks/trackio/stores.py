"""Trackio's local store and its server, behind the same few calls.

`trackio.log` will not do: it keeps repeats, takes no time, and loses its queue in a crash. Below
it, both pass over an entry whose id they have, and keep files by their content.
"""

from __future__ import annotations

import contextlib
import io
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import httpx2
import trackio
from trackio import cas, fragments, sqlite_storage, utils
from trackio.sqlite_storage import SQLiteStorage

from ray_trackers.sinks.api import (
    BadValueError,
    FatalError,
    ThrottledError,
    TransientError,
    seconds_to_wait,
)

Entry = dict[str, Any]
#: Each kind of entry, with the server's call for it and that call's argument.
_CALLS = {
    "metric": ("bulk_log", "logs"),
    "system_metric": ("bulk_log_system", "logs"),
    "alert": ("bulk_alert", "alerts"),
}
_REQUEST_SECONDS = 60
_directory_lock = threading.Lock()


class TrackioStore(ABC):
    #: Whether a result keeps the time that it is given.
    keeps_times: bool

    def __init__(self, project: str) -> None:
        try:
            SQLiteStorage.validate_project_name(project)
        except ValueError as error:
            raise FatalError(str(error)) from None
        self.project = project
        self.folder: str = utils.canonical_project_name(project)

    @abstractmethod
    def add(self, entries: list[Entry]) -> None: ...

    @abstractmethod
    def put_media(self, run: str, name: str, content: bytes) -> None:
        """Write `<folder>/<run>/<name>` under the store's media, or replace it."""

    @abstractmethod
    def put_blob(self, file: Path, digest: str) -> None: ...

    @abstractmethod
    def commit_artifact(self, fields: Entry) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class LocalStore(TrackioStore):
    keeps_times = True

    def __init__(self, project: str, directory: Path) -> None:
        super().__init__(project)
        self._directory = directory
        with self._selected():
            paths = SQLiteStorage.get_project_db_path(project), cas.blob_path(project, "0" * 64)
            self._media: Path = utils.project_media_dir(project)
            # On a network file system, the dashboard alone may write to SQLite.
            self._uses_inbox = utils.get_storage_mode() == "jsonl"
        if not all(path.is_relative_to(directory) for path in (*paths, self._media)):
            raise FatalError(
                f"trackio {trackio.__version__} cannot be told to write to {directory}. "
                "Please report this."
            )

    @contextlib.contextmanager
    def _selected(self) -> Iterator[None]:
        """The SDK reads `TRACKIO_DIR` only on import, and a process may serve several stores."""
        with _directory_lock:
            utils.TRACKIO_DIR = sqlite_storage.TRACKIO_DIR = self._directory
            utils.MEDIA_DIR = self._directory / "media"
            utils.ARTIFACTS_DIR = self._directory / "artifacts"
            yield

    def add(self, entries: list[Entry]) -> None:
        with self._selected():
            if self._uses_inbox:
                # The dashboard reads them in the order of their names, and the last config counts.
                writer = fragments.FragmentWriter(f"{time.time_ns()}-{os.getpid()}")
                writer.write_local([{"v": fragments.FRAGMENT_VERSION, **each} for each in entries])
            else:
                fragments.import_records(entries)

    def put_media(self, run: str, name: str, content: bytes) -> None:
        (self._media / run).mkdir(parents=True, exist_ok=True)
        (self._media / run / name).write_bytes(content)

    def put_blob(self, file: Path, digest: str) -> None:
        with self._selected():
            target = cas.blob_path(self.project, digest)
        cas.stage_blob_from_file(file, digest, target)

    def commit_artifact(self, fields: Entry) -> None:
        with self._selected():
            try:
                SQLiteStorage.commit_artifact_version(project=self.project, **fields)
            except ValueError as error:
                raise BadValueError(str(error)) from None

    def close(self) -> None:
        """The SDK connects anew for each call."""


class TrackioServer(TrackioStore):
    keeps_times = False

    def __init__(self, project: str, url: str, token: str) -> None:
        super().__init__(project)
        self._client = httpx2.Client(
            base_url=f"{url}/api/",
            headers={"X-Trackio-Write-Token": token},
            timeout=_REQUEST_SECONDS,
        )

    def add(self, entries: list[Entry]) -> None:
        for kind, (call, argument) in _CALLS.items():
            if of_kind := [entry for entry in entries if entry["kind"] == kind]:
                self._call(call, **{argument: of_kind})

    def put_media(self, run: str, name: str, content: bytes) -> None:
        place = {"project": self.project, "run": run, "step": None, "relative_path": None}
        self._call("bulk_upload_media", uploads=[place | self._stage(name, io.BytesIO(content))])

    def put_blob(self, file: Path, digest: str) -> None:
        if not self._call("check_artifact_blobs", project=self.project, digests=[digest])[
            "present"
        ]:
            with file.open("rb") as content:
                blob = {"digest": digest, **self._stage(digest, content)}
            self._call("bulk_upload_artifact_blob", project=self.project, uploads=[blob])

    def commit_artifact(self, fields: Entry) -> None:
        self._call("artifact_log", project=self.project, **fields)

    def close(self) -> None:
        self._client.close()

    def _stage(self, name: str, content: IO[bytes]) -> Entry:
        [path] = _answer(self._client.post("upload", files={"files": (name, content)}))["paths"]
        file = {"path": path, "orig_name": name, "meta": {"_type": "gradio.FileData"}}
        return {"uploaded_file": file}

    def _call(self, name: str, /, **arguments: Any) -> Any:
        body = {"kwargs": {**arguments, "hf_token": None}}
        return _answer(self._client.post(name, json=body))["data"]


def _answer(reply: Any) -> Any:
    status = reply.status_code
    if status == 200:
        return reply.json()
    cause = f"HTTP {status}: {reply.text[:300]}"
    if status in (401, 403) or (status == 400 and "write_token" in cause):
        raise FatalError(f"Trackio refuses the write token (HTTP {status})")
    if status in (404, 405) or reply.is_redirect:
        raise FatalError(f"there is no Trackio server for {reply.url} (HTTP {status})")
    # The server answers 500 to an artifact that changes its type.
    if status in (400, 413) or "already exists with type" in cause:
        raise BadValueError(cause)
    if seconds := seconds_to_wait(reply):
        raise ThrottledError(cause, seconds)
    raise TransientError(cause)
