"""The format of the backup that stands beside a file in remote storage while it is replaced.

Many stores empty a file when it is opened for writing, and have no atomic rename. So the new
content is first stored in a backup, after a line that gives its size. A backup of that size is
whole, and counts in place of the file. Any other was cut short before the file was touched.
"""

from __future__ import annotations

import posixpath
import re
from urllib.parse import unquote

HEADER_BYTES = 21
_NAME = re.compile(r"\.(.+)\.rt-backup", re.DOTALL)


def backup_name(name: str) -> str:
    directory, base = posixpath.split(name)
    # TensorBoard would read any file that has "tfevents" in its name.
    quoted = base.replace("%", "%25").replace("tfevents", "tf%65vents")
    return posixpath.join(directory, f".{quoted}.rt-backup")


def original_name(name: str) -> str | None:
    """Return the file that `name` is the backup of, or None if it is no backup."""
    directory, base = posixpath.split(name)
    match = _NAME.fullmatch(base)
    original = posixpath.join(directory, unquote(match[1])) if match else ""
    is_ours = match and match[1] not in (".", "..") and backup_name(original) == name
    return original if is_ours else None


def header(content_bytes: int) -> bytes:
    return b"%020d\n" % content_bytes


def is_whole(start: bytes, backup_bytes: int) -> bool:
    """Tell from a backup's first bytes and its size whether all of it was stored."""
    return start[:HEADER_BYTES] == header(backup_bytes - HEADER_BYTES)
