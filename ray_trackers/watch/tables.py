"""What `watch` shows beside the report, for the terminal and for the page."""

from __future__ import annotations

import shlex
import time
from collections import defaultdict

from ray_trackers.common.notices import counted
from ray_trackers.events.records import AlertLevel
from ray_trackers.pages.document import Cell, Style, TextTable, name, printable
from ray_trackers.report.tables import elapsed
from ray_trackers.watch.followers import Backlog
from ray_trackers.watch.watcher import ONGOING, Snapshot, State

_STATES: dict[State, Cell] = {
    "waiting": Cell("waiting for the first trial", "faint"),
    "running": Cell("running", "good"),
    "delivering": Cell("ended, and still delivering", "good"),
    "finished": Cell("finished"),
    "failed": Cell("failed", "bad"),
    "interrupted": Cell("interrupted", "bad"),
    "died": Cell("died: its process is gone, and did not end it", "bad"),
}
_LEVELS: dict[AlertLevel, Style] = {"info": "faint", "error": "bad"}
_LONGEST_TEXT = 200


def state_cell(snapshot: Snapshot) -> Cell:
    if snapshot.problem:
        said = f"not updated since {_clock(snapshot.time)}: {snapshot.problem}"
        return Cell(printable(said), "bad")
    return _STATES[snapshot.state]


def delivery_table(snapshot: Snapshot) -> TextTable:
    by_destination: dict[str, list[Backlog]] = defaultdict(list)
    for backlog in snapshot.backlogs:
        by_destination[backlog.destination].append(backlog)
    rows = [
        [name(destination), *_lag(backlogs, snapshot.time)]
        for destination, backlogs in sorted(by_destination.items())
    ]
    is_left = snapshot.state not in ONGOING
    needs_sync = any(each.is_stopped or (each.is_pending and is_left) for each in snapshot.backlogs)
    advice = f"To deliver what is pending: ray-trackers sync {shlex.quote(snapshot.place)}"
    header = [Cell("Destination"), Cell("Pending"), Cell("Behind by"), Cell("Error")]
    width = None if any(row[-1].text for row in rows) else -1
    return TextTable(
        [Cell("Delivery")],
        header[:width],
        [row[:width] for row in rows],
        printable(advice) if needs_sync else "",
    )


def alerts_table(snapshot: Snapshot, most: int) -> TextTable:
    """The newest come first."""
    rows = [
        [
            Cell(_clock(alert.time)),
            Cell(printable(alert.level), _LEVELS.get(alert.level, "plain")),
            name(_shortened(f"{alert.title}: {alert.text}" if alert.text else alert.title)),
        ]
        for alert in snapshot.alerts[: -most - 1 : -1]
    ]
    counts = {"earlier alert": len(snapshot.alerts) - len(rows)}
    counts["more alike failure"] = _folded_failures(snapshot)
    hidden = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    remark = f"Not shown: {hidden}." if hidden else ""
    return TextTable([Cell("Alerts")], [Cell("At"), Cell("Level"), Cell("Alert")], rows, remark)


def _folded_failures(snapshot: Snapshot) -> int:
    """Of trials that fail alike, only the first has an alert in the sweep's journal."""
    told = {alert.run_id for alert in snapshot.alerts if alert.kind == "failure"}
    trials = snapshot.report.trials if snapshot.report and told else []
    return sum(trial.status == "failed" and trial.id not in told for trial in trials)


def _lag(backlogs: list[Backlog], now: float) -> list[Cell]:
    """Return what one destination lacks, for how long, and why."""
    counts = {"result": sum(each.results for each in backlogs)}
    counts["upload"] = sum(each.uploads for each in backlogs)
    pending = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    if not pending and (runs := sum(each.is_pending for each in backlogs)):
        pending = f"the state of {counted(runs, 'run')}"
    since = min((each.since for each in backlogs if each.since), default=None)
    worst = max(backlogs, key=lambda each: (each.is_stopped, bool(each.error)))
    error = worst.error and f"{'stopped' if worst.is_stopped else 'failing'}: {worst.error}"
    return [
        Cell(pending, "bad" if error else "plain") if pending else Cell("nothing", "good"),
        Cell(elapsed(now - since) if since else "", "number"),
        name(_shortened(error or "")),
    ]


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_TEXT else f"{line[:_LONGEST_TEXT]}…"


def _clock(seconds: float) -> str:
    then = time.localtime(seconds)
    is_today = then[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if is_today else "%Y-%m-%d %H:%M", then)
