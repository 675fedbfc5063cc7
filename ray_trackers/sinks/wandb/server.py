"""Asking the W&B server what it holds of a run.

The SDK cannot tell: `finish()` returns even after the server refused every row and every file.
`wandb.Api` could, but it retries for a long time and hides the HTTP status that tells an outage
from a revoked key. So four queries, all made of parts of the SDK's own, are made directly.
"""

from __future__ import annotations

import json
import os
import re
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import requests
import wandb

from ray_trackers.common.compatibility import unsupported
from ray_trackers.sinks.api import FatalError, TransientError, explain, seconds_to_wait
from ray_trackers.sinks.wandb.sdk_config import refusal

_TIMEOUT_SECONDS = 10.0
#: The SDK polls no faster.
_PAUSE_SECONDS = 1.0
_CONNECTION_VARIABLE = re.compile(r"WANDB_\w*(PROXY|PROXIES|HEADERS|SSL)")
_VIEWER = "query Viewer { viewer { id } }"
_LAST_ROW = """
query RunResumeStatus($project: String, $entity: String, $name: String!) {
  model(name: $project, entityName: $entity) {
    bucket(name: $name, missingOk: true) { summaryMetrics historyTail logLineCount }
  }
}
"""
_FILES = """
query RunFiles($project: String!, $entity: String!, $name: String!, $fileNames: [String],
               $fileLimit: Int) {
  project(name: $project, entityName: $entity) {
    run(name: $name) {
      files(names: $fileNames, first: $fileLimit) { edges { node { name sizeBytes } } }
    }
  }
}
"""
_ARTIFACT = """
query AliasHolder($project: String!, $entity: String!, $name: String!) {
  project(name: $project, entityName: $entity) {
    artifact(name: $name) { versionIndex metadata createdBy { ... on Run { summaryMetrics } } }
  }
}
"""


class UnknownQueryError(TransientError):
    """The server does not understand the query."""


@dataclass(frozen=True)
class LastRow:
    step: int = 0
    time: float = 0.0
    #: How many lines the run's Logs tab has.
    log_lines: int = 0


@dataclass(frozen=True)
class ArtifactVersion:
    number: int
    metadata: dict[str, Any]
    #: That of the run which logged it.
    summary: dict[str, Any]


class Server:
    #: For the whole process, so that the pause outlasts a copy of the sink.
    _next_at = 0.0
    _turn = threading.Lock()

    def __init__(
        self, url: str, key: str, settings: Mapping[str, Any], warn: Callable[[str], None]
    ) -> None:
        self._url, self._key = url, key
        self._options = _connection_options(settings, warn)

    @property
    def is_ready(self) -> bool:
        """Tell whether a query would be sent without a pause."""
        return time.monotonic() >= Server._next_at and not Server._turn.locked()

    def check_key(self) -> None:
        self._query(_VIEWER, {})

    def last_row(self, run: Mapping[str, Any]) -> LastRow | None:
        """Return the last row that the server holds, or None if it has no such run."""
        answer = self._query(_LAST_ROW, run)
        bucket = ((answer.get("data") or {}).get("model") or {}).get("bucket")
        if bucket is None:
            if (errors := _errors(answer)) and "not found" not in errors.lower():
                raise TransientError(f"the server answers: {errors}")
            return None
        tail = json.loads(bucket.get("historyTail") or "[]")
        row = json.loads(tail[-1] if tail else bucket.get("summaryMetrics") or "{}")
        log_lines = int(bucket.get("logLineCount") or 0)
        return LastRow(int(row.get("_step", 0)), float(row.get("_timestamp", 0.0)), log_lines)

    def files_held(self, run: Mapping[str, Any], names: Collection[str]) -> set[str]:
        """Return those of `names` that are stored. The server lists the others as empty."""
        answer = self._query(_FILES, {**run, "fileNames": [*names], "fileLimit": len(names)})
        found = ((answer.get("data") or {}).get("project") or {}).get("run")
        if not found:
            raise TransientError(f"the server lists no files: {_errors(answer) or 'no such run'}")
        nodes = (edge["node"] for edge in found["files"]["edges"])
        return {node["name"] for node in nodes if int(node["sizeBytes"] or 0)}

    def artifact(self, run: Mapping[str, Any], name: str) -> ArtifactVersion | None:
        """Return the version that a name such as `model:best` stands for, in a run's project."""
        answer = self._query(_ARTIFACT, {**run, "name": name})
        found = ((answer.get("data") or {}).get("project") or {}).get("artifact")
        if found is None:
            if (errors := _errors(answer)) and "not found" not in errors.lower():
                raise TransientError(f"the server answers: {errors}")
            return None
        summary = (found.get("createdBy") or {}).get("summaryMetrics")
        metadata = json.loads(found.get("metadata") or "{}") or {}
        return ArtifactVersion(found["versionIndex"], metadata, json.loads(summary or "{}"))

    def _query(self, query: str, variables: Mapping[str, Any]) -> Any:
        with Server._turn:
            time.sleep(max(0.0, Server._next_at - time.monotonic()))
            Server._next_at = time.monotonic() + _PAUSE_SECONDS
            try:
                reply = requests.post(
                    f"{self._url}/graphql",
                    json={"query": query, "variables": variables},
                    auth=("api", self._key),
                    timeout=_TIMEOUT_SECONDS,
                    **self._options,
                )
            except OSError as error:
                is_for_good = "CERTIFICATE_VERIFY_FAILED" in str(error)
                raise (FatalError if is_for_good else TransientError)(explain(error)) from error
            Server._next_at = max(Server._next_at, time.monotonic() + seconds_to_wait(reply))
        if reply.status_code in (401, 403):
            raise FatalError(f"the server refuses the API key (HTTP {reply.status_code})")
        if reply.status_code == 404 and "not found" in reply.text.lower():
            return {}  # The project is yet to be created.
        if not reply.ok:
            kind = UnknownQueryError if reply.status_code == 400 else TransientError
            raise kind(f"the server answers HTTP {reply.status_code}")
        try:
            return reply.json()
        except ValueError:
            raise TransientError("the server's answer is not JSON") from None


def _errors(answer: Any) -> str:
    return "; ".join(str(error.get("message")) for error in answer.get("errors") or [])


def _connection_options(given: Mapping[str, Any], warn: Callable[[str], None]) -> dict[str, Any]:
    """Return the certificates, headers and proxies that wandb-core would use, for `requests`."""
    certificates = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    verify = certificates or _system_certificates()
    settings: Any = wandb.Settings()
    try:
        settings.update_from_env_vars(
            {name: v for name, v in os.environ.items() if _CONNECTION_VARIABLE.fullmatch(name)}
        )
        settings.update_from_dict(given)
        proxies = {"http": settings.http_proxy, "https": settings.https_proxy}
        return {
            "headers": settings.x_extra_http_headers,
            "proxies": (settings.x_proxies or {}) | {s: url for s, url in proxies.items() if url},
            "verify": False if getattr(settings, "insecure_disable_ssl", False) else verify,
        }
    except AttributeError:
        warn(unsupported("wandb", "using its proxy and header settings to check on a run"))
        return {"verify": verify}
    except (ValueError, TypeError, wandb.errors.UsageError) as error:
        raise FatalError(f"wandb refuses its settings: {refusal(error)}") from None


def _system_certificates() -> str | bool:
    """Like the core, trust the system's certificates, to which a company adds its own."""
    if "REQUESTS_CA_BUNDLE" in os.environ:
        return True
    paths = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
    return next(filter(os.path.exists, paths), True)
