"""Making a journal from TensorBoard's event files."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ray_trackers.events.cleaning import as_text
from ray_trackers.events.options import clean_config
from ray_trackers.events.records import RunInfo, Status
from ray_trackers.events.selection import Selection
from ray_trackers.journal.lines import Journal
from ray_trackers.readers.tensorboard_runs import read_events, saved_hparams
from ray_trackers.recording.followed import flatten_events, record_events
from ray_trackers.runs.host import RunHost

if TYPE_CHECKING:
    from ray_trackers.event_files.reading import Event


def import_events(directory: Path, journal: Journal, host: RunHost) -> None:
    recorder = host.recorder(journal, _describe(directory, host), {}, fresh=False)
    history, takes_hparams = recorder.history, not saved_hparams(directory)

    def noting_hparams(events: Iterator[Event]) -> Iterator[Event]:
        for event in events:
            if event.hparams and takes_hparams:
                recorder.config(clean_config(event.hparams, Selection(), recorder.drop))
            yield event

    # From the start, since only a tag's first summary need say what kind it is.
    events = read_events(directory, host.warn)
    known = dict(history.event_offsets)
    unseen = (event for event in events if event.end > known.get(event.file_id, 0))
    head = []
    for event in unseen:
        head.append(event)
        if event.values:
            break
    else:
        if history.status == "finished":
            host.session.announce(journal, history.info, live=False, ended=True)
            return
    host.open(recorder, new_attempt=False)
    status: Status = "interrupted"
    try:
        new = noting_hparams(itertools.chain(head, unseen))
        record_events(recorder, flatten_events(new, Selection(), recorder.drop), "step", "")
        status = "finished"
    finally:
        recorder.end(status, at=history.last_time or history.info.started)


def _describe(directory: Path, host: RunHost) -> RunInfo:
    if (first := next(read_events(directory, host.warn), None)) is None:
        raise ValueError(f"{directory}: its event files are gone")
    # From the files alone, so that a copy of the folder is the same run.
    key = hashlib.sha256(first.file_id.encode()).hexdigest()[:32]
    hparams = saved_hparams(directory)
    return RunInfo(
        key=key,
        id=key[:8],
        name=as_text(directory.name),
        started=first.time,
        group=as_text(directory.parent.name),
        config=clean_config(hparams, Selection(), lambda *loss: host.warn(": ".join(loss))),
    )
