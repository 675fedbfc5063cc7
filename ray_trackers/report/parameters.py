"""The config keys that vary, and the axis that suits each."""

from __future__ import annotations

import json
import math
import re
import statistics
from typing import Any

from ray_trackers.report.model import Parameter, Trial

NOT_SET = "not set"
#: Up to this many values, numbers among None or missing ones are shown as choices.
_MOST_CHOICES = 12
_LEAST_LOG_RATIO = 8
#: Keys that say where a trial writes, or what its run is called. Not `data_dir` or `model_name`.
_OUTPUT_KEY = re.compile(
    r"(^|[/_.])((out(put)?|log(ging|s)?|save|results?|default_root|work)_?(dir|folder|path)"
    r"|(run|exp(eriment)?|trial)_(name|id))$"
)


def varying_parameters(trials: list[Trial]) -> list[Parameter]:
    described = [trial for trial in trials if trial.config]
    keys = sorted(set().union(*(trial.config for trial in described)))
    return [parameter for key in keys if (parameter := _parameter(key, described))]


def level_of(trial: Trial, parameter: Parameter) -> Any:
    """Return which of the parameter's `levels` a trial has, or None."""
    if parameter.is_numeric:
        value = trial.config.get(parameter.key)
        return value if is_number(value) else None
    return _choice(trial, parameter.key) if trial.config else None


def is_number(value: object) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300  # type: ignore[arg-type]


def as_text(value: object) -> str:
    if is_number(value):
        return repr(value)  # As JSON has it, and much sooner.
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _choice(trial: Trial, key: str) -> str:
    return as_text(trial.config[key]) if key in trial.config else NOT_SET


def _parameter(key: str, trials: list[Trial]) -> Parameter | None:
    values = [trial.config.get(key) for trial in trials]
    numbers = sorted(set(filter(is_number, values)))  # type: ignore[type-var]
    if all(map(is_number, values)) or len(numbers) > _MOST_CHOICES:
        return Parameter(key, numbers, True, _suits_log(numbers)) if len(numbers) > 1 else None
    order = {
        _choice(trial, key): value if is_number(value) else math.inf
        for trial, value in zip(trials, values, strict=True)
    }
    choices = sorted(order, key=lambda choice: (order[choice], choice))
    is_label = (
        len(choices) > max(_MOST_CHOICES, len(trials) / 2)
        or bool(_OUTPUT_KEY.search(key))
        or all(_names_its_trial(trial, key) for trial in trials)
    )
    return Parameter(key, choices, False, is_label=is_label) if len(choices) > 1 else None


def _names_its_trial(trial: Trial, key: str) -> bool:
    return trial.id is not None and trial.id in _choice(trial, key)


def _suits_log(numbers: list[Any]) -> bool:
    """Tell whether the median is nearer the middle of a log axis than of a linear one.

    The charts put 0 beside a log axis, as for a weight decay of 0, 1e-5 or 1e-2.
    """
    has_zero = numbers[0] == 0
    numbers = numbers[has_zero:]
    low, high = numbers[0], numbers[-1]
    if low <= 0 or high < low * _LEAST_LOG_RATIO:
        return False
    if len(numbers) == 2:
        return bool(has_zero)
    logs = list(map(math.log, numbers))
    on_log = (statistics.median(logs) - logs[0]) / (logs[-1] - logs[0])
    on_linear = (statistics.median(numbers) - low) / (high - low)
    return bool(abs(on_log - 0.5) < abs(on_linear - 0.5))
