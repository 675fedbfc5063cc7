"""Text for values that JSON has no form for."""

from __future__ import annotations

import array
import contextlib
import datetime
import enum
import functools
import inspect
import os
import re
from collections import UserList, UserString, deque
from collections.abc import Iterable, Mapping, MappingView
from typing import Any, TypeGuard

from ray_trackers.common import limits
from ray_trackers.common.secrets import redact_value
from ray_trackers.events.selection import Selection

MAX_INT_BITS = 1023  # Anything longer overflows the floats that trackers store.

_ADDRESS = re.compile(r" (?:object )?at 0x[0-9a-fA-F]+")
#: These print at least one character for each of their items.
_PRINTED_IN_FULL = (str, bytes, bytearray, array.array, deque, MappingView, UserList, UserString)
#: An object with more parts than this is not searched for excluded ones, and so not printed.
_MAX_PARTS = 2_000


class TooLongError(Exception):
    def __str__(self) -> str:
        return f"it is longer than {limits.MAX_TEXT_CHARACTERS:,} characters"


def is_plain_text(value: object) -> TypeGuard[str]:
    """Tell whether `value` is a string that needs no escaping and holds no URI."""
    return type(value) is str and value.isascii() and "://" not in value


def as_text(value: object) -> str:
    """Return a readable string that is the same in every process, and valid UTF-8."""
    return value if is_plain_text(value) else _storable(_describe(value))


def printed(value: object, selection: Selection) -> str:
    """Like `as_text`, but an object that may show something excluded gives its type's name.

    Raise `TooLongError` before any work is spent on a text that cannot be kept.
    """
    if issubclass(type(value), _PRINTED_IN_FULL):
        _check_length(value)
    text = _describe(value)
    _check_length(text)
    if selection.excludes and _may_show_excluded(value, text, selection):
        return type_name(value)
    return _storable(text)


def _check_length(value: Any) -> None:
    if len(value) > limits.MAX_TEXT_CHARACTERS:
        raise TooLongError


def _storable(text: str) -> str:
    if not text.isascii():
        text = text.encode("utf-8", "backslashreplace").decode()
    return redact_value(text)


def type_name(value: object) -> str:
    return f"<{type(value).__name__}>"


def _describe(value: object) -> str:
    try:
        if (name := _name_of(value)) is not None:
            return str.__str__(name)
        has_own_str = type(value).__str__ is not object.__str__
        text = str.__str__((str(value) if has_own_str else "") or repr(value))
    except Exception:
        return type_name(value)
    return _ADDRESS.sub("", text) if " at 0x" in text else text


def _name_of(value: object) -> str | None:
    """Return the text of a value that is known to show no fields."""
    if isinstance(value, str):
        return value
    if isinstance(value, int) and value.bit_length() > MAX_INT_BITS:
        return f"<integer of {value.bit_length()} bits>"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, functools.partial):
        return f"partial({_name_of(value.func) or type_name(value.func)})"
    if inspect.isroutine(value) or inspect.isclass(value):
        return f"{value.__module__}.{value.__qualname__}"
    if type(value).__module__ == "_thread":  # A lock's repr tells who holds it just now.
        return type_name(value)
    return None


def _may_show_excluded(value: object, text: str, selection: Selection) -> bool:
    """Look for an excluded name in the text, and behind it: a repr need not label its values."""
    try:
        if _name_of(value) is not None:
            return False
        if selection.mentioned_in(text):
            return True
        pending, seen = [value], {}
        while pending:
            part = pending.pop()
            if id(part) in seen or _name_of(part) is not None or inspect.ismodule(part):
                continue
            seen[id(part)] = part  # Kept alive, so that no other part gets its id.
            names, parts = _inside(part)
            if selection.mentioned_in(" ".join(names)):
                return True
            pending.extend(parts)
            if len(seen) + len(pending) > _MAX_PARTS:
                return True
    except Exception:
        return True
    return False


def _inside(value: Any) -> tuple[list[str], Iterable[Any]]:
    """Return the names that an object has for its parts, and the parts."""
    cls, parts = type(value), dict(getattr(value, "__dict__", {}))
    for name in _slots(cls):
        with contextlib.suppress(AttributeError):
            parts[name] = getattr(value, name)
    names = [*parts, *getattr(cls, "_fields", ())]
    if inspect.isfunction(cls.__init__):
        names += inspect.signature(cls.__init__).parameters
    if isinstance(value, Mapping):
        return [*names, *map(str, value)], [*parts.values(), *value.values()]
    is_collection = isinstance(value, list | tuple | set | frozenset | deque | MappingView)
    return names, [*parts.values(), *(value if is_collection else ())]


def _slots(cls: type) -> list[str]:
    members = (member for base in cls.__mro__ for member in vars(base).items())
    return [name for name, member in members if inspect.ismemberdescriptor(member)]
