"""Experiment tracking that never slows, stops or loses your sweep."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray_trackers.events.values import Audio, Histogram, Image, Table, Text, Video
    from ray_trackers.own_calls.mlflow import setup_mlflow
    from ray_trackers.own_calls.wandb import setup_wandb
    from ray_trackers.ray_train.callback import TrainCallback
    from ray_trackers.tracker import Tracker
    from ray_trackers.tune.callback import TrackerCallback
    from ray_trackers.tune.named import (
        JsonlLoggerCallback,
        MLflowLoggerCallback,
        TensorBoardLoggerCallback,
        WandbLoggerCallback,
    )
    from ray_trackers.tune.trial_tracker import trial_tracker

__version__ = "0.1.0"

__all__ = [
    "Audio",
    "Histogram",
    "Image",
    "JsonlLoggerCallback",
    "MLflowLoggerCallback",
    "Table",
    "TensorBoardLoggerCallback",
    "Text",
    "Tracker",
    "TrackerCallback",
    "TrainCallback",
    "Video",
    "WandbLoggerCallback",
    "setup_mlflow",
    "setup_wandb",
    "trial_tracker",
]

# Names load on first use, so that a plain loop never imports Ray.
_HOMES = {
    **dict.fromkeys(["Audio", "Histogram", "Image", "Table", "Text", "Video"], "events.values"),
    **{name: "tune.named" for name in __all__ if name.endswith("LoggerCallback")},
    "Tracker": "tracker",
    "TrackerCallback": "tune.callback",
    "TrainCallback": "ray_train.callback",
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
