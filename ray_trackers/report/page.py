"""The report as one page that works offline. Without Plotly it has all but the charts."""

from __future__ import annotations

import statistics
from typing import Any

from ray_trackers.pages.extra import is_installed
from ray_trackers.pages.page import asset, chart_scripts, render_page
from ray_trackers.readers.errors import listed
from ray_trackers.report import tables
from ray_trackers.report.failures import traceback_lines
from ray_trackers.report.model import Report
from ray_trackers.report.page_data import charted, key_headings, page_data

_CHART_SCRIPTS = ("scales.js", "marks.js", "charts.js", "parallel.js", "history.js")
#: The metric gets a log axis if its values are positive and span more than this factor.
_LOG_RATIO = 30


def to_html(report: Report) -> str:
    return render_page("report/page.html", page_scripts(), **page_values(report))


def page_scripts() -> list[str]:
    scripts = [asset(__package__, name) for name in ("filter.js", "board.js")]
    if is_installed("plotly"):
        scripts += [*chart_scripts(), *(asset(__package__, name) for name in _CHART_SCRIPTS)]
    return [*scripts, asset(__package__, "main.js")]


def page_values(report: Report) -> dict[str, Any]:
    """Return what the template is filled with."""
    parameters = charted(report)
    return {
        "data": page_data(report),
        "report": report,
        "tiles": _tiles(report),
        "example": _example_filter(report),
        "statuses": tables.tally(report),
        "nan_count": tables.nan_count(report),
        "leaderboard": tables.leaderboard(report),
        "importances": tables.importance_table(report),
        "groups": tables.groups_table(report),
        "ancestry": tables.ancestry_table(report),
        "has_charts": is_installed("plotly"),
        "has_curves": any(len(trial.curve) > 1 for trial in report.trials),
        "is_log": _suits_log(report),
        "charted": parameters,
        "uncharted": [each.key for each in report.parameters if each not in parameters],
        "listed": listed,
        "settings_text": tables.settings_text,
        "traceback_lines": traceback_lines,
    }


def _tiles(report: Report) -> list[tuple[str, str, str]]:
    """Return the label, figure and detail of each headline at the top of the page."""
    best, (total, wall) = report.best, tables.time_spent(report)
    value = tables.value_cell(best, report, tables.value_digits(report)).text if best else "none"
    counts = ", ".join(f"{count:,} {status}" for status, count in tables.tally(report).items())
    objective = report.objective
    holder = f"{best.name}, at its {objective.at} step" if best else "No trial has a value."
    tiles = [
        (f"{objective.extreme.capitalize()} {objective.metric}", value, holder),
        ("Trials", f"{len(report.trials):,}", counts),
    ]
    if diverged := tables.nan_count(report):
        tiles.append(("Ended in NaN", f"{diverged:,}", f"of {len(report.trials):,} trials"))
    if total:
        span = f"over {tables.duration(wall)}, from first to last" if wall else ""
        tiles.append(("Time in trials", tables.duration(total), span))
    if report.importance.shares and not report.importance.caveat:
        key, share = next(iter(report.importance.shares.items()))
        tiles.append(("Mattered most", key_headings(report)[key], f"{share:.0%} of the importance"))
    return tiles


def _example_filter(report: Report) -> str:
    numeric = next((each for each in report.parameters if each.is_numeric), None)
    if numeric is None:
        return ""
    return f"{key_headings(report)[numeric.key]}<{statistics.median(numeric.levels):.1g}"


def _suits_log(report: Report) -> bool:
    values = [value for trial in report.trials for _, value in trial.curve if value == value]
    # A log axis spreads out the low values, which helps only where those are the good ones.
    is_falling = report.objective.mode == "min"
    return is_falling and bool(values) and 0 < min(values) * _LOG_RATIO < max(values)
