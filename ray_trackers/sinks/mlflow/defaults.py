"""What the user's process says about where MLflow runs belong, outside the sink's arguments."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.version import Version

from ray_trackers.common.compatibility import installed_version
from ray_trackers.common.notices import Warnings
from ray_trackers.common.ray_folders import is_deleted_by_ray
from ray_trackers.common.secrets import redact_uri
from ray_trackers.sinks.api import FatalError
from ray_trackers.sinks.mlflow.address import (
    SQL_SCHEMES,
    Address,
    configured_uri,
    set_aside,
    sqlite_path,
)

#: `mlflow.set_workspace`, `set_registry_uri` and `set_experiment` set these variables too.
WORKSPACE, REGISTRY = "MLFLOW_WORKSPACE", "MLFLOW_REGISTRY_URI"
TRACKING = "MLFLOW_TRACKING_URI"
EXPERIMENT_ID, EXPERIMENT_NAME = "MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME"
#: The variables that decide which service a URI leads to, by how the URI starts.
_ROUTING = {
    ("databricks",): ("DATABRICKS_HOST", "DATABRICKS_CONFIG_PROFILE"),
    ("s3:",): ("MLFLOW_S3_ENDPOINT_URL",),
    SQL_SCHEMES: ("MLFLOW_ENABLE_WORKSPACES",),
}
_FIRST_WITH_WORKSPACES = Version("3.10")
#: Where Tune and Train put a trial's or a worker's working directory.
_RAY_SESSION = re.compile(r"/session_[^/]+/artifacts/")


def current_defaults(*, with_tracking_uri: bool) -> dict[str, Any]:
    """Return the settings by their variables' names. A pickle of them holds no password."""
    users = {**os.environ, **set_aside}
    uris = {
        TRACKING: configured_uri() if with_tracking_uri else None,
        REGISTRY: users.get(REGISTRY),
    }
    found: dict[str, Any] = {name: users.get(name) for name in (EXPERIMENT_ID, EXPERIMENT_NAME)}
    found |= {name: Address(uri) for name, uri in uris.items() if uri}
    if (workspace := os.environ.get(WORKSPACE, "").strip()) and _has_workspaces():
        found[WORKSPACE] = workspace
    return {name: value for name, value in found.items() if value}


def routing_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return those that are set, each spelled in one way and with no password."""
    names = (name for group in _ROUTING.values() for name in group)
    values = {name: redact_uri(environment.get(name, "")) for name in names}
    values = {name: text.removeprefix("https://").rstrip("/") for name, text in values.items()}
    return {name: text for name, text in values.items() if text}


def check_routing(uri: str, expected: Mapping[str, str] | None) -> None:
    """Raise `FatalError` if `uri` would lead elsewhere than it did when the run was made.

    The variables are not set from a journal: it may be anyone's, and would get the user's login.
    """
    if expected is None:  # An older journal does not say.
        return
    actual = routing_variables(os.environ)
    names = next((v for start, v in _ROUTING.items() if uri.startswith(start)), ())
    for name in names:
        if actual.get(name) != expected.get(name):
            then = f"{name}={expected[name]}" if name in expected else f"no {name}"
            raise FatalError(f"the run was made with {then}. Run `ray-trackers sync` likewise.")


def default_artifact_root(uri: str) -> str:
    """Return where a SQL store's new experiments keep files: `./mlruns`, unless that is Ray's."""
    here = os.getcwd()
    if not (is_deleted_by_ray(here) or _RAY_SESSION.search(here)):
        return os.path.join(here, "mlruns")
    if (root := beside_store(uri)) is None:
        root = str(Path.home() / "mlruns")
        Warnings()(
            f"the working directory is a temporary one of Ray's, so a new MLflow experiment keeps "
            f"its files in {root}. To choose, create it first with an artifact_location."
        )
    return root


def beside_store(uri: str) -> str | None:
    path = sqlite_path(uri)
    return str(path.with_name("mlruns")) if path else None


def _has_workspaces() -> bool:
    """An older MLflow ignores the variable, so its runs are in no workspace."""
    version = installed_version("mlflow-skinny")
    return version is not None and Version(version) >= _FIRST_WITH_WORKSPACES
