"""`watch` in a terminal, or as a log."""

from __future__ import annotations

import time
from dataclasses import replace

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ray_trackers.pages.document import Document, name
from ray_trackers.pages.terminal import text_lines, to_table
from ray_trackers.readers.errors import ReadError
from ray_trackers.report import tables
from ray_trackers.report.model import Report, Trial
from ray_trackers.watch.tables import alerts_table, delivery_table, state_cell
from ray_trackers.watch.watcher import ONGOING, Snapshot, SweepWatcher

#: Between refreshes. Remote storage is billed for each listing, and changes only every 10 s.
PAUSE_SECONDS, REMOTE_PAUSE_SECONDS = 1.0, 3.0
#: A log gives up on a sweep that could not be read for this long.
PATIENCE_SECONDS = 60.0
_ALERTS, _NOTES = 5, 3
_ROWS_IN_A_LOG, _FEWEST_ROWS = 20, 3


def show(watcher: SweepWatcher, console: Console) -> None:
    """Redraw one screen until Ctrl-C, and leave the last one standing."""
    try:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                live.update(screen(watcher.snapshot, *console.size), refresh=True)
                _refresh_soon(watcher)
    finally:
        console.print(screen(watcher.snapshot, *console.size))


def log(watcher: SweepWatcher, console: Console) -> None:
    """Print the tables again whenever more than the clock has changed, until the sweep is over."""
    printed = None
    while True:
        snapshot = watcher.snapshot
        timeless = replace(
            snapshot, time=0, report=snapshot.report and replace(snapshot.report, now=0)
        )
        if (text := to_table(_document(timeless, _ROWS_IN_A_LOG))) != printed:
            printed = text
            console.out(to_table(_document(snapshot, _ROWS_IN_A_LOG)), highlight=False)
        # Only a second look tells the end from a run that ended while it was being read.
        elif snapshot.problem is None and snapshot.state not in ONGOING:
            return
        if snapshot.problem and time.time() - snapshot.time > PATIENCE_SECONDS:
            raise ReadError(snapshot.problem)
        _refresh_soon(watcher)


def screen(snapshot: Snapshot, width: int, height: int) -> Text:
    """Give the leaderboard the lines that the rest leaves."""
    rows = height
    while True:
        whole = Text("\n").join(text_lines(_document(snapshot, rows, width), width))
        lines = whole.wrap(Console(), width, overflow="fold")
        excess = len(lines) + 1 - height
        shown = min(rows, len(snapshot.report.trials) if snapshot.report else 0)
        if excess <= 0 or shown <= _FEWEST_ROWS:
            return Text("\n").join(lines)
        rows = max(shown - max(excess // 2, 1), _FEWEST_ROWS)  # A row may be folded.


def _refresh_soon(watcher: SweepWatcher) -> None:
    time.sleep(REMOTE_PAUSE_SECONDS if watcher.is_remote else PAUSE_SECONDS)
    watcher.refresh()


def _document(snapshot: Snapshot, rows: int, width: int | None = None) -> Document:
    state = ("State", state_cell(snapshot))
    if (report := snapshot.report) is None:
        return Document([], [("Sweep", name(snapshot.place)), state], [], [])
    place, *facts = (fact for fact in tables.facts(report) if fact[0] not in ("Time", "Its files"))
    trials = _worth_a_row(report, rows)
    board = tables.fitted_leaderboard(report, trials, width)
    if hidden := len(report.trials) - len(trials):
        board = replace(board, remark=f"Not shown: {hidden:,} of the trials. --serve shows all.")
    others = (delivery_table(snapshot), alerts_table(snapshot, _ALERTS))
    shown = [*(table for table in others if table.rows), board]
    return Document([], [place, state, *facts], shown, report.notes[:_NOTES])


def _worth_a_row(report: Report, rows: int) -> list[Trial]:
    """A trial that hangs or has diverged ranks low, so half the rows go to those that run."""
    running = [trial for trial in report.trials if trial.status == "running"]
    running.sort(key=lambda trial: (not trial.ended_in_nan, trial.reported or trial.started or 0))
    wanted = [*report.trials[: (rows + 1) // 2], *running, *report.trials]
    names = set([*dict.fromkeys(trial.name for trial in wanted)][:rows])
    return [trial for trial in report.trials if trial.name in names]
