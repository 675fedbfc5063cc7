"""The options that callbacks and `Tracker` share. Each is declared here, and nowhere else."""

# ruff: noqa: RUF009  (`_option` returns a `field`)

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, TypeVar

from ray_trackers.alerts.urls import check_urls
from ray_trackers.common import limits
from ray_trackers.common.pickling import Stored
from ray_trackers.common.secrets import Secret
from ray_trackers.common.spelling import check_names, unknown
from ray_trackers.events.selection import Selection, as_patterns

UploadPolicy = bool | Literal["all", "last", "best", "reference"]
_POLICIES = ("all", "last", "best", "reference")
_MAX_MODEL_NAME, _NOT_IN_MODELS = 128, "/\\:@?#%"

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Each check takes an option's name and the user's value, and returns the value to keep.


def _as_bool(name: str, value: object) -> bool:
    return bool(value)


def _check_switch(name: str, value: object) -> bool:
    if value not in (True, False, None):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _check_key(name: str, value: object) -> str | None:
    if not isinstance(value, str | None):
        raise TypeError(f"{name} must be the name of a result key, not {value!r}")
    return value


def _check_goals(name: str, goals: object) -> dict[str, str]:
    if not isinstance(goals, Mapping | None):
        raise TypeError(f"{name} must look like {{'loss': 'min'}}, not {goals!r}")
    for key, mode in (goals or {}).items():
        if mode not in ("min", "max"):
            raise ValueError(f"the goal for {key!r} must be 'min' or 'max', not {mode!r}")
    return dict(goals or {})


def _check_policy(name: str, value: object) -> str | None:
    if not isinstance(value, str):
        return "all" if value else None
    if value not in _POLICIES:
        raise ValueError(unknown(f"{name} policy", value, _POLICIES))
    return value


def _check_seconds(name: str, value: object) -> float:
    return math.inf if value is None else _at_least(0, name, value)


def _check_count(name: str, value: object) -> int:
    return int(_at_least(1, name, value))


def _at_least(least: int, name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= least:
        raise ValueError(f"{name} must be a number, {least} or more, not {value!r}")
    return value


def _check_model_name(name: str, model: object) -> str | None:
    if model is None or model is False:
        return None
    if not isinstance(model, str):
        raise TypeError(f"{name} must be the model's name, such as 'resnet', not {model!r}")
    # These would end the name in `models:/NAME@best`, or in W&B's `NAME:best`.
    is_plain = (
        model.isprintable() and model == model.strip() and set(model).isdisjoint(_NOT_IN_MODELS)
    )
    if not is_plain or not model.strip(".") or len(model) > _MAX_MODEL_NAME:
        raise ValueError(
            f"{name}={model!r}: a model's name has 1 to {_MAX_MODEL_NAME} characters, "
            f"no space at either end, and none of {' '.join(_NOT_IN_MODELS)}"
        )
    return model


def _option(
    check: Callable[[str, Any], object],
    default: object = None,
    *,
    is_text: bool = False,
    for_tracker: bool = False,
) -> Any:
    """With `is_text`, a YAML file's `2024` or `no` stays a name. `Tracker` takes only some."""
    metadata = {"check": check, "is_text": is_text, "for_tracker": for_tracker}
    return field(default=default, metadata=metadata)


@dataclass
class Settings(Stored):
    """Checks its arguments. An older pickle lacks the newer fields, and gets their defaults."""

    #: Log only these keys: names, prefixes or globs, at any depth.
    includes: list[str] = _option(as_patterns, is_text=True, for_tracker=True)
    #: Never log these keys, in results or in the config.
    excludes: list[str] = _option(as_patterns, is_text=True, for_tracker=True)
    #: Also chart the config's numbers with each result.
    log_config: bool = _option(_as_bool, False)
    #: The x axis. Default: `timesteps_total` if reported, else `training_iteration`.
    step_key: str | None = _option(_check_key, is_text=True)
    #: Such as `{"loss": "min"}`. The first also says which checkpoint and trial are the best.
    goals: dict[str, str] = _option(_check_goals, is_text=True, for_tracker=True)
    #: "all"; "last" or "best", which upload one at the end; or "reference", for each one's URI.
    upload_checkpoints: str | None = _option(_check_policy, False)
    #: The most seconds to wait for delivery at the end.
    upload_timeout: float = _option(_check_seconds, limits.UPLOAD_TIMEOUT_SECONDS, for_tracker=True)
    #: The cap on live logging processes. Other runs wait their turn on disk.
    max_processes: int = _option(_check_count, limits.MAX_PROCESSES)
    #: Give each run what its process prints.
    capture_output: bool = _option(_check_switch, False)
    #: Chart the CPU, memory and GPU use of each run's own processes.
    system_metrics: bool = _option(_check_switch, False)
    #: At the end, register the best checkpoint under this name, with the alias "best".
    register_model: str | None = _option(_check_model_name, is_text=True)
    #: Where alerts are sent, as Apprise's URLs.
    alerts: list[Secret] | None = _option(check_urls, is_text=True, for_tracker=True)
    #: Stop a Tune trial whose goal is NaN.
    stop_on_nan: bool = _option(_check_switch, False)

    def __post_init__(self) -> None:
        for each in fields(self):
            setattr(self, each.name, each.metadata["check"](each.name, getattr(self, each.name)))

    @classmethod
    def from_options(cls, options: Mapping[str, Any], known: Collection[str] = ()) -> Settings:
        """Refuse a name that is not `known`, by default any that is no option."""
        check_names(options, known or OPTIONS)
        return cls(**options)

    @property
    def selection(self) -> Selection:
        return Selection(self.includes, self.excludes)

    @property
    def objective(self) -> tuple[str, str] | None:
        """The first goal's metric and mode."""
        return next(iter(self.goals.items()), None)

    def with_goal(self, objective: tuple[str, str]) -> Settings:
        return replace(self, goals=dict([objective]))


OPTIONS = {each.name: each for each in fields(Settings)}
TRACKER_OPTIONS = [name for name, each in OPTIONS.items() if each.metadata["for_tracker"]]


def takes_options(names: Iterable[str] = OPTIONS) -> Callable[[_Function], _Function]:
    """Spell out a function's `**options` in its signature, for `help` and for YAML files."""

    def decorate(function: _Function) -> _Function:
        signature, kind = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        own = list(signature.parameters.values())[:-1]
        shared = [inspect.Parameter(name, kind, default=OPTIONS[name].default) for name in names]
        vars(function)["__signature__"] = signature.replace(parameters=own + shared)
        return function

    return decorate
