"""Which axis each key is charted against: its result's own, unless the user's rule says."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

import wandb

from ray_trackers.sinks.api import ChartRule, Run, explain


class Charts:
    """Defines metrics key by key where globs overlap, since the core would pick one at random."""

    def __init__(self, wandb_run: Any, run: Run) -> None:
        self._wandb_run, self._run = wandb_run, run
        self._default_axis: str | None = None
        self._placed: set[str] = set()
        #: Options by name or glob. They are kept, as the core forgets them with the process.
        self._rules: dict[str, dict[str, Any]] = run.state.get("chart_rules", {})
        for name, options in self._rules.items():
            self._define(name, options)

    def add(self, rule: ChartRule) -> None:
        known = inspect.signature(self._wandb_run.define_metric).parameters
        given = {key: value for key, value in rule.options.items() if value is not None}
        earlier = {} if given.pop("overwrite", False) else self._rules.get(rule.name, {})
        if unknown := sorted(given.keys() - known):
            self._run.warn(f"this wandb's define_metric takes no {' or '.join(unknown)}")
        options = earlier | {key: value for key, value in given.items() if key in known}
        if self._define(rule.name, options):
            self._run.state["chart_rules"] = self._rules = self._rules | {rule.name: options}
            self._placed.clear()

    def place(self, keys: Iterable[str], axis: str, *, is_system: bool) -> None:
        """Define the axis of each new key. Call it before the row is logged."""
        if self._default_axis is None and not is_system:
            self._default_axis = axis
            self._define("*", _on_axis(axis, self._rules.get("*", {})))
        if axis == self._default_axis and not self._rules:
            return
        for key in keys:
            if key in self._placed or "*" in key:
                continue
            self._placed.add(key)
            options = self._options_for(key, is_system)
            if options or (axis not in (self._default_axis, key)):
                self._define(key, options if key == axis else _on_axis(axis, options))

    def _options_for(self, key: str, is_system: bool) -> dict[str, Any]:
        """Merge the rules that match `key`; the most specific wins. `*` skips system metrics."""
        globs = [n for n in self._rules if n.endswith("*") and key.startswith(n[:-1])]
        names = [name for name in sorted(globs, key=len) if not (is_system and name == "*")]
        rules = (self._rules.get(name, {}) for name in [*names, key])
        options = {option: value for rule in rules for option, value in rule.items()}
        if options.get("step_metric") == key:
            del options["step_metric"]
        return options

    def _define(self, name: str, options: dict[str, Any]) -> bool:
        try:
            self._wandb_run.define_metric(name, **options, overwrite=True)
        except (wandb.Error, TypeError) as error:
            self._run.drop(f"define_metric({name!r}): {explain(error)}")
            return False
        return True


def _on_axis(axis: str, options: dict[str, Any]) -> dict[str, Any]:
    is_chosen = "step_metric" in options
    return options if is_chosen else options | {"step_metric": axis, "step_sync": False}
