"""Pickles that still open after a class has moved.

Tune stores callbacks, with their sinks, and results, with their media. Such a pickle names
`restore` and no other place in this package. So `restore` must stay here, under this name.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, SupportsIndex

#: The module of each class that is stored. When one moves, only its line changes.
HOMES = {
    **dict.fromkeys(["Audio", "Histogram", "Image", "Table", "Text", "Video"], "events.values"),
    "Captured": "events.media.capture",
    "Secret": "common.secrets",
    "Sink": "sinks.shared.contract",
    "CometSink": "sinks.comet.sink",
    "JsonlSink": "sinks.jsonl",
    "TensorBoardSink": "sinks.tensorboard.sink",
    "MLflowSink": "sinks.mlflow.sink",
    "Address": "sinks.mlflow.address",
    "TrackioSink": "sinks.trackio.sink",
    "WandbSink": "sinks.wandb.sink",
    "Settings": "runs.settings",
    "TrackerCallback": "tune.callback",
    "CometLoggerCallback": "tune.named",
    "JsonlLoggerCallback": "tune.named",
    "MLflowLoggerCallback": "tune.named",
    "TensorBoardLoggerCallback": "tune.named",
    "TrackioLoggerCallback": "tune.named",
    "WandbLoggerCallback": "tune.named",
    "TrainCallback": "ray_train.callback",
}
#: The modules that earlier releases' pickles name, and where their contents are now.
_MOVED = {
    "events.capture": "events.media.capture",
    "sinks.base": "sinks.shared.contract",
    "tune.settings": "runs.settings",
    "tune.driver": "tune",
    "tune.driver.settings": "runs.settings",
    "train": "ray_train",
    "train.callback": "ray_train.callback",
}


def restore(name: str) -> Any:
    """Return an empty object of the class `name`, for pickle to fill."""
    return object.__new__(find(name))


def find(name: str) -> Any:
    return getattr(importlib.import_module(f"ray_trackers.{HOMES[name]}"), name)


class Stored:
    """The base of each class in `HOMES`."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        plain: Any = super().__reduce_ex__(2)
        name = type(self).__name__
        if name in HOMES and find(name) is type(self):
            return restore, (name,), *plain[2:]
        return plain  # A user's subclass goes by its own name.


class _MovedModules:
    """Python asks this last, for a module that it has not found."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, old = name.partition(".")
        is_moved = package == "ray_trackers" and old in _MOVED
        return ModuleSpec(name, self, is_package=True) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new = importlib.import_module(f"ray_trackers.{_MOVED[module.__name__.partition('.')[2]]}")
        vars(module).update({name: v for name, v in vars(new).items() if isinstance(v, type)})


sys.meta_path.append(_MovedModules())
