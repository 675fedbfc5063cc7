"""The pages of MLflow's UI."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from ray_trackers.common.secrets import HIDDEN, redact_uri
from ray_trackers.events.records import RunInfo
from ray_trackers.sinks.shared.links import Links, public_url, url_part


def mlflow_links(
    options: Mapping[str, Any], info: RunInfo, state: Mapping[str, Any], place: str
) -> Links:
    uri, run_id = str(options.get("tracking_uri") or ""), state.get("run_id")
    if uri.startswith(("databricks", "arn:")) or not uri:  # These name no host.
        return Links(run_id)
    if not uri.startswith(("http://", "https://")):
        store = '"$MLFLOW_TRACKING_URI"' if HIDDEN in redact_uri(uri) else shlex.quote(uri)
        return Links(run_id, command=f"mlflow ui --backend-store-uri {store}")
    server = public_url(uri)
    if "experiment_id" not in state:
        return Links(run_id, server_url=server)
    page = f"{server}/#/experiments/{url_part(state['experiment_id'])}"
    return Links(run_id, f"{page}/runs/{url_part(run_id)}", page, server)
