"""The pages of MLflow's UI."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from typing import Any

from ray_trackers.common.secrets import HIDDEN, redact_uri
from ray_trackers.sinks.api import Links, public_url, url_part


def mlflow_links(options: Mapping[str, Any], state: Mapping[str, Any], place: str) -> Links:
    uri, run_id = str(options.get("tracking_uri") or ""), state.get("run_id")
    if uri.startswith(("databricks", "arn:")) or not uri:  # These name no host.
        return Links(run_id)
    if options.get("artifact_location"):  # The run's own store, which moves with its directory.
        uri = f"sqlite:///{os.path.abspath(place)}/mlflow.db"
    if not uri.startswith(("http://", "https://")):
        store = '"$MLFLOW_TRACKING_URI"' if HIDDEN in redact_uri(uri) else shlex.quote(uri)
        return Links(run_id, command=f"mlflow ui --backend-store-uri {store}")
    server, workspace = public_url(uri), state.get("workspace", options.get("workspace"))
    # A server with workspaces leads a link without one to its front page. Others ignore it.
    query = f"?workspace={url_part(workspace or 'default')}"
    front_page = f"{server}/#/{query}" if workspace else server
    if "experiment_id" not in state:
        return Links(run_id, server_url=front_page)
    experiment = f"{server}/#/experiments/{url_part(state['experiment_id'])}"
    # MLflow 3 would show traces. Its own page `/runs` is a search for that word in MLflow 2.
    runs_page = f"{experiment}{query}&workflowType=machine_learning"
    return Links(run_id, f"{experiment}/runs/{url_part(run_id)}{query}", runs_page, front_page)
