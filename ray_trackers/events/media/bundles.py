"""Keep several captured values in the one file that the journal gives to each key."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ray_trackers.events.media.capture import Captured

INDEX = "parts.json"


def bundle(parts: Sequence[Captured], meta: dict[str, Any], notes: Iterable[str] = ()) -> Captured:
    """Zip values together. The work is put off if any of them has work put off."""

    def pack() -> bytes:
        index, files = [], {}
        for number, part in enumerate(parts):
            index.append({"kind": part.kind, "format": part.format, "meta": part.meta})
            if isinstance(payload := part.rendered().payload, bytes):
                files[f"{number}.{part.format}"] = payload
        return zipped({INDEX: json.dumps(index).encode(), **files})

    if all_notes := {*notes, *(note for part in parts for note in part.meta.get("notes", ()))}:
        meta = {**meta, "notes": sorted(all_notes)}
    return Captured(
        kind=parts[0].kind if len({part.kind for part in parts}) == 1 else "file",
        format="zip",
        payload=pack if any(callable(part.payload) for part in parts) else pack(),
        meta=meta,
        optional=all(part.optional for part in parts),
    )


def capture_list(items: Sequence[Captured], notes: Iterable[str] = ()) -> Captured:
    return bundle(items, {"count": len(items)}, notes)


def capture_batch(items: Sequence[Captured]) -> Captured:
    """Like `capture_list`, but a batch of one is its only item, as in Ray's W&B callback."""
    return items[0] if len(items) == 1 else capture_list(items)


def zipped(files: Mapping[str, bytes]) -> bytes:
    """Archive files uncompressed and undated, so the same files give the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()
