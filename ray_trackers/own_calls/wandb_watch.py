"""`wandb.watch` in a trial: histograms of a torch model, under the keys that W&B gives them."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from ray_trackers.events.values import Histogram
from ray_trackers.own_calls.current import unserved, warn


class ModelWatcher:
    def __init__(self, log: Callable[[dict[str, Any]], None]) -> None:
        self._log = log
        self._hooks: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()

    def watch(
        self,
        models: Any,
        criterion: object = None,
        log: str | None = "gradients",
        log_freq: int = 1000,
        idx: int | None = None,
        log_graph: bool = False,
    ) -> None:
        if log not in ("gradients", "parameters", "all", None):
            raise ValueError(f"log must be 'gradients', 'parameters', 'all' or None, not {log!r}")
        if log_graph:
            warn(unserved("The argument `log_graph` of wandb's watch"))
        for number, model in enumerate(_several(models), len(self._hooks) if idx is None else idx):
            prefix, hooks = f"graph_{number}" if number else "", self._hooks.setdefault(model, [])
            if log in ("parameters", "all"):
                hook = self._every(log_freq, f"parameters/{prefix}", _parameters)
                hooks.append(model.register_forward_hook(hook))
            for name, parameter in model.named_parameters():
                if log in ("gradients", "all") and parameter.requires_grad:
                    hook = self._every(log_freq, f"gradients/{prefix}{name}", _gradient)
                    hooks.append(parameter.register_hook(hook))

    def unwatch(self, models: Any = None) -> None:
        for model in list(self._hooks) if models is None else _several(models):
            for hook in self._hooks.pop(model, []):
                hook.remove()

    def _every(self, period: int, prefix: str, tensors_of: Callable[[Any], Any]) -> Any:
        calls = itertools.count(1)

        def hook(subject: Any, *ignored: object) -> None:
            if next(calls) % max(1, period) == 0:
                dense = {name: each.detach().to_dense() for name, each in tensors_of(subject)}
                self._log({prefix + name: Histogram(each) for name, each in dense.items()})

        return hook


def _several(models: Any) -> list[Any]:
    return list(models) if isinstance(models, list | tuple) else [models]


def _parameters(model: Any) -> Any:
    return model.named_parameters()


def _gradient(gradient: Any) -> Any:
    return [("", gradient)]
