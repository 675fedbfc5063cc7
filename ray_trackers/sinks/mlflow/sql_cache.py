"""Filling SQLAlchemy's cache of compiled statements in the fork server, for a SQLite store.

Compiling them would be half of what each logging process costs. So the fork server logs one dummy
run, to a database in memory that has the store's schema, and the processes inherit the cache.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine

from ray_trackers.sinks.mlflow.store import connect, ensure_sqlite

_IN_MEMORY = "file:preload?mode=memory&cache=shared"
#: Other trackers' processes come from the same fork server, so a locked store is passed over.
_PATIENCE_SECONDS = 0.5


def fill_statement_cache(uri: str, path: Path, artifact_root: str | None) -> None:
    """Log a run through the store's engine, while its connections lead to an empty copy."""
    ensure_sqlite(path, artifact_root, lock_seconds=_PATIENCE_SECONDS)
    with contextlib.closing(sqlite3.connect(path, timeout=_PATIENCE_SECONDS)) as store:
        schema = store.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL").fetchall()
    with _connections_closed():
        client = connect(uri)
        client.get_experiment_by_name("Default")
    with contextlib.closing(_connect_in_memory()) as dummy, _without_telemetry():
        for (statement,) in schema:
            with contextlib.suppress(sqlite3.OperationalError):  # SQLite's own tables.
                dummy.execute(statement)
        with _connections_closed(), _listening("do_connect", _connect_in_memory):
            _log_a_run(client)


def _log_a_run(client: Any) -> None:
    client.create_experiment("preload", "unused:")
    experiment = client.get_experiment_by_name("preload").experiment_id
    run = client.create_run(experiment, 1, {"a": "", "b": ""}, run_name="run").info.run_id
    for step in range(2):  # First a key is inserted, and later it is updated.
        points = [Metric(key, step, step, step) for key in "ab"]
        params = [Param(f"{key}{step}", "") for key in "ab"]
        client.log_batch(run, points, params, [RunTag(key, str(step)) for key in "cd"])
    client.set_terminated(run, "FINISHED", 2)
    client.search_runs([experiment], "tags.`a` = ''", max_results=1)


def _connect_in_memory(*_: object) -> sqlite3.Connection:
    return sqlite3.connect(_IN_MEMORY, uri=True)


@contextlib.contextmanager
def _connections_closed() -> Iterator[None]:
    """Empty the pools afterwards: no connection may cross a fork, or lead to the dummy later."""
    engines = set()

    def note(connection: Connection) -> None:
        engines.add(connection.engine)

    try:
        with _listening("engine_connect", note):
            yield
    finally:
        for engine in engines:
            engine.dispose()


@contextlib.contextmanager
def _listening(name: str, listener: Callable[..., object]) -> Iterator[None]:
    event.listen(Engine, name, listener)
    try:
        yield
    finally:
        event.remove(Engine, name, listener)


@contextlib.contextmanager
def _without_telemetry() -> Iterator[None]:
    """MLflow would report the run, from threads that must not be there at a fork."""
    before = dict(os.environ)
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    try:
        yield
    finally:
        del os.environ["MLFLOW_DISABLE_TELEMETRY"]
        os.environ.update(before)
