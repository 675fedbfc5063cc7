"""Experiment tracking that never slows, stops or loses your sweep."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ray_trackers.common.pickling import HOMES
from ray_trackers.common.version import VERSION

if TYPE_CHECKING:
    from ray_trackers.events.values import Audio, Histogram, Image, Table, Text, Video
    from ray_trackers.own_calls.mlflow import setup_mlflow
    from ray_trackers.own_calls.wandb import setup_wandb
    from ray_trackers.ray_train.callback import TrainCallback
    from ray_trackers.report.results import load
    from ray_trackers.tracker import Tracker
    from ray_trackers.tune.callback import TrackerCallback
    from ray_trackers.tune.named import (
        CometLoggerCallback,
        JsonlLoggerCallback,
        MLflowLoggerCallback,
        TensorBoardLoggerCallback,
        TrackioLoggerCallback,
        WandbLoggerCallback,
    )
    from ray_trackers.tune.trial_tracker import trial_tracker

__version__ = VERSION

__all__ = [
    "Audio",
    "CometLoggerCallback",
    "Histogram",
    "Image",
    "JsonlLoggerCallback",
    "MLflowLoggerCallback",
    "Table",
    "TensorBoardLoggerCallback",
    "Text",
    "Tracker",
    "TrackerCallback",
    "TrackioLoggerCallback",
    "TrainCallback",
    "Video",
    "WandbLoggerCallback",
    "load",
    "setup_mlflow",
    "setup_wandb",
    "trial_tracker",
]

# Names load on first use, so that a plain loop never imports Ray.
_HOMES = {
    **{name: home for name, home in HOMES.items() if name in __all__},
    "Tracker": "tracker",
    "load": "report.results",
    "setup_mlflow": "own_calls.mlflow",
    "setup_wandb": "own_calls.wandb",
    "trial_tracker": "tune.trial_tracker",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
