"""The pages of W&B's app."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from ray_trackers.sinks.api import Links, RunInfo, public_url, url_part
from ray_trackers.sinks.wandb.labels import repair_labels, run_id_of


def wandb_links(
    options: Mapping[str, Any], info: RunInfo, state: Mapping[str, Any], place: str
) -> Links:
    run_id, mode = run_id_of(options, info), options.get("mode", "online")
    if mode == "offline":
        root = shlex.quote(str(options.get("dir") or place))
        find = f"find {root} -type d -name 'offline-run-*'"
        command = None if "://" in root else f"{find} -exec wandb sync {{}} +"
        return Links(run_id, command=command, only_afterwards=True)
    if mode != "online":
        return Links()
    # Both addresses are the SDK's: the run's once it is open, and before that the app's.
    app = public_url(str(options.get("app_url") or "")) or None
    if url := state.get("url"):
        run = public_url(str(url))
        project = run.rpartition("/runs/")[0]
        app = project.rsplit("/", 2)[0]
    elif app and (entity := state.get("entity") or options.get("entity")):
        project = f"{app}/{url_part(entity)}/{url_part(options.get('project'))}"
        run = f"{project}/runs/{url_part(run_id)}"
    else:
        return Links(run_id, server_url=app, is_pending=True)
    group = options.get("group") or info.group or options.get("default_group")
    group = repair_labels({"group": group}, lambda warning: None)["group"]  # As W&B has it.
    return Links(run_id, run, f"{project}/groups/{url_part(group)}" if group else project, app)
