"""What a sweep's journals say of its winner."""

from ray_trackers.events.records import Artifact
from ray_trackers.journal.history import History
from ray_trackers.journal.lines import find_journals


def registered(directory):
    """Return the metadata and the weights of each model that a JSONL sink got under `directory`."""
    return [
        (
            record.metadata,
            (journal.run_directory / "artifacts" / record.folder / "weights").read_text(),
        )
        for journal in find_journals(directory)
        for record, _ in journal.read(only=Artifact)
    ]


def sweep_runs(directory):
    """Return the history of each sweep's own run in `directory`, earliest first."""
    histories = [History.read(journal, journal.info()) for journal in find_journals(directory)]
    sweeps = [each for each in histories if each.info.kind == "sweep"]
    return sorted(sweeps, key=lambda each: each.info.started)
