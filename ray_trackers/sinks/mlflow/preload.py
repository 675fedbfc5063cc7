"""The work that is done once, before logging processes are forked."""

from __future__ import annotations

import importlib

from ray_trackers.common.imports import import_lean
from ray_trackers.sinks.mlflow.address import sqlite_path

SQL_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
# `mlflow-skinny` runs without these, and loading them is a third of the cost of `import mlflow`.
_OPTIONAL_PACKAGES = ("numpy", "pandas", "polars", "pyarrow", "pyspark", "scipy", "IPython")
_DECORATIONS = ("pygments", "tqdm")


def warm_up(uri: str | None) -> None:
    # MLflow's gateway would load all of FastAPI, for the sake of some constants.
    import_lean("mlflow", without=_OPTIONAL_PACKAGES + _DECORATIONS, postponing=["gateway"])
    importlib.import_module("ray_trackers.sinks.mlflow.writer")
    if uri and uri.startswith(SQL_SCHEMES):
        import_lean("alembic", without=_DECORATIONS)
        importlib.import_module("mlflow.store.tracking.sqlalchemy_store")
        if path := sqlite_path(uri):
            from ray_trackers.sinks.mlflow.sql_cache import fill_statement_cache

            fill_statement_cache(uri, path)
