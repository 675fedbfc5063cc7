"""The texts that label a W&B run. `wandb.init` refuses the whole run for one bad one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ray_trackers.events.printing import as_text
from ray_trackers.sinks.api import RunInfo
from ray_trackers.sinks.shared.names import within

_MAX_LENGTHS = {"group": 128, "job_type": 64}
_MAX_TAG = 64
_NOT_IN_IDS = ":;,#?/'"


def run_id_of(arguments: Mapping[str, Any], info: RunInfo) -> str:
    """Ray's `setup_wandb` takes the trial's id, and two writers of one run lose rows."""
    return str(arguments.get("id") or (f"{info.id}-cluster" if info.cluster_wide else info.id))


def repair_labels(arguments: Mapping[str, Any], warn: Callable[[str], None]) -> dict[str, Any]:
    """Return arguments for `wandb.init` whose labels it takes."""
    repaired = dict(arguments)
    for name in ("name", "notes", "group", "job_type"):
        if text := arguments.get(name):
            repaired[name] = as_text(text)
            if name in _MAX_LENGTHS:
                repaired[name] = within(_MAX_LENGTHS[name], repaired[name], f"W&B's {name}", warn)
    if tags := arguments.get("tags"):
        repaired["tags"] = [within(_MAX_TAG, as_text(tag), "W&B's tag", warn) for tag in tags]
    return repaired


def check_place(**names: object) -> None:
    """Refuse a bad project, id or directory. To repair one would put the run somewhere else."""
    for role, name in names.items():
        if any("\ud800" <= character <= "\udfff" for character in str(name)):
            raise ValueError(f"W&B refuses the {role} {name!r}: it is not valid UTF-8")
    run_id = str(names.get("id") or "")
    if run_id != run_id.strip() or set(run_id) & set(_NOT_IN_IDS):
        raise ValueError(
            f"W&B refuses the id {run_id!r}: it may have no space at either end, "
            f"and none of {' '.join(_NOT_IN_IDS)}"
        )
