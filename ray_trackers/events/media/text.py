"""Capture text."""

from __future__ import annotations

from ray_trackers.events.media.capture import Captured
from ray_trackers.events.media.inputs import check_size, encodable

#: Longer text gets a file, to keep the journal's lines quick to read.
_MAX_INLINE_CHARACTERS = 4096


def capture_text(text: object) -> Captured:
    if not isinstance(text, str):
        raise ValueError(f"expected a string, not {type(text).__name__}")
    check_size(len(text))
    text = encodable(text)
    if len(text) <= _MAX_INLINE_CHARACTERS:
        return Captured("text", meta={"text": text})
    return Captured("text", "txt", text.encode())
