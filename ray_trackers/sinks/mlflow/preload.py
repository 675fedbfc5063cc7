"""Loading MLflow once, in the fork server, so that logging processes share its memory."""

from __future__ import annotations

import importlib

from ray_trackers.common.imports import import_lean, remember_if_missing
from ray_trackers.sinks.mlflow.address import SQL_SCHEMES

# `mlflow-skinny` runs without these, and they are half of the memory that `import mlflow` takes.
_OPTIONAL_PACKAGES = ("numpy", "pandas", "polars", "pyarrow", "pyspark", "scipy", "IPython")


def warm_up(uri: str | None) -> None:
    import_lean("mlflow", without=_OPTIONAL_PACKAGES)
    remember_if_missing("dbruntime")  # MLflow tries to import it three times for each request.
    importlib.import_module("ray_trackers.sinks.mlflow.writer")
    if uri and uri.startswith(SQL_SCHEMES):
        importlib.import_module("mlflow.store.tracking.sqlalchemy_store")
        importlib.import_module("sqlalchemy.orm").configure_mappers()
        # Opening the store would import these, in each process.
        importlib.import_module("alembic.config")
        importlib.import_module("sqlalchemy").make_url(uri).get_dialect()
