"""Connecting to an MLflow store."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock
from mlflow.tracking import MlflowClient

from ray_trackers.common.compatibility import unsupported
from ray_trackers.sinks.api import FatalError
from ray_trackers.sinks.mlflow.address import READ_GLOBALLY, SQL_SCHEMES, sqlite_path
from ray_trackers.sinks.mlflow.defaults import REGISTRY, WORKSPACE


def _internal(module: str, name: str, parameter: str) -> Callable[..., Any] | None:
    """Return a function from outside MLflow's public API, if it is there and takes `parameter`."""
    try:
        function: Callable[..., Any] = getattr(importlib.import_module(f"mlflow.{module}"), name)
    except (ImportError, AttributeError):
        return None
    return function if parameter in inspect.signature(function).parameters else None


_get_store = _internal("tracking._tracking_service.utils", "_get_store", "artifact_uri")
#: `mlflow.set_workspace` also sets a variable, which another sink's thread would follow.
_set_thread_workspace = _internal(
    "utils.workspace_context", "set_server_request_workspace", "workspace"
)
_UPLOADS_KNOW_THEIR_SERVER = _internal(
    "store.artifact.artifact_repository_registry", "get_artifact_repository", "tracking_uri"
)
_default_server = threading.Lock()
#: A client holds only its addresses, and a new one searches the disk for PySpark.
_client = functools.lru_cache(maxsize=8)(MlflowClient)


def use_workspace(workspace: str | None) -> None:
    """Send this thread's requests to `workspace`, or with None to the server's default."""
    os.environ.pop(WORKSPACE, None)
    if _set_thread_workspace is not None:
        _set_thread_workspace(workspace)
    elif workspace is not None:  # To go on would put the run into another workspace.
        raise FatalError(unsupported("mlflow", f"Logging to the workspace {workspace!r}"))


def connect(
    uri: str, registry_uri: str | None = None, artifact_root: str | None = None
) -> MlflowClient:
    """`artifact_root` is for the experiment `Default`, should this call create a SQL store."""
    # The client's own retries block for minutes. Ours keep the journal and can be interrupted.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")
    # Asynchronous logging would return before a batch is held.
    os.environ.pop("MLFLOW_ENABLE_ASYNC_LOGGING", None)
    # To end a run, the client would fetch all of it, only to print a link that nobody sees.
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    os.environ.pop(REGISTRY, None)  # The sink has read it, in the process that made the run.
    if uri.startswith(READ_GLOBALLY):
        mlflow.set_tracking_uri(uri)
    if (path := sqlite_path(uri)) is not None:
        ensure_sqlite(path, artifact_root)
    elif uri.startswith(SQL_SCHEMES):
        open_sql_store(uri, artifact_root)
    return _client(uri, registry_uri)


def open_sql_store(uri: str, artifact_root: str | None) -> Any:
    """Open a SQL store whose new experiments keep their files under `artifact_root`.

    A client's own store takes `./mlruns`. Return None if MLflow no longer lets us choose.
    """
    return _get_store(uri, artifact_uri=artifact_root) if _get_store else None


@contextlib.contextmanager
def default_server(uri: str) -> Iterator[None]:
    """Older releases send artifacts to the process's default server, whichever the client has."""
    if _UPLOADS_KNOW_THEIR_SERVER or not uri.startswith("http"):
        yield
        return
    with _default_server:
        if mlflow.get_tracking_uri() != uri:
            mlflow.set_tracking_uri(uri)
        yield


def _exists(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def ensure_sqlite(path: Path, artifact_root: str | None = None) -> None:
    """Create a missing store in a draft, and rename it: a race or a kill breaks migrations."""
    if _exists(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    drafts = path.with_name(f".{path.name}.new")
    with FileLock(path.with_name(f".{path.name}.lock")):
        if _exists(path):
            return
        shutil.rmtree(drafts, ignore_errors=True)
        drafts.mkdir()
        draft = drafts / f"{os.getpid()}.db"
        if open_sql_store(f"sqlite:///{draft}", artifact_root) is None:
            MlflowClient(f"sqlite:///{draft}").get_experiment_by_name("Default")
        # A copy, because MLflow keeps the draft open, and SQLite's locks go by inode.
        shutil.copyfile(draft, drafts / "whole.db")
        if not _exists(path):
            os.replace(drafts / "whole.db", path)
        shutil.rmtree(drafts, ignore_errors=True)
