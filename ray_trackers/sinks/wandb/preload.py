"""The work that is done once, before logging processes are forked."""

from __future__ import annotations

import importlib


def warm_up(mode: str) -> None:
    importlib.import_module("ray_trackers.sinks.wandb.offline")
    importlib.import_module("ray_trackers.sinks.wandb.online")
    importlib.import_module("yaml")  # `wandb.init` would, at a quarter of its cost.
