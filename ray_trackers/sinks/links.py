"""Where a person finds a sweep or a run. It takes no SDK and no network: a cursor tells it all."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from ray_trackers.common.secrets import HIDDEN, redact_uri
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.destination import Destination

#: The kinds that give a run an id and a page of their own. The others keep it in a folder.
WITH_RUN_IDS = ("mlflow", "wandb")

_Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Links:
    """What is not known yet, or does not apply, is None."""

    #: The destination's own id for the run.
    run_id: str | None = None
    run_url: str | None = None
    #: The page with all of the sweep's runs, and the server's front page.
    sweep_url: str | None = None
    server_url: str | None = None
    #: What opens a store that has no server.
    command: str | None = None
    #: To sync an offline run before its end would repeat its rows.
    only_afterwards: bool = False


def links_to(destination: Destination, info: RunInfo, state: _Fields, place: str) -> Links:
    """`state` is the sink's, from the run's cursor. The run is kept at or under `place`."""
    find = _FINDERS.get(destination.kind)
    return find(destination.options, info, state, place) if find else Links()


def _mlflow(options: _Fields, info: RunInfo, state: _Fields, place: str) -> Links:
    uri, run_id = str(options.get("tracking_uri") or ""), state.get("run_id")
    if uri.startswith(("databricks", "arn:")) or not uri:  # These name no host.
        return Links(run_id)
    if not uri.startswith(("http://", "https://")):
        store = '"$MLFLOW_TRACKING_URI"' if HIDDEN in redact_uri(uri) else shlex.quote(uri)
        return Links(run_id, command=f"mlflow ui --backend-store-uri {store}")
    server = _public(uri)
    if "experiment_id" not in state:
        return Links(run_id, server_url=server)
    page = f"{server}/#/experiments/{_part(state['experiment_id'])}"
    return Links(run_id, f"{page}/runs/{_part(run_id)}", page, server)


def _wandb(options: _Fields, info: RunInfo, state: _Fields, place: str) -> Links:
    run_id, mode = str(options.get("id") or info.id), options.get("mode", "online")
    if mode == "offline":
        root = shlex.quote(str(options.get("dir") or place))
        find = f"find {root} -type d -name 'offline-run-*'"
        command = None if "://" in root else f"{find} -exec wandb sync {{}} +"
        return Links(run_id, command=command, only_afterwards=True)
    if mode != "online":
        return Links()
    # The SDK's own rule, for as long as it has not said where the run is.
    server = _public(str(options.get("base_url") or "https://api.wandb.ai"))
    server = server.replace("://api.wandb.", "://wandb.").replace("://api.", "://app.")
    if url := state.get("url"):
        project = _public(str(url)).rpartition("/runs/")[0]
    elif entity := state.get("entity") or options.get("entity"):
        project = f"{server}/{_part(entity)}/{_part(options.get('project'))}"
    else:
        return Links(run_id, server_url=server)
    group = options.get("group") or info.group
    page = f"{project}/groups/{_part(group)}" if group else project
    return Links(run_id, f"{project}/runs/{_part(run_id)}", page, server)


def _tensorboard(options: _Fields, info: RunInfo, state: _Fields, place: str) -> Links:
    directory = shlex.quote(str(options.get("directory") or place))
    return Links(command=f"tensorboard --logdir {directory}")


def _jsonl(options: _Fields, info: RunInfo, state: _Fields, place: str) -> Links:
    return Links(command=f"ray-trackers report {shlex.quote(place)}")


def _public(url: str) -> str:
    """Leave out a login and a query, either of which may hold a secret."""
    return re.sub(r"[?#].*", "", re.sub(r"://[^/]*@", "://", redact_uri(url))).rstrip("/")


def _part(name: object) -> str:
    return quote(str(name), safe="", errors="replace")


_FINDERS: dict[str, Callable[[_Fields, RunInfo, _Fields, str], Links]] = {
    "mlflow": _mlflow,
    "wandb": _wandb,
    "tensorboard": _tensorboard,
    "jsonl": _jsonl,
}
