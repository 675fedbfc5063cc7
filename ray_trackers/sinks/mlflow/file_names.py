"""File names that survive the way to an artifact server, which MLflow puts in a URL unquoted."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ray_trackers.sinks.shared.names import digest

_SENT_BY_URL = ("mlflow-artifacts:", "http:", "https:")
#: The server would store `shard#1` and `shard#2` both as `shard`, and report no error.
_GARBLED = re.compile(r"[#?\x00-\x1f\ud800-\udfff]|%(?=[0-9A-Fa-f]{2})|;\Z")
_MAX_STEM_BYTES, _MAX_SUFFIX = 200, 10


@contextlib.contextmanager
def fit_for(artifact_uri: str, directory: str, warn: Callable[[str], None]) -> Iterator[str]:
    """Yield `directory`, or links to its files under names that the run's store can take."""
    files = Path(directory).rglob("*") if artifact_uri.startswith(_SENT_BY_URL) else []
    names = {file: file.relative_to(directory).parts for file in files if file.is_file()}
    garbled = sorted({part for parts in names.values() for part in parts if _GARBLED.search(part)})
    if not garbled:
        yield directory
        return
    others = f", and {len(garbled) - 1:,} more likewise" if garbled[1:] else ""
    warn(
        f"MLflow's artifact server cannot take the file name {garbled[0]!r}; "
        f"it is uploaded as {_repaired(garbled[0])!r}{others}"
    )
    with tempfile.TemporaryDirectory() as links:
        for file, parts in names.items():
            link = Path(links, *map(_repaired, parts))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.absolute())
        yield links


def _repaired(name: str) -> str:
    if not _GARBLED.search(name):
        return name
    stem, suffix = os.path.splitext(_GARBLED.sub("_", name))
    stem = stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    return f"{stem}--{digest(name)}{suffix[:_MAX_SUFFIX].rstrip(';')}"
