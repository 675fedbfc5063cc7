"""Checking the options that all callbacks share. Stored pickles look for `Settings` here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal

from ray_trackers.common.spelling import unknown
from ray_trackers.events.options import check_goals, check_positive
from ray_trackers.events.selection import as_patterns
from ray_trackers.tune.driver.settings import Settings

UploadPolicy = bool | Literal["all", "last", "best", "reference"]
_POLICIES = ("all", "last", "best", "reference")


def check_settings(
    includes: Iterable[str] | None,
    excludes: Iterable[str] | None,
    log_config: bool,
    step_key: str | None,
    goals: Mapping[str, str] | None,
    upload_checkpoints: UploadPolicy | None,
    upload_timeout: float | None,
    max_processes: int,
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
    )
