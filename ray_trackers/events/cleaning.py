"""Turning any value into plain JSON, without raising and without changing the value."""

from __future__ import annotations

import argparse
import dataclasses
import datetime
import enum
import functools
import inspect
import math
import os
import re
import types
from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

from ray_trackers.common import limits
from ray_trackers.common.secrets import redact_value
from ray_trackers.events.records import Scalar
from ray_trackers.events.selection import Selection

_ADDRESS = re.compile(r"(?: object)? at 0x[0-9a-fA-F]+")
_MAX_INT_BITS = 1023  # Anything longer overflows the floats that trackers store.

#: Told the key of a value that was left out, and why.
Drop = Callable[[str, str], None]


class TooManyValuesError(Exception):
    """Unwinds to the top-level key, so that one huge value loses only itself."""

    def __str__(self) -> str:
        return f"it goes past the limit of {limits.MAX_VALUES:,} values"


def as_number(value: object) -> bool | int | float | None:
    """Return the number that `value` reads as, such as a numpy or torch scalar, or None."""
    try:
        if isinstance(value, str | bytes | type):
            return None
        if not isinstance(value, int | float) and hasattr(value, "shape"):
            array: Any = value
            if math.prod(array.shape) != 1 or getattr(array.dtype, "kind", "") in ("M", "m"):
                return None
            value = array.item() if hasattr(array, "item") else float(array)
        if isinstance(value, bool):
            return value
        if hasattr(value, "__index__"):
            whole = int(value.__index__())
            return whole if whole.bit_length() <= _MAX_INT_BITS else None
        return float(value) if hasattr(value, "__float__") else None
    except Exception:
        return None


def is_plain_text(value: object) -> TypeGuard[str]:
    """Tell whether `value` is a string that needs neither escaping nor redacting."""
    return type(value) is str and value.isascii() and "://" not in value


def as_text(value: object) -> str:
    """Return a readable string that is the same in every process, and valid UTF-8."""
    if is_plain_text(value):  # Nearly every key.
        return value
    try:
        text = str.__str__(_describe(value))
    except Exception:
        text = f"<{type(value).__name__}>"
    if not text.isascii():
        text = text.encode("utf-8", "backslashreplace").decode()
    return redact_value(text)


def as_mapping(value: object) -> Mapping[Any, Any] | None:
    """Return the fields of a mapping, a dataclass or a namespace, or None."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
    return None


def free_key(key: str, taken: Mapping[str, object]) -> str:
    """Return `key`, numbered if two different keys have come to read the same."""
    candidate, number = key, 1
    while candidate in taken:
        number += 1
        candidate = f"{key}_{number}"
    return candidate


class Cleaner:
    """Cleans one result or config, leaving out what is excluded or past a limit."""

    def __init__(self, selection: Selection, drop: Drop) -> None:
        self._excluded = selection.excluded
        self._drop = drop
        self._parents: set[int] = set()
        self.remaining = limits.MAX_VALUES

    def tree(self, mapping: Mapping[Any, Any]) -> dict[str, Any]:
        """Return `mapping` as nested JSON."""
        self._parents.add(id(mapping))
        return self._mapping(mapping, "", 0)

    def value(self, value: object, key: str, depth: int) -> Any:
        """Return `value` as JSON, or `...` if it was dropped."""
        if value is None or type(value) in (float, bool):
            return value
        try:
            cleaned = self._clean(value, key, depth)
        except TooManyValuesError:
            raise
        except Exception:
            cleaned = as_text(value)
        if isinstance(cleaned, str) and len(cleaned) > limits.MAX_TEXT_CHARACTERS:
            self._drop(key, f"it is longer than {limits.MAX_TEXT_CHARACTERS:,} characters")
            return ...
        return cleaned

    def spend(self, count: int) -> None:
        self.remaining -= count
        if self.remaining < 0:
            raise TooManyValuesError

    def admits(self, key: str, depth: int) -> bool:
        if self._excluded(key):
            return False
        if len(key) > limits.MAX_KEY_CHARACTERS:
            self._drop(
                f"{key[:60]}...", f"its key is over {limits.MAX_KEY_CHARACTERS:,} characters"
            )
        elif depth > limits.MAX_DEPTH:
            self._drop(key, f"it is nested more than {limits.MAX_DEPTH} levels deep")
        else:
            return True
        return False

    def _clean(self, value: object, key: str, depth: int) -> Any:
        if isinstance(value, str):
            return value if len(value) > limits.MAX_TEXT_CHARACTERS else as_text(value)
        if not isinstance(value, list | tuple) and (number := as_number(value)) is not None:
            return number
        if id(value) in self._parents:
            return "<cycle>"
        self._parents.add(id(value))
        try:
            return self._container(value, key, depth)
        finally:
            self._parents.discard(id(value))

    def _container(self, value: Any, key: str, depth: int) -> Any:
        if (fields := as_mapping(value)) is not None:
            tree = self._mapping(fields, f"{key}/", depth)
            if fields is value:
                return tree
            # Built from cleaned fields, since the object's own repr would show excluded ones.
            return f"{type(value).__name__}({', '.join(f'{k}={v!r}' for k, v in tree.items())})"
        if hasattr(value, "tolist") and getattr(value, "shape", None):
            self.spend(math.prod(value.shape) // 2)  # Fail before `tolist` copies a huge array.
            value = value.tolist()
        if not isinstance(value, list | tuple | set | frozenset):
            return as_text(value)
        if not self.admits(key, depth + 1):
            return ...
        self.spend(len(value))
        items = [self.value(item, key, depth + 1) for item in value]
        items = [item for item in items if item is not ...]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items

    def _mapping(self, mapping: Mapping[Any, Any], prefix: str, depth: int) -> dict[str, Any]:
        if depth:
            self.spend(len(mapping))
        tree: dict[str, Any] = {}
        for raw_name, value in list(mapping.items()):
            name = as_text(raw_name)
            if not self.admits(prefix + name, depth + 1):
                continue
            before = self.remaining
            try:
                self.spend(0 if depth else 1)
                cleaned = self.value(value, prefix + name, depth + 1)
            except TooManyValuesError as error:
                if depth:
                    raise
                self.remaining = before
                self._drop(name, str(error))
                continue
            if cleaned is not ...:
                tree[free_key(name, tree)] = cleaned
        return tree


def as_scalar(value: Any) -> Scalar:
    """Return cleaned JSON as one scalar: lists and mappings as Python prints them."""
    return str(value) if isinstance(value, list | dict) else value


def _describe(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int) and value.bit_length() > _MAX_INT_BITS:
        return f"<integer of {value.bit_length()} bits>"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, functools.partial):
        return f"partial({_describe(value.func)})"
    if inspect.isroutine(value) or inspect.isclass(value):
        return f"{value.__module__}.{value.__qualname__}"
    if type(value).__module__ == "_thread":  # A lock's repr tells who holds it just now.
        return f"<{type(value).__name__}>"
    has_own_str = type(value).__str__ is not object.__str__
    return _ADDRESS.sub("", (str(value) if has_own_str else "") or repr(value))
