"""Renaming the keys that a destination refuses."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable

_DIGEST_LENGTH = 8
_LOOKS_RENAMED = re.compile(rf"--[0-9a-f]{{{_DIGEST_LENGTH}}}\Z")


def rename(name: str, repair: Callable[[str], str], max_length: int) -> str:
    """Return `name` if it is allowed, else its repaired form followed by a digest of it.

    The digest depends on the name alone. So every run renames it the same way, and no
    other name ends up there: one that merely looks renamed gets a digest of its own.
    """
    repaired = repair(name)
    if name and repaired == name and len(name) <= max_length and not _LOOKS_RENAMED.search(name):
        return name
    return f"{repaired[: max_length - _DIGEST_LENGTH - 2]}--{digest(name)}"


def digest(name: str) -> str:
    """Return a few characters that keep names apart once they are repaired or cut."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_LENGTH]


class Renamer:
    """`rename` with a memory, and a warning for each name that changes."""

    def __init__(
        self,
        tracker: str,
        repair: Callable[[str], str],
        max_length: int,
        warn: Callable[[str], None],
    ) -> None:
        self._tracker, self._repair, self._max_length = tracker, repair, max_length
        self._warn = warn
        self._known: dict[str, str] = {}

    def __call__(self, name: str) -> str:
        known = self._known.get(name)
        if known is None:
            known = self._known[name] = rename(name, self._repair, self._max_length)
            if known != name:
                self._warn(f"{self._tracker} refuses the name {name!r}; it is logged as {known!r}")
        return known


def repair_path(name: str, forbidden: str = r"[^\w\-. ]") -> str:
    """Make `name` a relative path that stays inside its directory."""
    parts = (re.sub(forbidden, "_", part) for part in name.split("/"))
    return "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts)


def safe_path(name: str) -> str:
    """Return a relative path for a key, keeping its slashes."""
    return rename(name, repair_path, 200)


def safe_file_name(name: str) -> str:
    return rename(name, lambda text: repair_path(text.replace("/", "_")), 120)
