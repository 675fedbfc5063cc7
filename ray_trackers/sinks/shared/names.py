"""Renaming the keys that a destination refuses."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable

#: What file systems allow for one name.
FILE_NAME_BYTES = 255

_DIGEST_LENGTH = 8
_LOOKS_RENAMED = re.compile(rf"--[0-9a-f]{{{_DIGEST_LENGTH}}}\Z")


def rename(
    name: str, repair: Callable[[str], str], max_length: int, max_part_bytes: int | None = None
) -> str:
    """Return `name` if it is allowed, else its repaired form followed by a digest of it.

    The digest depends on the name alone. So every run renames it the same way, and no
    other name ends up there: one that merely looks renamed gets a digest of its own.
    `max_part_bytes` limits each part between slashes, for a name that becomes a path.
    """
    renamed, ending = repair(name), f"--{digest(name)}"
    if not name or renamed != name or len(name) > max_length or _LOOKS_RENAMED.search(name):
        renamed = renamed[: max_length - len(ending)] + ending
    parts = [part.encode(errors="replace") for part in renamed.split("/")]
    if max_part_bytes is None or max(map(len, parts)) <= max_part_bytes:
        return renamed
    cut = (part[: max_part_bytes - len(ending)].decode(errors="ignore") for part in parts)
    return "/".join(cut)[: max_length - len(ending)] + ending


def within(max_length: int, label: str, role: str, warn: Callable[[str], None]) -> str:
    """Return a label that may hold any character, renamed if it is blank or too long."""
    if label.strip() and len(label) <= max_length:
        return label
    renamed = rename(label, str.strip, max_length)
    warn(f"{role} must have 1 to {max_length} characters, so {label!r} is logged as {renamed!r}")
    return renamed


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
        max_part_bytes: int | None = None,
    ) -> None:
        self._tracker, self._repair, self._max_length = tracker, repair, max_length
        self._warn, self._max_part_bytes = warn, max_part_bytes
        self._known: dict[str, str] = {}

    def __call__(self, name: str) -> str:
        known = self._known.get(name)
        if known is None:
            known = rename(name, self._repair, self._max_length, self._max_part_bytes)
            self._known[name] = known
            if known != name:
                self._warn(f"{self._tracker} refuses the name {name!r}; it is logged as {known!r}")
        return known


@functools.lru_cache(maxsize=1024)  # The runs of a sweep have the same keys.
def repair_path(name: str, forbidden: str = r"[^\w\-. ]") -> str:
    """Make `name` a relative path that stays inside its directory."""
    parts = (re.sub(forbidden, "_", part) for part in name.split("/"))
    return "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts)


def safe_path(name: str, warn: Callable[[str], None] | None = None) -> str:
    """Return a relative path for a key, keeping its slashes."""
    return _on_disk(name, repair_path, 200, FILE_NAME_BYTES, warn)


def safe_file_name(name: str, warn: Callable[[str], None] | None = None, *, spare: int = 0) -> str:
    """Return one name for a file system, to which `spare` more bytes can be added."""

    def repair(text: str) -> str:
        return repair_path(text.replace("/", "_"))

    return _on_disk(name, repair, 120, FILE_NAME_BYTES - spare, warn)


def _on_disk(
    name: str,
    repair: Callable[[str], str],
    max_length: int,
    max_bytes: int,
    warn: Callable[[str], None] | None,
) -> str:
    renamed = rename(name, repair, max_length, max_bytes)
    if warn and renamed != rename(name, repair, max_length):
        warn(f"{name!r} has too many bytes for a file's name; on disk it is {renamed!r}")
    return renamed
