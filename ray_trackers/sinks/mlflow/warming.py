"""The work that is done once, before logging processes are forked."""

from __future__ import annotations

from ray_trackers.common.imports import import_lean

# `mlflow-skinny` runs without these, and loading them is a third of the cost of `import mlflow`.
_OPTIONAL_PACKAGES = ("numpy", "pandas", "polars", "pyarrow", "pyspark", "scipy", "IPython")


def warm_up(uri: str | None) -> None:
    import_lean("mlflow", without=_OPTIONAL_PACKAGES)
    from ray_trackers.sinks.mlflow import store, writer  # noqa: F401

    if uri:
        store.warm_up(uri)
