"""Checking the options that all callbacks share. Stored pickles look for `Settings` here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal

from ray_trackers.common.spelling import unknown
from ray_trackers.events.options import check_goals, check_positive
from ray_trackers.events.selection import as_patterns
from ray_trackers.runs.settings import Settings

UploadPolicy = bool | Literal["all", "last", "best", "reference"]
_POLICIES = ("all", "last", "best", "reference")
_MAX_MODEL_NAME, _NOT_IN_MODELS = 128, "/\\:@?#%"


def check_settings(
    includes: Iterable[str] | None,
    excludes: Iterable[str] | None,
    log_config: bool,
    step_key: str | None,
    goals: Mapping[str, str] | None,
    upload_checkpoints: UploadPolicy | None,
    upload_timeout: float | None,
    max_processes: int,
    *,
    capture_output: bool = False,
    system_metrics: bool = False,
    register_model: str | None = None,
) -> Settings:
    if isinstance(upload_checkpoints, str) and upload_checkpoints not in _POLICIES:
        raise ValueError(unknown("upload_checkpoints policy", upload_checkpoints, _POLICIES))
    if not isinstance(step_key, str | None):
        raise TypeError(f"step_key must be the name of a result key, not {step_key!r}")
    upload_timeout = float("inf") if upload_timeout is None else upload_timeout
    check_positive("upload_timeout", upload_timeout, or_zero=True)
    check_positive("max_processes", max_processes)
    policy = upload_checkpoints if isinstance(upload_checkpoints, str) else "all"
    return Settings(
        as_patterns("includes", includes),
        as_patterns("excludes", excludes),
        bool(log_config),
        step_key,
        check_goals(goals),
        policy if upload_checkpoints else None,
        upload_timeout,
        int(max_processes),
        _check_switch("capture_output", capture_output),
        _check_switch("system_metrics", system_metrics),
        _check_model_name(register_model),
    )


def _check_switch(name: str, value: object) -> bool:
    if value not in (True, False, None):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _check_model_name(name: object) -> str | None:
    if name is None or name is False:
        return None
    if not isinstance(name, str):
        raise TypeError(f"register_model must be the model's name, such as 'resnet', not {name!r}")
    # These would end the name in `models:/NAME@best`, or in W&B's `NAME:best`.
    is_plain = name.isprintable() and name == name.strip() and not set(name) & set(_NOT_IN_MODELS)
    if not is_plain or not name.strip(".") or len(name) > _MAX_MODEL_NAME:
        raise ValueError(
            f"register_model={name!r}: a model's name has 1 to {_MAX_MODEL_NAME} characters, "
            f"no space at either end, and none of {' '.join(_NOT_IN_MODELS)}"
        )
    return name
