"""Where a person finds a sweep or a run. It takes no SDK and no network: a cursor tells it all."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from typing import Any

from ray_trackers.events.records import RunInfo
from ray_trackers.journal.destination import Destination
from ray_trackers.sinks.mlflow.links import mlflow_links
from ray_trackers.sinks.shared.links import Links
from ray_trackers.sinks.wandb.links import wandb_links

#: The kinds that give a run an id and a page of their own. The others keep it in a folder.
WITH_RUN_IDS = ("mlflow", "wandb")

_Fields = Mapping[str, Any]


def links_to(destination: Destination, info: RunInfo, state: _Fields, place: str) -> Links:
    """`state` is the sink's, from the run's cursor. The run is kept at or under `place`."""
    find = _FINDERS.get(destination.kind)
    return find(destination.options, info, state, place) if find else Links()


def _tensorboard(options: _Fields, info: RunInfo, state: _Fields, place: str) -> Links:
    directory = shlex.quote(str(options.get("directory") or place))
    return Links(command=f"tensorboard --logdir {directory}")


def _jsonl(options: _Fields, info: RunInfo, state: _Fields, place: str) -> Links:
    return Links(command=f"ray-trackers report {shlex.quote(place)}")


_FINDERS: dict[str, Callable[[_Fields, RunInfo, _Fields, str], Links]] = {
    "mlflow": mlflow_links,
    "wandb": wandb_links,
    "tensorboard": _tensorboard,
    "jsonl": _jsonl,
}
