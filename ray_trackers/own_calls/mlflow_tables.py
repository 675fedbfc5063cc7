"""`mlflow.log_table` writes the whole table that it knows. Only the new rows go to the run."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ray_trackers.events.media.rows import json_rows
from ray_trackers.own_calls.mlflow_run import MLflowRun
from ray_trackers.own_calls.mlflow_runs import runs

_is_logging_table = ContextVar("is_logging_table", default=False)


@contextlib.contextmanager
def logging_table() -> Iterator[None]:
    """One thread at a time, as MLflow reads the table, adds to it and writes it back."""
    token = _is_logging_table.set(True)
    try:
        with runs.table_lock:
            yield
    finally:
        _is_logging_table.reset(token)


def is_table(file: Path) -> bool:
    return _is_logging_table.get() and file.suffix in (".json", ".parquet")


def append_rows(run: MLflowRun, file: Path, path: str, rows_sent: int) -> int:
    """Append the rows of `file` that follow `rows_sent`, and return how many it has."""
    current = run.root.current
    columns, rows = _read(file)
    folder = current.scoped(f"{run.scope}/" if run.scope else "")
    new = [[_moved(cell, folder) for cell in row] for row in rows[rows_sent:]]
    key = current.scoped(path.removesuffix(".json"))
    current.handle.append(key, json_rows(columns, new), current.scope)
    return len(rows)


def _read(file: Path) -> tuple[list[Any], list[list[Any]]]:
    if file.suffix == ".json":
        table = json.loads(file.read_bytes())
        return table["columns"], table["data"]
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(file)
    return table.column_names, [list(row.values()) for row in table.to_pylist()]


def _moved(cell: Any, folder: str) -> Any:
    """An image's cell names its files, which are in the folder of a scope or a nested run."""
    if not (isinstance(cell, dict) and cell.get("type") == "image"):
        return cell
    return {k: f"{folder}{v}" if k.endswith("filepath") else v for k, v in cell.items()}
