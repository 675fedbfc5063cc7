"""A Databricks notebook's login, which lives in its kernel and not in the environment."""

from __future__ import annotations

import os
import re

from ray_trackers.common.compatibility import unsupported
from ray_trackers.common.notices import Warnings
from ray_trackers.sinks.api import Secret

_IS_SECRET = re.compile("TOKEN|PASSWORD|SECRET")


def notebook_login(uri: str) -> dict[str, Secret | str]:
    """Return the variables that let another process log in. Elsewhere there are none."""
    if not uri.startswith("databricks") or "DATABRICKS_RUNTIME_VERSION" not in os.environ:
        return {}
    try:
        # What `mlflow run` gives to its own child processes.
        from mlflow.utils.databricks_utils import get_databricks_env_vars

        variables = get_databricks_env_vars(uri)
    except (ImportError, TypeError):
        Warnings()(unsupported("mlflow", "Passing on the notebook's Databricks login"))
        return {}
    return {name: Secret(v) if _IS_SECRET.search(name) else v for name, v in variables.items()}
