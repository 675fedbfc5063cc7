"""Making a journal from the log that Lightning or Transformers kept."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

from ray_trackers.events.cleaning import as_text
from ray_trackers.events.flattening import flatten_result
from ray_trackers.events.options import clean_config
from ray_trackers.events.records import Result, RunInfo, Status
from ray_trackers.events.selection import Selection
from ray_trackers.journal.lines import Journal
from ray_trackers.readers.runs import Row, TrainingLog
from ray_trackers.runs.host import RunHost


def import_log(directory: Path, log: TrainingLog, journal: Journal, host: RunHost) -> None:
    # These logs hold no times, so every row gets that of the file.
    saved = log.file.stat().st_mtime
    recorder = host.recorder(journal, _describe(directory, log, saved, host), {}, fresh=False)
    rows = iter(log.rows())
    if recorder.history.results:
        _pass_over_imported(rows, log.file, journal)
    head = list(itertools.islice(rows, 1))
    outcome: Status = "finished" if log.finished else "interrupted"
    if not head and recorder.history.status == outcome:
        host.session.announce(journal, recorder.history.info, live=False, ended=True)
        return
    host.open(recorder, new_attempt=False)
    status: Status = "interrupted"
    try:
        for row in itertools.chain(head, rows):
            flat = flatten_result(dict(row.values), Selection(), recorder.drop)
            recorder.result(flat, row.step, row.axis, at=saved)
        status = outcome
    finally:
        recorder.end(status, at=max(saved, recorder.history.last_time))


def _describe(directory: Path, log: TrainingLog, saved: float, host: RunHost) -> RunInfo:
    # With the time, because `version_0` is used again once its folder has been deleted.
    key = hashlib.sha256(f"{directory}/{saved}".encode(errors="replace")).hexdigest()[:32]
    return RunInfo(
        key=key,
        id=key[:8],
        name=as_text(directory.name),
        started=saved,
        group=as_text(directory.parent.name),
        config=clean_config(log.config, Selection(), lambda *loss: host.warn(": ".join(loss))),
    )


def _pass_over_imported(rows: Iterator[Row], file: Path, journal: Journal) -> None:
    """Advance `rows` past those in the journal. Training anew writes over a log, so check each."""
    for record, _ in journal.read():
        if isinstance(record, Result):
            row = next(rows, None)
            if row is None or _differs(row, record):
                raise ValueError(
                    f"{file}: no longer starts with the results that were synced from it. "
                    f"To send it as a new run, delete {journal.directory}."
                )


def _differs(row: Row, record: Result) -> bool:
    return any(
        isinstance(value, float)
        and math.isfinite(value)
        and record.values.get(name, value) != value
        for name, value in row.values
    )
