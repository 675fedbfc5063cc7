"""A trial's status: from its journal if it has one, else from Tune's state or its own files."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from ray_trackers.readers.entries import Entry
from ray_trackers.readers.runs import LoggedRun, as_number
from ray_trackers.report.model import Status, Trial

_FAILURE = re.compile(r"^Failure # \d+ \(occurred at ([\d_-]+)\)\n", re.MULTILINE)
_DONE = re.compile(r'"done": ?(true|false)')
_TAIL_BYTES = 256 << 10


def status_of(entry: Entry, run: LoggedRun, is_live: Callable[[], bool]) -> Status:
    if run.metadata.status == "finished" and run.metadata.stopped_by:
        return "stopped early"
    if run.metadata.status:
        return run.metadata.status
    state, latest = entry.state, run.metadata.latest
    if run.kind != "ray_trackers":
        if state and state.status == "ERROR":
            return "failed"
        if state and state.status == "TERMINATED":
            return "finished" if state.started or latest else "interrupted"
        # The state lags behind the trial's own files.
        if latest.get("done") is True:
            return "finished"
        if not (state and state.status == "RUNNING") and _ended_in_failure(entry.directory, run):
            return "failed"
        if not state:
            if entry.sweep.is_live and entry.sweep.tune.trials:
                return "running"
            return "finished" if latest or run.series else "interrupted"
    if not is_live():
        return "interrupted"
    if state and state.status == "PAUSED":
        return "paused"
    is_waiting = state and state.status == "PENDING" and not (latest or entry.journals)
    return "pending" if is_waiting else "running"


def last_traceback(entry: Entry, run: LoggedRun) -> str:
    """Tune appends the error of each attempt to one file."""
    text = run.metadata.traceback or _tail(entry.directory / "error.txt")
    return _FAILURE.split(text)[-1].strip("\n")


def was_stopped_early(
    entry: Entry,
    run: LoggedRun,
    trial: Trial,
    longest: Trial,
    last_done: Callable[[Path], bool | None],
) -> bool:
    """For a trial with no tag. Tune keeps no record of it, so this rules out the other causes."""
    if trial.status != "finished" or not trial.iterations or trial.iterations == longest.iterations:
        return False
    for key, value in trial.config.items():
        if (value, longest.config.get(key)) == (trial.iterations, longest.iterations):
            return False  # Its length was one of its settings.
    state, latest = entry.state, run.metadata.latest
    for key, limit in state.stop_at.items() if state else ():
        reached, wanted = as_number(latest.get(key)), as_number(limit)
        if reached is not None and wanted is not None and reached >= wanted:
            return False
    done = latest.get("done")
    if (done if isinstance(done, bool) else last_done(entry.directory)) is not False:
        return True
    # Tune marks the result at which it stops a trial as `done`. A function that returns does not.
    return entry.sweep.tune.stops_between_results and not (state and state.done)


def last_written_done(directory: Path) -> bool | None:
    """Return the `done` of the last result. Journals leave it out, but Tune's own file has it."""
    written = _DONE.findall(_tail(directory / "result.json"))
    return written[-1] == "true" if written else None


def _ended_in_failure(directory: Path, run: LoggedRun) -> bool:
    errors = _tail(directory / "error.txt") if run.kind == "tune" else ""
    # Both dates are written as 2026-01-31_23-59-59, which sorts as text.
    failed_at = max(_FAILURE.findall(errors), default=None)
    return bool(errors) and not (failed_at and failed_at < str(run.metadata.latest.get("date", "")))


def _tail(path: Path) -> str:
    # A link could lead to any file of this machine, and reports are passed around.
    if not path.is_symlink():
        with contextlib.suppress(OSError), path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return file.read().decode(errors="replace").replace("\r\n", "\n")
    return ""
