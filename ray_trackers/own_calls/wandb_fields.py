"""`run.config` and `run.summary`: dicts that send their changes. Keys are attributes too."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from ray_trackers.channel.handle import Handle
from ray_trackers.common.imports import is_a
from ray_trackers.events.options import clean_config
from ray_trackers.events.selection import Selection
from ray_trackers.events.structures import fields_of
from ray_trackers.own_calls.current import Bound, Current, unserved, warn
from ray_trackers.tracker import tracker_on


class Fields(MutableMapping[str, Any]):
    _name: str
    _bound: Bound
    _items: dict[str, Any]

    def __init__(self, bound: Bound) -> None:
        vars(self).update(_items={}, _bound=bound)

    def _send(self, values: dict[str, Any]) -> None:
        raise NotImplementedError

    def update(self, values: object = None, allow_val_change: object = None, **more: Any) -> None:  # type: ignore[override]
        changes = _as_dict(values, self._bound()) | more
        self._items.update(changes)
        self._send(changes)

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    _as_dict = as_dict  # It is private in name only: W&B's own guides call it.

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, value: object) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        del self._items[key]
        warn(unserved(f"Deleting from wandb's {self._name}"))

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"wandb's {self._name} has no {key!r}") from None

    __setattr__ = __setitem__
    __delattr__ = __delitem__

    def __reduce__(self) -> tuple[Any, ...]:
        return _detached, (type(self), dict(self._items))

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(dict(self))


class WandbConfig(Fields):
    _name = "config"

    def begin(self, config: object, is_kept: Callable[[str], bool]) -> None:
        """Take the config of `setup_wandb` or `wandb.init`."""
        given = _as_dict(config, self._bound())
        kept = {key: value for key, value in given.items() if is_kept(key)}
        self._items.update(kept)
        _say_if_artifact(kept)
        self._bound().log_config(kept)

    def update_locked(self, values: object, user: object = None) -> None:
        self.update(values)

    def persist(self) -> None:
        """Send what was changed in place, inside a value."""
        self._send(dict(self._items))

    def setdefaults(self, values: object) -> None:
        given = _as_dict(values, self._bound())
        self.update({key: value for key, value in given.items() if key not in self})

    def _send(self, values: dict[str, Any]) -> None:
        _say_if_artifact(values)
        current = self._bound()
        current.tracker.update_config(current.own_config(values))


def _say_if_artifact(config: Mapping[str, Any]) -> None:
    if any(is_a(value, "wandb", "Artifact") for value in config.values()):
        warn(unserved("A wandb.Artifact in the config", "Its name is logged as text."))


def _detached(kind: type[Fields], items: dict[str, Any]) -> Fields:
    """A copy has the values, and belongs to no run."""
    fields = kind(Current(tracker_on(Handle())).now)
    fields._items.update(items)
    return fields


def say_if_text(values: Mapping[Any, Any], kept: Mapping[str, object], prefix: str = "") -> None:
    """Warn of each value that is no text, and that a row or the summary keeps as text."""
    for name, value in values.items():
        if type(value) is dict:
            if any(key.startswith(f"{prefix}{name}/") for key in kept):
                say_if_text(value, kept, f"{prefix}{name}/")
        elif not isinstance(value, str) and isinstance(kept.get(f"{prefix}{name}"), str):
            kind = type(value).__name__
            warn(f"'{prefix}{name}' is a {kind}, which is logged as text. Try a wandb.Table.")


def _as_dict(values: object, current: Current) -> dict[str, Any]:
    if values is None or isinstance(values, Mapping):
        return dict(values or {})
    fields = fields_of(values, current.handle.selection.mentioned_in)
    return dict(fields or clean_config(values, Selection(), current.drop))
