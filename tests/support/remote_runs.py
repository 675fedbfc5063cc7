"""A sweep's spool and its mirror, with no Ray."""

from dataclasses import asdict

from ray_trackers.events import records
from ray_trackers.journal.cleanup import expect_delivery
from ray_trackers.journal.lines import Journal
from ray_trackers.sinks.destinations import destination_of


def new_journal(directory, *sinks, kind="trial"):
    journal = Journal.of(directory, "jsonl")
    name = directory.name
    journal.create(records.RunInfo(key=name, id=name, name=name, started=1.0, kind=kind))
    destinations = [asdict(destination_of(sink)) for sink in sinks]
    journal.append(records.Open(time=1.0, destinations=destinations, attempt=1))
    return journal


def add_result(journal, step):
    journal.append(records.Result(time=2.0, number=step + 1, step=step, values={"loss": step}))


def add_artifact(journal, sink):
    """Return the snapshot."""
    snapshot = journal.directory / "snapshots/abc"
    snapshot.mkdir(parents=True)
    for name in ("a.bin", "b.lock"):
        (snapshot / name).write_text(name)
    expect_delivery(snapshot, 1, [destination_of(sink).id])
    fields = {"name": "m", "type": "model", "folder": "m/v0", "path": "snapshots/abc"}
    journal.append(records.Artifact(time=3.0, number=1, **fields))
    return snapshot
