"""Reads a journal in batches that are ready for a sink."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from ray_trackers.common import limits
from ray_trackers.events import records
from ray_trackers.events.records import Record, RunInfo
from ray_trackers.journal import attachments
from ray_trackers.journal.cursor import Cursor
from ray_trackers.journal.lines import Damage, Journal
from ray_trackers.journal.ownership import has_writer

#: Encoding and uploading media is slow, and progress shows only between batches.
_MEDIA_PER_BATCH = 20


@dataclass
class RecordBatch:
    records: list[Record] = field(default_factory=list)
    upload_bytes: int = 0
    #: The journal held nothing after it.
    is_last: bool = False


def next_batch(
    journal: Journal,
    info: RunInfo,
    cursor: Cursor,
    drop: Callable[[str], None],
    until: int | None = None,
) -> RecordBatch:
    """Return the records after `cursor` and up to the offset `until`, and move it past them."""
    batch, start, media, values = RecordBatch(), cursor.offset, 0, 0
    for entry, position in journal.read(cursor.position):
        if until is not None and position.offset > until:
            batch.is_last = True
            break
        if isinstance(entry, records.Result) and entry.media:
            if _is_rendering(journal, info, entry):
                break
            media += len(entry.media)
            _locate_media(journal, entry, drop)
        values += len(entry.values) if isinstance(entry, records.Result) else 0
        is_artifact = type(entry) is records.Artifact
        if is_artifact and batch.records:
            break  # It travels alone, as a sink may upload it within `write`.
        cursor.offset, cursor.line = position.offset, position.line
        if isinstance(entry, Damage):
            drop(str(entry))
        elif _account(journal, entry, cursor, drop):
            entry.line = position.line
            batch.records.append(entry)
            cursor.closed = False
            if isinstance(entry, records.Artifact):
                batch.upload_bytes = entry.size_bytes
                break
        if (
            len(batch.records) >= limits.BATCH_RECORDS
            or position.offset - start >= limits.BATCH_BYTES
            or values >= limits.BATCH_VALUES
            or media >= _MEDIA_PER_BATCH
        ):
            break
    else:
        batch.is_last = True
    return batch


def _account(journal: Journal, record: Record, cursor: Cursor, drop: Callable[[str], None]) -> bool:
    """Note `record` in the cursor, and tell whether sinks get it."""
    match record:
        case records.Result():
            cursor.results += not record.is_system
            cursor.last_result = record.number
        case records.Loss():
            cursor.dropped[record.reason] = cursor.dropped.get(record.reason, 0) + record.count
            return False
        case records.Candidate() | records.BestCheckpoint():
            return False
        case records.Artifact():
            cursor.last_artifact = record.number
            try:
                if record.path is not None:
                    record.path = str(attachments.locate(journal, record.path))
            except attachments.AttachmentError as error:
                drop(f"an artifact of type {record.type!r}: {error}")
                return False
            cursor.artifacts += 1
        case records.Open():
            cursor.status = None
        case records.End():
            cursor.status = record.status
    return True


def _is_rendering(journal: Journal, info: RunInfo, result: records.Result) -> bool:
    markers = (f"{m.path}{attachments.PENDING}" for m in result.media.values() if m.path)
    with contextlib.suppress(OSError, ValueError):
        if any((journal.directory / marker).exists() for marker in markers):
            return has_writer(journal, info)
    return False


def _locate_media(journal: Journal, result: records.Result, drop: Callable[[str], None]) -> None:
    for key, media in list(result.media.items()):
        try:
            if media.path is not None:
                media.path = str(attachments.locate(journal, media.path))
        except ValueError as error:
            drop(f"{key!r}: {error}")
            del result.media[key]
