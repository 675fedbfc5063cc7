"""W&B's Stop button. By default the SDK would interrupt the logging process, and not the trial."""

from __future__ import annotations

import importlib
from typing import Any

import wandb

from ray_trackers.common.compatibility import unsupported
from ray_trackers.common.errors import guarded
from ray_trackers.journal.stops import request_stop
from ray_trackers.sinks.api import Run


def stop_settings(run: Run) -> dict[str, Any]:
    """Return the settings that pass the button on to the run's sweep."""

    def on_stop() -> None:
        _on_stop(run)

    if hasattr(wandb.Settings(), "stop_fn"):
        return {"stop_fn": on_stop}
    try:  # Older SDKs have no setting for it.
        vars(importlib.import_module("wandb.sdk.lib.interrupt"))["interrupt_main"] = on_stop
    except ImportError:
        run.warn(unsupported("wandb", "W&B's Stop button"))
    return {}


def _on_stop(run: Run) -> None:
    if run.info.kind != "trial":
        run.warn(f"W&B's Stop button stops only Tune's trials, so {run.info.name!r} goes on")
        return
    with guarded("W&B's Stop button does not reach the sweep", run.warn):
        request_stop(run.directory.parent, run.info.key, "W&B's Stop button")
