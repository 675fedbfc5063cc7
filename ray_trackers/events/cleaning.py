"""Turning any value into plain JSON, without raising and without changing the value."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ray_trackers.common import limits
from ray_trackers.events.printing import (
    MAX_INT_BITS,
    TooLongError,
    is_plain_text,
    printed,
    type_name,
)
from ray_trackers.events.printing import as_text as as_text
from ray_trackers.events.records import Scalar
from ray_trackers.events.selection import Selection
from ray_trackers.events.structures import fields_of, is_named_tuple, items_of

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
            return whole if whole.bit_length() <= MAX_INT_BITS else None
        return float(value) if hasattr(value, "__float__") else None
    except Exception:
        return None


def free_key(key: str, taken: Mapping[str, object]) -> str:
    """Return `key`, numbered if two different keys have come to read the same."""
    candidate, number = key, 1
    while candidate in taken:
        number += 1
        candidate = f"{key}_{number}"
    return candidate


class Cleaner:
    """Cleans one result or config, leaving out what is excluded or past a limit.

    With `open_objects`, a dataclass or its like becomes a mapping. Without, it becomes text.
    """

    def __init__(self, selection: Selection, drop: Drop, *, open_objects: bool = False) -> None:
        self._selection, self._drop, self._open_objects = selection, drop, open_objects
        self._parents: set[int] = set()
        self.remaining = limits.MAX_VALUES

    def tree(self, root: object, fields: Mapping[Any, Any]) -> dict[str, Any]:
        """Return the `fields` of `root` as nested JSON."""
        self._parents.add(id(root))
        tree: dict[str, Any] = {}
        for name, value in self.entries(fields, "", 1):
            before = self.remaining
            try:
                self.spend(1)
                cleaned = self.value(value, name, 1)
            except TooManyValuesError as error:
                self.remaining = before
                self._drop(name, str(error))
                continue
            if cleaned is not ...:
                tree[free_key(name, tree)] = cleaned
        return tree

    def entries(
        self, mapping: Mapping[Any, Any], prefix: str, depth: int
    ) -> Iterator[tuple[str, Any]]:
        """Yield the names and values to keep. Below the top, they are paid for at once."""
        if depth > 1:
            self.spend(len(mapping))
        # A copy, as another thread may change the mapping; but not of more than could be kept.
        items = list(itertools.islice(mapping.items(), 2 * limits.MAX_VALUES))
        for index, (raw_name, value) in enumerate(items):
            name = self._name(raw_name)
            if not self.admits(prefix + name, depth):
                continue
            if depth == 1 and self.remaining <= 0:
                after = len(mapping) - index - 1
                self._drop(prefix + name, f"{TooManyValuesError()}, as do {after:,} after it")
                return
            yield name, value
        if len(items) == 2 * limits.MAX_VALUES < len(mapping):
            self._drop(f"{prefix}...", f"only the first {len(items):,} keys are looked at")

    def value(self, value: object, key: str, depth: int) -> Any:
        """Return `value` as JSON, or `...` if it was dropped."""
        if value is None or type(value) in (float, bool):
            return value
        try:
            return self._clean(value, key, depth)
        except TooManyValuesError:
            raise
        except Exception:
            return self.text(value, key)

    def text(self, value: object, key: str) -> Any:
        """Return `value` as text, or `...` if it was dropped."""
        try:
            return printed(value, self._selection)
        except TooLongError as error:
            self._drop(key, str(error))
            return ...

    def spend(self, count: int) -> None:
        self.remaining -= count
        if self.remaining < 0:
            raise TooManyValuesError

    def admits(self, key: str, depth: int) -> bool:
        if self._selection.excluded(key):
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

    def _name(self, name: object) -> str:
        if is_plain_text(name):  # Nearly every key.
            return name
        try:
            return printed(name, self._selection)
        except TooLongError:
            return type_name(name).ljust(limits.MAX_KEY_CHARACTERS + 1, ".")

    def _clean(self, value: object, key: str, depth: int) -> Any:
        if isinstance(value, str):
            return self.text(value, key)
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
        if (fields := fields_of(value, self._selection.mentioned_in)) is not None:
            tree = self._mapping(fields, f"{key}/", depth + 1)
            if isinstance(value, Mapping) or (self._open_objects and fields):
                return tree
            # Built from cleaned fields, since the object's own repr would show excluded ones.
            shown = ", ".join(f"{name}={part!r}" for name, part in tree.items())
            return self.text(f"{type(value).__name__}({shown})", key)
        if (resolved := items_of(value, self._selection.mentioned_in)) is not None:
            value = resolved
        elif hasattr(value, "tolist") and getattr(value, "shape", None):
            self.spend(math.prod(value.shape) // 2)  # Fail before `tolist` copies a huge array.
            value = value.tolist()
        if not isinstance(value, list | tuple | set | frozenset) or is_named_tuple(value):
            return self.text(value, key)
        if not self.admits(key, depth + 1):
            return ...
        self.spend(len(value))
        items = [self.value(item, key, depth + 1) for item in value]
        items = [item for item in items if item is not ...]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items

    def _mapping(self, mapping: Mapping[Any, Any], prefix: str, depth: int) -> dict[str, Any]:
        tree: dict[str, Any] = {}
        for name, value in self.entries(mapping, prefix, depth):
            if (cleaned := self.value(value, prefix + name, depth)) is not ...:
                tree[free_key(name, tree)] = cleaned
        return tree


def as_scalar(value: Any) -> Scalar:
    """Return cleaned JSON as one scalar: lists and mappings as Python prints them."""
    return str(value) if isinstance(value, list | dict) else value
