"""Putting a captured value's bytes beside the journal."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ray_trackers.common import limits
from ray_trackers.common.errors import log_traceback
from ray_trackers.common.files import write_atomically
from ray_trackers.common.secrets import explain
from ray_trackers.events.media.capture import Captured
from ray_trackers.events.records import Media
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import Journal

#: Runs a function later, in another thread.
Defer = Callable[[Callable[[], None]], None]


def store(
    captured: Captured,
    journal: Journal,
    stem: str,
    defer: Defer | None,
    warn: Callable[[str], None],
) -> Media:
    """With `defer`, slow work is done later, and `warn` gets the cause if that fails."""
    media = Media(
        kind=captured.kind, format=captured.format, meta=captured.meta, optional=captured.optional
    )
    if captured.payload is None:
        return media
    media.path = f"{attachments.MEDIA}/{stem}.{captured.format}"
    path = journal.directory / media.path
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (callable(captured.payload) and defer):
        _save(captured, path)
        return media
    marker = path.with_name(path.name + attachments.PENDING)

    def render() -> None:
        try:
            _save(captured, path)
        except Exception as error:  # Delivery counts it, when it finds no file.
            log_traceback(error)
            warn(explain(error))
        finally:
            marker.unlink(missing_ok=True)

    marker.touch()
    defer(render)
    return media


def _save(captured: Captured, path: Path) -> None:
    payload = captured.payload() if callable(captured.payload) else captured.payload
    assert payload is not None
    if len(payload) > limits.MAX_MEDIA_BYTES:
        raise ValueError(f"it is larger than {limits.MAX_MEDIA_BYTES >> 30} GiB")
    write_atomically(path, payload)
