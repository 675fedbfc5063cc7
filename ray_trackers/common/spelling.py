"""Errors for names that do not exist."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that is most like `name`, if their likeness reaches `cutoff`."""
    return next(iter(difflib.get_close_matches(name, known, n=1, cutoff=cutoff)), None)


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Word the error for an unknown name, with the nearest right one if there is one."""
    choices = sorted(known)
    meant = nearest(str(name).lower(), choices)
    hint = f"Did you mean {meant!r}?" if meant else f"Choose from: {', '.join(choices)}."
    return f"unknown {what} {name!r}. {hint}"


def check_names(names: Iterable[str], known: Collection[str]) -> None:
    """Raise `TypeError` for an option that is not known."""
    for name in names:
        if name not in known:
            raise TypeError(unknown("option", name, known))
