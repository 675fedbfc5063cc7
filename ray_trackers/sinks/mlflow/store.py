"""Connecting to an MLflow store."""

from __future__ import annotations

import contextlib
import inspect
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.tracking import MlflowClient

from ray_trackers.sinks.mlflow.address import READ_GLOBALLY, sqlite_path

_UPLOADS_KNOW_THEIR_SERVER = "tracking_uri" in inspect.signature(get_artifact_repository).parameters
_default_server = threading.Lock()


def connect(uri: str, registry_uri: str | None = None) -> MlflowClient:
    # The client's own retries block for minutes. Ours keep the journal and can be interrupted.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")
    # Asynchronous logging would return before a batch is held.
    os.environ.pop("MLFLOW_ENABLE_ASYNC_LOGGING", None)
    if uri.startswith(READ_GLOBALLY):
        mlflow.set_tracking_uri(uri)
    if (path := sqlite_path(uri)) is not None:
        ensure_sqlite(path)
    return MlflowClient(uri, registry_uri)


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


def ensure_sqlite(path: Path, lock_seconds: float = -1) -> None:
    """Build the store aside and move it in: MLflow's migrations survive no race and no kill."""
    if _exists(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    workshop = path.with_name(f".{path.name}.new")
    with FileLock(path.with_name(f".{path.name}.lock"), timeout=lock_seconds):
        if _exists(path):
            return
        shutil.rmtree(workshop, ignore_errors=True)
        workshop.mkdir()
        draft = workshop / f"{os.getpid()}.db"
        MlflowClient(f"sqlite:///{draft}").get_experiment_by_name("Default")
        # A copy, because MLflow keeps the draft open, and SQLite's locks go by inode.
        shutil.copyfile(draft, workshop / "whole.db")
        if not _exists(path):
            os.replace(workshop / "whole.db", path)
        shutil.rmtree(workshop, ignore_errors=True)
