"""Splitting a reported result into what is charted, what describes the run, and what is dropped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ray_trackers.common.secrets import HIDDEN
from ray_trackers.events.cleaning import Drop, as_number, as_text
from ray_trackers.events.flattening import Flat, flatten_result
from ray_trackers.events.options import clean_config
from ray_trackers.events.records import Scalar
from ray_trackers.events.scrubbing import scrubbed_config
from ray_trackers.events.selection import CONFIG_PREFIX, Selection
from ray_trackers.events.steps import as_step
from ray_trackers.events.structures import fields_of

TO_CONFIG = ("trial_id", "experiment_tag", "node_ip", "experiment_id", "hostname", "pid", "date")
DROPPED = ("done", "should_checkpoint")
ITERATION = "training_iteration"
_BOOKKEEPING = ("timestamp", "time_since_restore", "iterations_since_restore")
_AXES = ("timesteps_total", ITERATION)
#: Tune gives these new values from one report to the next, whatever the trial does.
PER_REPORT = (ITERATION, "time_this_iter_s", "time_total_s", "checkpoint_dir_name", *_BOOKKEEPING)
#: The series that tells a retry's results from those before it.
ATTEMPT = "attempt"


@dataclass
class Routed:
    flat: Flat
    tags: dict[str, Scalar]
    axis: str
    #: None if the result has no usable step at all.
    step: float | None


class Router:
    def __init__(
        self,
        selection: Selection,
        step_key: str | None = None,
        to_config: Iterable[str] = TO_CONFIG,
        dropped: Iterable[str] = DROPPED,
        reserved: Iterable[str] = ("config",),
    ) -> None:
        self.selection, self.config_selection = selection, selection.for_config()
        self._axes = (step_key, ITERATION) if step_key else _AXES
        self._to_config = [key for key in to_config if not selection.excluded(key)]
        self._not_charted = {*reserved, *to_config, *dropped}

    def route(self, result: Mapping[str, Any], drop: Drop) -> Routed:
        charted = {key: value for key, value in result.items() if key not in self._not_charted}
        tags = {key: _tag(result[key]) for key in self._to_config if key in result}
        flat = flatten_result(charted, self.selection, drop)
        for axis in self._axes:
            step = as_step(as_number(_look_up(result, axis)))
            if step is not None:
                return Routed(flat, tags, axis, step)
        return Routed(flat, tags, ITERATION, None)

    def config(self, config: object, drop: Drop) -> dict[str, Any]:
        fields = fields_of(config, self.config_selection.mentioned_in) or {}
        kept = {key: value for key, value in fields.items() if key != "callbacks"}
        return scrubbed_config(kept, self.config_selection, drop)

    def charted_config(self, flat_config: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
        """Return the named config values as series."""
        series = {CONFIG_PREFIX + key: flat_config[key] for key in keys}
        return {
            key: str(value) if isinstance(value, list | dict) else value
            for key, value in series.items()
            if not self.selection.excluded(key)
        }

    def hides_any(self, searched: Mapping[str, Any]) -> bool:
        """Tell whether a hidden value is searched over: Tune spells those out in names."""
        shown, whole = (
            repr(clean_config(searched, selection, lambda key, cause: None))
            for selection in (self.config_selection, Selection())
        )
        return shown != whole or HIDDEN in shown


def is_trainables_result(values: Mapping[str, Any]) -> bool:
    """Recognise the result of a `Trainable`, such as an RLlib algorithm."""
    return ITERATION in values and "time_since_restore" in values and "time_this_iter_s" in values


def split_result(result: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], float | None]:
    """Return the measurements in a `Trainable`'s result, its config, and its step.

    Its ids and host are left out: in a trial they would replace the trial's own.
    """
    not_charted = ("config", *TO_CONFIG, *DROPPED, *_BOOKKEEPING)
    charted = {key: value for key, value in result.items() if key not in not_charted}
    fields = result["config"] if isinstance(result.get("config"), Mapping) else {}
    config = {key: value for key, value in fields.items() if key != "callbacks"}
    steps = (as_step(as_number(result.get(axis))) for axis in _AXES)
    return charted, config, next((step for step in steps if step is not None), None)


def _tag(value: object) -> Scalar:
    return value if type(value) is int else as_text(value)


def _look_up(result: Mapping[str, Any], key: str) -> object:
    """Find a flat key in a nested result, even one that `excludes` keeps off the charts."""
    if key in result:
        return result[key]
    head, _, rest = key.partition("/")
    inner = result.get(head) if rest else None
    return _look_up(inner, rest) if isinstance(inner, Mapping) else None
