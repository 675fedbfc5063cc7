"""Read back what a run logged."""

import json

from ray_trackers.journal.lines import find_journals


def records(directory, kind):
    (journal,) = find_journals(directory)
    return [record for record, _ in journal.read() if isinstance(record, kind)]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
