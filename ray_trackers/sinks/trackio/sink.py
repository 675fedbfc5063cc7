"""The Trackio sink's options. The other modules do the logging, and alone need the SDK."""

from __future__ import annotations

import importlib.util
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ray_trackers.sinks.api import (
    Alert,
    Artifact,
    ChartRule,
    Links,
    Output,
    Record,
    RunInfo,
    Secret,
    Sink,
    Status,
    Upload,
    check_directory,
    public_url,
    url_part,
)


class TrackioSink(Sink):
    """Logs each run to Trackio: to its local store, or to a running server.

    Args:
        project: Default: the one that `server_url` names, then "ray-trackers".
        directory: The local store. Default: `TRACKIO_DIR`, then Trackio's own.
        server_url: As `trackio show` prints it. Default: `TRACKIO_SERVER_URL`.
        write_token: Never stored. Default: the one in `server_url`, then `TRACKIO_WRITE_TOKEN`.
        group: Default: the name of the Tune experiment.
    """

    kind = "trackio"
    newer_records = (Alert, ChartRule, Output)

    def __init__(
        self,
        project: str | None = None,
        *,
        directory: str | os.PathLike[str] | None = None,
        server_url: str | None = None,
        write_token: str | None = None,
        group: str | None = None,
    ) -> None:
        if directory and server_url:
            raise ValueError("both directory and server_url are set; pass only one of them")
        if not isinstance(project, str | None) or not isinstance(group, str | None):
            raise TypeError(f"project and group must be strings, not {project!r} and {group!r}")
        self.project, self.group, self.token = project, group, Secret(write_token)
        self.directory = os.path.abspath(os.path.expanduser(directory)) if directory else None
        self.server_url: str | None = None
        if server_url:
            self._use_server(server_url)

    def _use_server(self, url: str) -> None:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
            raise ValueError("Trackio's server_url must start with http(s)://, and hold no login")
        query = dict(parse_qsl(parts.query))
        self.server_url, self.project = (
            public_url(url.strip()),
            self.project or query.get("project"),
        )
        self.token = Secret(self.token.value or query.get("write_token"))

    def options(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("project", "directory", "server_url", "group")
        }

    @classmethod
    def from_target(cls, target: str) -> Sink:
        if "://" in target:
            return cls(server_url=target)
        directory, project = os.path.split(target)
        return cls(project or None, directory=directory or None)

    def describe(self) -> str:
        return f"trackio {self.project} at {self.server_url or self.directory}"

    def links(self, info: RunInfo, state: Mapping[str, Any], place: str) -> Links:
        if not self.server_url:
            store, project = shlex.quote(str(self.directory)), shlex.quote(str(self.project))
            return Links(info.key, command=f"TRACKIO_DIR={store} trackio show --project {project}")
        page = f"{self.server_url}/?project={url_part(self.project)}"
        return Links(info.key, f"{page}&run_ids={url_part(info.key)}", page, self.server_url)

    def prepare(self, directory: Path | None) -> None:
        if importlib.util.find_spec("trackio") is None:
            raise ValueError(
                "for Trackio, install the extra ray_trackers[trackio]: `pip install trackio`"
            )
        url = os.environ.get("TRACKIO_SERVER_URL", "")
        if url and not self.directory and self.server_url in (None, public_url(url.strip())):
            self._use_server(url)
        self.project = self.project or "ray-trackers"
        if not self.server_url:
            self.directory = self.directory or _default_directory()
            check_directory(self.directory)
            return
        self.token = Secret(self.token.value or os.environ.get("TRACKIO_WRITE_TOKEN"))
        if not self.token.value:
            raise ValueError(
                "a Trackio server needs its write token, which is never stored: pass "
                "write_token=..., or set TRACKIO_WRITE_TOKEN"
            )

    def keeps_files(self) -> bool:
        return True

    def warm_up(self) -> None:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        # With these, the SDK would mirror its store from or to the Hugging Face Hub.
        for name in ("TRACKIO_BUCKET_ID", "TRACKIO_DATASET_ID"):
            os.environ.pop(name, None)
        importlib.import_module("ray_trackers.sinks.trackio.writer")

    def open(self) -> None:
        self.warm_up()  # A logging process gets the user's environment anew.
        from ray_trackers.sinks.trackio.stores import LocalStore, TrackioServer
        from ray_trackers.sinks.trackio.writer import TrackioWriter

        project = str(self.project)
        self._store = (
            TrackioServer(project, self.server_url, self.token.value or "")
            if self.server_url
            else LocalStore(project, Path(str(self.directory)))
        )
        self._writer = TrackioWriter(self, self._store, self.group)

    def write(self, records: Sequence[Record]) -> None:
        self._writer.write(records)

    def uploads(self, record: Record) -> Iterable[Upload]:
        return self._writer.uploads(record) if isinstance(record, Artifact) else ()

    def close(self, status: Status | None) -> None:
        self._store.close()  # The status went with the `End` record.

    def abort(self) -> None:
        self._store.close()


def _default_directory() -> str:
    """Return what `trackio show` opens. To ask the SDK would load it into the user's process."""
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.path.expanduser(os.path.expandvars(os.environ.get("HF_HOME", f"{cache}/huggingface")))
    return os.path.abspath(os.environ.get("TRACKIO_DIR") or os.path.join(home, "trackio"))
