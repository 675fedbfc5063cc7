"""Connecting to an MLflow store, and telling its errors apart."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow.exceptions import MlflowException
from mlflow.tracking import MlflowClient

from ray_trackers.common.secrets import explain
from ray_trackers.sinks.base import BadValueError, FatalError, TransientError
from ray_trackers.sinks.mlflow.address import sqlite_path
from ray_trackers.sinks.names import clash_is_bad_value

_SQL_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
_REFUSED_LOGIN = ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED")
_HTTP_STATUS = re.compile(r"failed with error code (\d{3})|\b(\d{3}) Client Error")
_default_server = threading.Lock()


def connect(uri: str, registry_uri: str | None = None) -> MlflowClient:
    # The client's own retries block for minutes. Ours keep the journal and can be interrupted.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")
    # Asynchronous logging would return before a batch is held.
    os.environ.pop("MLFLOW_ENABLE_ASYNC_LOGGING", None)
    if (path := sqlite_path(uri)) is not None and not _exists(path):
        _create_sqlite(path)
    return MlflowClient(uri, registry_uri)


def warm_up(uri: str) -> None:
    """Do once, before forking, the work that a first connection takes."""
    if not uri.startswith(_SQL_SCHEMES):
        return
    from mlflow.store.tracking import sqlalchemy_store  # noqa: F401
    from sqlalchemy import event
    from sqlalchemy.engine import Engine

    if sqlite_path(uri) is None:
        return
    engines = set()

    def note(connection: object) -> None:
        engines.add(connection.engine)  # type: ignore[attr-defined]

    event.listen(Engine, "engine_connect", note)
    try:
        connect(uri).get_experiment_by_name("Default")
    finally:
        event.remove(Engine, "engine_connect", note)
        for engine in engines:
            engine.dispose()  # A SQLite connection must not cross a fork.


@contextlib.contextmanager
def uploading_to(uri: str) -> Iterator[None]:
    """MLflow 2 sends artifacts to the process's default server, whichever the client has."""
    with _default_server, classified_errors():
        if uri.startswith("http") and mlflow.get_tracking_uri() != uri:
            mlflow.set_tracking_uri(uri)
        yield


@contextlib.contextmanager
def classified_errors() -> Iterator[None]:
    """Raise MLflow's errors as the three kinds that the pipeline knows."""
    try:
        with clash_is_bad_value():
            yield
    except (MlflowException, OSError) as error:
        code, text = getattr(error, "error_code", ""), explain(error)
        # A reply that is not MLflow's own JSON, such as a proxy's, has its status in the text.
        found = _HTTP_STATUS.search(str(error))
        status = int(found[1] or found[2]) if found else None
        if code in _REFUSED_LOGIN or status in (401, 403):
            raise FatalError(f"the server refuses the credentials: {text}") from error
        if code == "RESOURCE_DOES_NOT_EXIST" or "must be in the 'active' state" in text.lower():
            raise FatalError(f"a run or its experiment was deleted: {text}") from error
        if status == 413 or (code == "INVALID_PARAMETER_VALUE" and status is None):
            raise BadValueError(text) from error
        if isinstance(error, MlflowException):
            raise TransientError(text) from error
        raise


def _exists(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _create_sqlite(path: Path) -> None:
    """Build the store aside and move it in: MLflow's migrations survive no race and no kill."""
    path.parent.mkdir(parents=True, exist_ok=True)
    workshop = path.with_name(f".{path.name}.new")
    with FileLock(path.with_name(f".{path.name}.lock")):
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
