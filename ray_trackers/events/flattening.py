"""Nested results become flat `a/b/c` keys, with scalars on one side and media on the other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from ray_trackers.common import limits
from ray_trackers.common.secrets import explain, redact_value
from ray_trackers.events.cleaning import (
    Cleaner,
    Drop,
    TooManyValuesError,
    as_number,
    as_scalar,
    free_key,
)
from ray_trackers.events.media.capture import Captured
from ray_trackers.events.printing import is_plain_text
from ray_trackers.events.records import Scalar
from ray_trackers.events.selection import Selection
from ray_trackers.events.structures import fields_of


@dataclass
class Flat:
    """A result as it will be journalled."""

    values: dict[str, Scalar] = field(default_factory=dict)
    media: dict[str, Captured] = field(default_factory=dict)


def flatten_result(
    result: Mapping[Any, Any], selection: Selection, drop: Drop, prefix: str = ""
) -> Flat:
    """Flatten and clean `result`. What cannot be kept is passed to `drop`; nothing raises."""
    if _is_plain(result, limits.MAX_KEY_CHARACTERS - len(prefix)):
        values = {prefix + key: value for key, value in result.items()} if prefix else dict(result)
        if selection.includes or selection.excludes:
            included, excluded = selection.included, selection.excluded
            values = {key: v for key, v in values.items() if included(key) and not excluded(key)}
        return Flat(values)
    walk = _Walk(selection, drop)
    walk.mapping(result, prefix, (id(result),))
    leaves: dict[str, Any] = {}
    clashes = []
    for key, value in walk.leaves:
        if key in leaves:
            clashes.append((key, value))
        else:
            leaves[key] = value
    for key, value in clashes:  # Such as {"a/b": 1, "a": {"b": 2}}. Last, to displace no other.
        leaves[free_key(key, leaves)] = value
    media = {key: value for key, value in leaves.items() if isinstance(value, Captured)}
    for key in media:
        del leaves[key]
    return Flat(leaves, media)


def render(flat: Flat, drop: Drop) -> None:
    """Do the slow work of a result's media now, so that it can go to another process."""
    for key, media in list(flat.media.items()):
        try:
            flat.media[key] = media.rendered()
        except ValueError as error:
            del flat.media[key]
            drop(key, explain(error))


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten a config that is already clean. Lists stay whole."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict) and value:
            for key, leaf in flatten_config(value, f"{prefix}{name}/").items():
                flat[free_key(key, flat)] = leaf
        else:
            flat[free_key(prefix + name, flat)] = value
    return flat


def _is_plain(result: Mapping[Any, Any], max_key_length: int) -> bool:
    """Tell whether a result is flat and clean as it is. Most are, and the walk costs more."""
    if type(result) is not dict or len(result) > limits.MAX_VALUES:
        return False
    for key, value in result.items():
        if not (_is_plain_number(value) or value is None or _is_clean_text(value)):
            return False
        if not is_plain_text(key) or len(key) > max_key_length:
            return False
    return True


def _is_clean_text(value: object) -> bool:
    if not is_plain_text(value) or len(value) > limits.MAX_TEXT_CHARACTERS:
        return False
    return redact_value(value) == value


def _is_plain_number(value: object) -> TypeGuard[float]:
    return type(value) is float or (type(value) is int and value.bit_length() < 64)


class _Walk:
    def __init__(self, selection: Selection, drop: Drop) -> None:
        self.leaves: list[tuple[str, Scalar | Captured]] = []
        self._cleaner = Cleaner(selection, drop)
        self._included = selection.included
        self._selection = selection
        self._drop = drop

    def mapping(self, mapping: Mapping[Any, Any], prefix: str, parents: tuple[int, ...]) -> None:
        cleaner, depth = self._cleaner, len(parents)
        fields = fields_of(mapping, self._selection.mentioned_in) or {}
        for name, value in cleaner.entries(fields, prefix, depth):
            key = prefix + name
            if depth > 1:
                self._value(value, key, parents)
                continue
            kept, before = len(self.leaves), cleaner.remaining
            try:
                cleaner.spend(1)
                self._value(value, key, parents)
            except TooManyValuesError as error:
                del self.leaves[kept:]
                cleaner.remaining = before
                self._drop(key, str(error))

    def _value(self, value: object, key: str, parents: tuple[int, ...]) -> None:
        if _is_plain_number(value):
            if self._included(key):
                self.leaves.append((key, value))
            return
        try:
            if not isinstance(value, Mapping):
                if (
                    self._included(key)
                    and (leaf := self._leaf(value, key, len(parents))) is not ...
                ):
                    self.leaves.append((key, leaf))
            elif id(value) in parents:
                self._value("<cycle>", key, parents)
            else:
                self.mapping(value, f"{key}/", (*parents, id(value)))
        except TooManyValuesError:
            raise
        except Exception:
            if self._included(key) and (text := self._cleaner.text(value, key)) is not ...:
                self.leaves.append((key, text))

    def _leaf(self, value: object, key: str, depth: int) -> Any:
        if value is not None and not isinstance(value, str):
            if (number := as_number(value)) is not None:
                return number
            if isinstance(value, Captured):  # Passed on from another run.
                return value
            # Imported here, so that a run of scalars never loads numpy.
            from ray_trackers.events.media.recognition import capture

            try:
                if (media := capture(value)) is not None:
                    return media
            except ValueError as error:
                self._drop(key, explain(error))
                return ...
        return as_scalar(self._cleaner.value(value, key, depth))
