"""The report as one page that works offline. Without Plotly it has all but the charts."""

from __future__ import annotations

import statistics

from ray_trackers.pages.extra import is_installed
from ray_trackers.pages.page import (
    asset,
    card,
    chart,
    chart_scripts,
    grid,
    notes_card,
    page,
    remark,
    table_card,
    text,
)
from ray_trackers.readers.errors import listed
from ray_trackers.report import tables
from ray_trackers.report.failures import plain_traceback
from ray_trackers.report.model import Failure, Report
from ray_trackers.report.page_data import charted, page_data

_CHART_SCRIPTS = ("marks.js", "charts.js", "parallel.js", "history.js")
_SHADES = "linear-gradient(90deg, var(--shade-0), var(--shade-2), var(--shade-4))"
_LEGEND = (
    '<p class="legend"><span style="--key: var(--best)">best</span>'
    '<span style="--key: var(--chosen)">chosen</span>'
    f'<span style="--key: {_SHADES}">better to worse</span></p>'
)
#: The metric gets a log axis if its values are positive and span more than this factor.
_LOG_RATIO = 30
_TRACEBACK_LINES = 60


def to_html(report: Report) -> str:
    has_charts = is_installed("plotly")
    board = f'<div id="board">{grid(tables.leaderboard(report))}</div>'
    body = [
        f"<style>{asset(__package__, 'page.css')}</style>",
        f"<header><h1>{text(report.name)}</h1><p><small>{text(report.place)}</small></p></header>",
        _tiles(report),
        _controls(report, has_charts),
        _split(
            card("Leaderboard", board, "Click a heading to sort, or a trial to follow it."),
            card("Chosen trial", '<div id="trial"></div>'),
        ),
        *(_charts(report) if has_charts else [table_card(tables.importance_table(report))]),
        table_card(tables.ancestry_table(report)) if report.ancestry else "",
        card("Failed trials", "".join(map(_failure, report.failures))) if report.failures else "",
        notes_card(report.notes),
    ]
    scripts = [asset(__package__, "board.js")]
    if has_charts:
        scripts += [*chart_scripts(), *(asset(__package__, name) for name in _CHART_SCRIPTS)]
    return page(f"{report.name}: sweep report", body, scripts, page_data(report))


def _split(*cards: str) -> str:
    return f'<div class="split">{"".join(cards)}</div>' if any(cards) else ""


def _tiles(report: Report) -> str:
    best, (total, wall) = report.best, tables.time_spent(report)
    value = tables.value_cell(best, report, tables.value_digits(report)).text if best else "none"
    counts = ", ".join(f"{count:,} {status}" for status, count in tables.tally(report).items())
    objective = report.objective
    holder = f"{best.name}, at its {objective.at} step" if best else "No trial has a value."
    tiles = [
        (f"{objective.extreme.capitalize()} {objective.metric}", value, holder),
        ("Trials", f"{len(report.trials):,}", counts),
    ]
    if total:
        span = f"over {tables.duration(wall)}, from first to last" if wall else ""
        tiles.append(("Time in trials", tables.duration(total), span))
    if report.importance.shares and not report.importance.caveat:
        key, share = next(iter(report.importance.shares.items()))
        tiles.append(("Mattered most", key, f"{share:.0%} of the importance"))
    inner = (
        f'<div class="card"><small>{text(label)}</small><strong>{text(figure)}</strong>'
        f"<small>{text(detail)}</small></div>"
        for label, figure, detail in tiles
    )
    return f'<div class="tiles">{"".join(inner)}</div>'


def _controls(report: Report, has_charts: bool) -> str:
    numeric = next((each for each in report.parameters if each.is_numeric), None)
    example = f", or as {numeric.key}<{statistics.median(numeric.levels):.1g}" if numeric else ""
    buttons = (
        f'<button data-status="{status}" aria-pressed="false">{status} {count:,}</button>'
        for status, count in tables.tally(report).items()
    )
    checked = " checked" if _suits_log(report) else ""
    switch = f'<label><input type="checkbox" id="log"{checked}> log scale</label>'
    return (
        '<div id="controls"><input type="search" id="filter" aria-label="Filter the trials" '
        f'placeholder="Filter by text{text(example)}">{"".join(buttons)}<span id="ranges"></span>'
        f'<span id="count" role="status"></span>{switch if has_charts else ""}</div>'
    )


def _suits_log(report: Report) -> bool:
    values = [value for trial in report.trials for _, value in trial.curve if value == value]
    # A log axis spreads out the low values, which helps only where those are the good ones.
    is_falling = report.objective.mode == "min"
    return is_falling and bool(values) and 0 < min(values) * _LOG_RATIO < max(values)


def _charts(report: Report) -> list[str]:
    metric, trials, parameters = report.objective.metric, report.trials, charted(report)
    zoom = "Drag to zoom, and double-click to go back."
    course = ""
    if any(len(trial.curve) > 1 for trial in trials):
        course = card("Learning curves", _LEGEND + chart("curves", f"{metric} by step"), zoom)
    elif report.best:
        course = card("The search", _LEGEND + chart("search", f"{metric} by trial"), zoom)
    parts = [_split(course, _importances(report) if len(trials) > 1 else "")]
    if parameters and report.best:
        left_out = [each.key for each in report.parameters if each not in parameters]
        lines = chart("parallel", "Parallel coordinates")
        lines += remark(f"Only in the leaderboard: {listed(left_out)}." if left_out else "")
        figures = (
            chart(f"against-{column}", f"{metric} against {each.key}", each.key)
            for column, each in enumerate(parameters)
        )
        parts += [
            card("Parallel coordinates", lines, "Drag a box over an axis to keep those trials."),
            card(
                f"{metric} against each hyperparameter",
                f'<div class="charts">{"".join(figures)}</div>',
                "A ring was stopped early, and a cross failed.",
            ),
        ]
    if sum(bool(trial.started) for trial in trials) > 1:
        keys = "".join(f'<span data-status="{s}">{s}</span>' for s in tables.tally(report))
        legend = f'<p class="legend"><span style="--key: var(--best)">best</span>{keys}</p>'
        parts.append(card("Timeline", legend + chart("timeline", "When each trial ran"), zoom))
    if report.handovers:
        hint = "At each dot a trial took another's checkpoint. The bold line leads to the chosen."
        parts.append(card("PBT's lineage", chart("lineage", "Who copied whom"), hint))
    return parts


def _importances(report: Report) -> str:
    importance = report.importance
    bars = chart("importances", "The importance of each key") if importance.shares else ""
    hint = f"By Optuna, from {importance.trials:,} trials." if importance.shares else ""
    return card("What mattered", bars + remark(importance.caveat), hint)


def _failure(failure: Failure) -> str:
    count, first = len(failure.trials), failure.trials[0]
    shared = f"; all have {tables.settings_text(failure.shared)}" if failure.shared else ""
    lines = plain_traceback(first).expandtabs().splitlines()[-_TRACEBACK_LINES:]
    traceback = "\n".join(map(text, lines))
    return (
        f'<details class="failure"><summary><code>{text(failure.error)}</code> &emsp;'
        f"<small>{count:,} {'trial' if count == 1 else 'trials'}{text(shared)}</small></summary>"
        f"<p>{text(listed(trial.name for trial in failure.trials))}</p>"
        f"<pre>{traceback}</pre></details>"
    )
