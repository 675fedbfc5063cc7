"""Small look-alikes of the files that hold runs."""

import json

from ray_trackers.events.records import Result, RunInfo
from ray_trackers.journal.lines import Journal


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def write_json(path, document):
    return write(path, json.dumps(document, indent=2))


def write_lines(path, rows):
    return write(path, "".join(json.dumps(row) + "\n" for row in rows))


def tune_trial(directory, results, config=None):
    rows = [
        {**result, "training_iteration": number, "trial_id": "12e45", "pid": 7, "done": False}
        for number, result in enumerate(results, start=1)
    ]
    write_lines(directory / "result.json", [{**row, "config": config or {}} for row in rows])
    write_json(directory / "params.json", config or {})
    return directory


def pair(tmp_path, base, experimental):
    """Two files with one result each."""
    return (
        write_lines(tmp_path / "base" / "metrics.jsonl", [{"step": 1, **base}]),
        write_lines(tmp_path / "new" / "metrics.jsonl", [{"step": 1, **experimental}]),
    )


def journal(directory, results, *, name="tracker", records=(), **info):
    """`results` are `(step, values)`."""
    written = Journal.of(directory, name)
    written.create(RunInfo(key="k", id="i", name="run", started=0, **info))
    for number, (step, values) in enumerate(results, start=1):
        written.append(Result(time=0, number=number, step=step, values=values))
    written.append(*records)
    written.close()
    return written


def usage(directory, tag, runs, source="system_resource_usage"):
    for number, figures in enumerate(runs):
        write_json(directory / source / tag / f"run_{number}.json", figures)
    return directory


def by_name(rows):
    return {row.name: row for row in rows}


def base_values(comparison):
    return {row.name: row.base for row in comparison.metrics if row.base is not None}
