"""The pages of W&B's app."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from ray_trackers.events.records import RunInfo
from ray_trackers.sinks.shared.links import Links, public_url, url_part


def wandb_links(
    options: Mapping[str, Any], info: RunInfo, state: Mapping[str, Any], place: str
) -> Links:
    run_id, mode = str(options.get("id") or info.id), options.get("mode", "online")
    if mode == "offline":
        root = shlex.quote(str(options.get("dir") or place))
        find = f"find {root} -type d -name 'offline-run-*'"
        command = None if "://" in root else f"{find} -exec wandb sync {{}} +"
        return Links(run_id, command=command, only_afterwards=True)
    if mode != "online":
        return Links()
    # The SDK's own rule, for as long as it has not said where the run is.
    server = public_url(str(options.get("base_url") or "https://api.wandb.ai"))
    server = server.replace("://api.wandb.", "://wandb.").replace("://api.", "://app.")
    if url := state.get("url"):
        project = public_url(str(url)).rpartition("/runs/")[0]
    elif entity := state.get("entity") or options.get("entity"):
        project = f"{server}/{url_part(entity)}/{url_part(options.get('project'))}"
    else:
        return Links(run_id, server_url=server)
    group = options.get("group") or info.group
    page = f"{project}/groups/{url_part(group)}" if group else project
    return Links(run_id, f"{project}/runs/{url_part(run_id)}", page, server)
