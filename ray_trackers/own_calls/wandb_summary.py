"""`run.summary`: what was set or last logged, or what `define_metric(summary=...)` asks for."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from ray_trackers.events.flattening import Flat
from ray_trackers.own_calls.current import Bound
from ray_trackers.own_calls.wandb_fields import Fields, say_if_text


class _Statistics:
    def __init__(self, first: float) -> None:
        self.first = self.last = self.min = self.max = self.total = first
        self.count = 1

    def add(self, value: float) -> None:
        self.last, self.total, self.count = value, self.total + value, self.count + 1
        if value < self.min or math.isnan(self.min):
            self.min = value
        if value > self.max or math.isnan(self.max):
            self.max = value

    def get(self, kind: str, goal: str) -> float:
        if kind == "best":
            return self.max if goal.startswith("max") else self.min
        return self.total / self.count if kind == "mean" else float(getattr(self, kind))


class _Part(dict[str, Any]):
    """A dict in the summary. As in W&B, setting one of its keys changes the run."""

    def __init__(self, items: Mapping[str, Any], changed: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(items)
        self._changed = changed

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        return _Part(value, lambda new: self.update({key: new})) if type(value) is dict else value

    def __setitem__(self, key: str, value: object) -> None:
        self.update({key: value})

    def __getattr__(self, key: str) -> Any:
        if key in self:
            return self[key]
        raise AttributeError(f"wandb's summary has no {key!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def update(self, *values: Any, **more: Any) -> None:
        super().update(*values, **more)
        self._changed(dict(self))


class WandbSummary(Fields):
    _name = "summary"
    _statistics: dict[str, _Statistics]
    #: The options of `define_metric`, by name or glob.
    _rules: dict[str, dict[str, Any]]

    def __init__(self, bound: Bound) -> None:
        super().__init__(bound)
        vars(self).update(_statistics={}, _rules={})

    def __getitem__(self, key: str) -> Any:
        value = self._items[key] if key in self._items else self._under(key)
        if (statistics := self._statistics.get(key)) and (rule := self._rule_for(key)):
            asked = (kind.strip().lower() for kind in rule.get("summary", "").split(","))
            kinds = [k for k in asked if k in ("min", "max", "mean", "first", "last", "best")]
            value = {kind: statistics.get(kind, rule.get("goal", "")) for kind in kinds} or value
        return _Part(value, lambda new: self.update({key: new})) if type(value) is dict else value

    def _define(self, name: str, options: dict[str, Any]) -> None:
        earlier = {} if options.get("overwrite") else self._rules.get(name, {})
        self._rules[name] = earlier | options

    def _note_row(self, flat: Flat, prefix: str) -> None:
        for scoped, value in flat.values.items():
            self._items[key := scoped.removeprefix(prefix)] = value
            if isinstance(value, int | float):
                if statistics := self._statistics.get(key):
                    statistics.add(value)
                else:
                    self._statistics[key] = _Statistics(value)

    def _send(self, values: dict[str, Any]) -> None:
        for key in values:
            self._statistics.pop(key, None)
        current = self._bound()
        flat = current.handle.update_summary({current.scope: values} if current.scope else values)
        say_if_text(values, flat.values, current.scoped(""))

    def _rule_for(self, key: str) -> dict[str, Any] | None:
        globs = [
            name for name in list(self._rules) if name[-1:] == "*" and key.startswith(name[:-1])
        ]
        return self._rules.get(key) or self._rules.get(max(globs, key=len, default=key))

    def _under(self, key: str) -> dict[str, Any]:
        """Put together again a dict that was logged, and so flattened."""
        inside = (name for name in list(self._items) if name.startswith(f"{key}/"))
        names = [name[len(key) + 1 :].partition("/")[0] for name in inside]
        if not names:
            raise KeyError(key)
        return {name: self[f"{key}/{name}"] for name in dict.fromkeys(names)}
