"""Rewrite prefixed metric names so that dashboards group them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

Value = TypeVar("Value")


def scope_keys(
    values: Mapping[str, Value], scopes: Iterable[str] = ("train", "eval")
) -> dict[str, Value]:
    """Return `values` with each key `<scope>_x` as `<scope>/x`, and the other keys as they are.

    Only the start of a key counts, and the longest scope that fits wins. Two keys that would
    become one raise `ValueError`.
    """
    longest_first = sorted([scopes] if isinstance(scopes, str) else scopes, key=len, reverse=True)
    originals: dict[str, str] = {}
    for key in values:
        scoped = _scoped(key, longest_first)
        if originals.setdefault(scoped, key) != key:
            raise ValueError(f"{originals[scoped]!r} and {key!r} would both become {scoped!r}")
    return {scoped: values[key] for scoped, key in originals.items()}


def _scoped(key: str, scopes: list[str]) -> str:
    for scope in scopes:
        if isinstance(key, str) and key.startswith(f"{scope}_") and key != f"{scope}_":
            return f"{scope}/{key[len(scope) + 1 :]}"
    return key
