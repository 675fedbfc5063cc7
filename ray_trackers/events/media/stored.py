"""Read captured values back. A journal may be someone else's, so nothing in it is trusted."""

from __future__ import annotations

import base64
import io
import json
import re
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ray_trackers.events.media import histograms
from ray_trackers.events.media.bundles import INDEX
from ray_trackers.events.media.inputs import Array, encodable, real_array
from ray_trackers.events.media.record import Media


@dataclass
class StoredMedia:
    """One value in memory. Its methods raise if it is not what its `kind` says."""

    kind: str
    format: str
    content: bytes = field(repr=False)
    meta: dict[str, Any]
    #: The members, if this is a list.
    items: list[StoredMedia] = field(default_factory=list)
    #: An image's segmentation masks, by name.
    masks: dict[str, StoredMedia] = field(default_factory=dict)

    @property
    def caption(self) -> str | None:
        caption = self.meta.get("caption")
        return None if caption is None else encodable(str(caption))

    def array(self) -> Array:
        """Return the numbers, with any channels last."""
        array = real_array(np.lib.format.read_array(io.BytesIO(self.content), allow_pickle=False))
        return np.moveaxis(array, -3, -1) if self.meta.get("channel_first") else array

    def text(self) -> str:
        if self.format:
            return self.content.decode(errors="replace")
        return encodable(self.meta["text"])

    def bins(self) -> histograms.Bins:
        if self.format:
            return histograms.count(self.array())
        if "values" in self.meta:
            return histograms.count(real_array(np.array(self.meta["values"], dtype=np.float64)))
        return replace(
            histograms.from_counts(self.meta["counts"], self.meta["edges"]),
            sum=float(self.meta["sum"]),
            sum_squares=float(self.meta["sum_squares"]),
            non_finite=int(self.meta["non_finite"]),
        )

    def table(self) -> tuple[list[str], list[list[Any]]]:
        """Return column names and rows. A cell is a JSON scalar or list, or a `StoredMedia`."""
        table = json.loads(self.content)
        columns = [str(name) for name in table["columns"]]
        if any(len(row) != len(columns) for row in table["rows"]):
            raise ValueError("its rows do not match its columns")
        return columns, [[_cell(cell) for cell in row] for row in table["rows"]]


def load(media: Media) -> StoredMedia:
    content = b"" if media.path is None else Path(media.path).read_bytes()
    return _stored(media.kind, media.format, content, media.meta)


def _cell(cell: Any) -> Any:
    if not isinstance(cell, dict):
        return cell
    value = _stored(cell["kind"], cell["format"], base64.b64decode(cell["base64"]), cell["meta"])
    return value.text() if value.kind == "text" and not value.items else value


def _stored(kind: str, format: str, content: bytes, meta: dict[str, Any]) -> StoredMedia:
    # Sinks put the format into file names.
    if not re.fullmatch(r"[a-z0-9]{0,16}", format):
        raise ValueError("its format is not a file extension")
    if format != "zip":
        return StoredMedia(kind, format, content, meta)
    parts = _unzip(content)
    if "masks" in meta:
        return replace(parts[0], masks=dict(zip(meta["masks"], parts[1:], strict=True)))
    # A batch inside a list joins that list.
    items = [item for part in parts for item in part.items or [part]]
    return StoredMedia(kind, format, b"", meta, items=items)


def _unzip(content: bytes) -> list[StoredMedia]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > len(content):
            raise ValueError("its archive unpacks to more than its own size")
        parts = []
        for number, part in enumerate(json.loads(archive.read(INDEX))):
            payload = archive.read(f"{number}.{part['format']}") if part["format"] else b""
            parts.append(_stored(part["kind"], part["format"], payload, part["meta"]))
    if not parts:
        raise ValueError("its archive is empty")
    return parts
