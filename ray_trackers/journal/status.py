"""What each destination holds of a journal, read from the journal and its cursors."""

from __future__ import annotations

import contextlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ray_trackers.events import records
from ray_trackers.journal.cursor import Cursor, CursorFile
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Damage, Journal, JournalError, find_journals
from ray_trackers.journal.outbox import Outbox


@dataclass
class DeliveryStatus:
    """One destination's share of one run."""

    destination: Destination
    cursor: Cursor
    #: The offset at which the run stopped naming this destination, if it did.
    until: int | None = None
    pending_results: int = 0
    pending_artifacts: int = 0
    #: Anything at all is pending, if only a tag or the run's final status.
    pending: bool = False
    dropped: Counter[str] = field(default_factory=Counter)
    #: What has become of the registered model of each name, if there is something to say.
    models: dict[str, str] = field(default_factory=dict)


@dataclass
class RunStatus:
    journal: Journal
    info: records.RunInfo
    status: records.Status | None = None
    damage: list[Damage] = field(default_factory=list)
    deliveries: list[DeliveryStatus] = field(default_factory=list)


def delivery_status(
    journal: Journal, destination: Destination, until: int | None = None
) -> DeliveryStatus:
    """Count what lies past a destination's cursor."""
    cursor = CursorFile(journal, destination.id).load()
    delivery = DeliveryStatus(destination, cursor, until, dropped=Counter(cursor.dropped))
    delivery.pending = cursor.owes_close or cursor.stopped
    _count_files(delivery, Outbox(journal, destination.id))
    for entry, position in journal.read(cursor.position):
        if until is not None and position.offset > until:
            break
        delivery.pending = True
        delivery.pending_results += isinstance(entry, records.Result) and not entry.is_system
        delivery.pending_artifacts += type(entry) is records.Artifact
        _note_pending_model(delivery, entry)
        if isinstance(entry, records.Loss):
            delivery.dropped[entry.reason] += entry.count
        elif isinstance(entry, Damage):
            delivery.dropped[str(entry)] += 1
    return delivery


def _count_files(delivery: DeliveryStatus, outbox: Outbox) -> None:
    """Take what the outbox holds out of the cursor's figures. A result's media count as one."""
    cursor = delivery.cursor
    missing = set(outbox.broken_artifacts)
    delivery.models |= outbox.models
    for owed in outbox.owed.values():
        _note_pending_model(delivery, owed.record)
        delivery.pending, cursor.error = True, cursor.error or owed.error
        if isinstance(owed.record, records.Artifact):
            missing.add(owed.record.number)
            delivery.pending_artifacts += owed.record.number <= cursor.last_artifact
        elif not isinstance(owed.record, records.Output):
            delivery.pending_artifacts += 1
    # However many wait, they are one file.
    delivery.pending_artifacts += any(
        type(o.record) is records.Output for o in outbox.owed.values()
    )
    cursor.artifacts -= sum(number <= cursor.last_artifact for number in missing)
    delivery.dropped.update(outbox.dropped)


def _note_pending_model(delivery: DeliveryStatus, record: object) -> None:
    if isinstance(record, records.Artifact) and record.source == records.REGISTERED_MODEL:
        delivery.models[record.name] = "its delivery is pending, so do not count on its alias yet"


class Destinations:
    """Those that a journal's `open` records have named, by their ids."""

    def __init__(self) -> None:
        self.named: dict[str, Destination] = {}
        #: The offset at which the run stopped naming one.
        self.left_at: dict[str, int] = {}

    def open(self, record: records.Open, offset: int) -> None:
        current = _parse(record.destinations)
        left = self.named.keys() - current.keys()
        self.left_at = {id_: self.left_at.get(id_, offset) for id_ in left}
        self.named |= current


def status_of(journal: Journal) -> RunStatus | None:
    """Return the status of a run, or None if its journal ends before its header does."""
    info = journal.info()
    if info is None:
        return None
    run = RunStatus(journal, info)
    opened, offset = Destinations(), 0
    for entry, position in journal.read():
        if isinstance(entry, Damage):
            run.damage.append(entry)
        elif isinstance(entry, records.End):
            run.status = entry.status
        elif isinstance(entry, records.Open):
            run.status = None
            opened.open(entry, offset)
        offset = position.offset
    # Destinations of `sync --to` are in no `open` record, and neither is a damaged one's.
    named = _parse([file.load().destination for file in CursorFile.all_of(journal)]) | opened.named
    run.deliveries = [
        delivery_status(journal, named[id_], opened.left_at.get(id_)) for id_ in sorted(named)
    ]
    return run


def survey(root: Path) -> tuple[list[RunStatus], list[str]]:
    """Return the status of each run under `root`, and why any journal could not be read."""
    runs, problems = [], []
    for journal in find_journals(root):
        try:
            if (run := status_of(journal)) is not None:
                runs.append(run)
        except (JournalError, OSError) as error:
            problems.append(str(error))
    return runs, problems


def _parse(entries: list[dict[str, object]]) -> dict[str, Destination]:
    destinations = {}
    for fields in entries:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            destination = Destination.from_json(fields)
            destinations[destination.id] = destination
    return destinations
