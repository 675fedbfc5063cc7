"""Loading MLflow once, in the fork server, so that each logging process starts quickly."""

from __future__ import annotations

import importlib
import sys

from ray_trackers.sinks.api import import_lean
from ray_trackers.sinks.mlflow.address import SQL_SCHEMES, sqlite_path

# `mlflow-skinny` runs without these, and loading them is a third of the cost of `import mlflow`.
_OPTIONAL_PACKAGES = ("numpy", "pandas", "polars", "pyarrow", "pyspark", "scipy", "IPython")
_DECORATIONS = ("pygments", "tqdm")

#: What this MLflow did not allow. The fork server has no way to warn, so a logging process does.
features_off: set[str] = set()


def warm_up(uri: str | None, artifact_root: str | None = None, *, open_store: bool = True) -> None:
    unloaded = set(_OPTIONAL_PACKAGES) - sys.modules.keys()
    # MLflow's gateway would load all of FastAPI, for the sake of some constants.
    import_lean("mlflow", without=_OPTIONAL_PACKAGES + _DECORATIONS, postponing=["gateway"])
    if unloaded & sys.modules.keys():
        features_off.add("Loading MLflow without its optional packages")
    importlib.import_module("ray_trackers.sinks.mlflow.writer")
    if not (uri and uri.startswith(SQL_SCHEMES)):
        return
    try:
        import_lean("alembic", without=_DECORATIONS)
        importlib.import_module("mlflow.store.tracking.sqlalchemy_store")
        if open_store and (path := sqlite_path(uri)):
            from ray_trackers.sinks.mlflow.sql_cache import fill_statement_cache

            fill_statement_cache(uri, path, artifact_root)
    except (ImportError, AttributeError, TypeError):
        features_off.add("Preloading MLflow's SQL store")
