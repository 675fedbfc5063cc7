"""A report as the tables that the terminal, Markdown and the page show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, get_args

from rich.cells import cell_len

from ray_trackers.compare.model.units import digits_to_tell_apart, format_value, metric_unit
from ray_trackers.pages.document import Cell, Document, Style, TextTable, name, printable
from ray_trackers.pages.labels import short_labels
from ray_trackers.readers.errors import listed
from ray_trackers.report.model import Group, Report, Status, Trial
from ray_trackers.report.parameters import NOT_SET, as_text, is_number

_STATUS_STYLES: dict[Status, Style] = {"finished": "plain", "running": "good", "failed": "bad"}
#: In a terminal, more would push the best trials off the screen.
_ROWS_ON_SCREEN = 20
#: The values of this many of the best trials get as many digits as it takes to differ.
_TOLD_APART = 5
_LONGEST_SETTING = 60
_MESSAGES_ON_SCREEN = 10
_BAR_WIDTH = 20
_COLUMN_GAP = 2


def document(report: Report, width: int | None = None) -> Document:
    """With the `width` of a terminal, the leaderboard is cut to fit a screen."""
    board = leaderboard(report) if width is None else _fitted(report, width)
    tables = [board]
    if report.over:
        tables.insert(0, groups_table(report, None if width is None else _ROWS_ON_SCREEN))
    if len(report.trials) > 1:
        tables.append(importance_table(report))
    failures = _failures(report, None if width is None else _MESSAGES_ON_SCREEN)
    tables += [table for table in (ancestry_table(report), failures) if table.rows]
    return Document([name(report.name)], facts(report), tables, report.notes)


def leaderboard(report: Report, trials: list[Trial] | None = None) -> TextTable:
    keys = [parameter.key for parameter in report.parameters]
    labels = _setting_labels(report)
    digits = value_digits(report)
    has_iterations = any(trial.iterations for trial in report.trials)

    def row(trial: Trial) -> list[Cell]:
        return [
            Cell(str(trial.rank or ""), "number", trial.rank),
            name(trial.name),
            value_cell(trial, report, digits),
            _status(trial),
            *([] if report.now is None else [_last_result(trial, report.now)]),
            *([_number(trial.iterations)] if has_iterations else []),
            Cell(duration(trial.seconds), "number", trial.seconds),
            *(_setting(trial.config, key, labels[key]) for key in keys),
        ]

    header = [Cell("#"), Cell("Trial"), name(report.objective.metric), Cell("Status")]
    header += [] if report.now is None else [Cell("Last result")]
    header += [*([Cell("Iter")] if has_iterations else []), Cell("Time"), *map(name, keys)]
    return TextTable([Cell("Leaderboard")], header, list(map(row, trials or report.trials)))


def fitted_leaderboard(report: Report, trials: list[Trial], width: int | None) -> TextTable:
    """Leave out the config keys that do not fit a terminal's `width`, but for one."""
    table = leaderboard(report, trials)
    columns = zip(table.header, *table.rows, strict=True)
    widths = [max(cell_len(cell.text) for cell in column) + _COLUMN_GAP for column in columns]
    for _ in report.parameters[1:]:
        if width is not None and sum(widths) > width:
            widths.pop()
    header, *rows = (row[: len(widths)] for row in [table.header, *table.rows])
    return TextTable(table.title, header, rows)


def groups_table(report: Report, rows: int | None = None) -> TextTable:
    keys = [p.key for p in report.parameters if any(p.key in g.config for g in report.groups)]
    labels, unit = _setting_labels(report), metric_unit(report.objective.metric)
    means = [group.average.mean for group in report.groups[:_TOLD_APART] if group.average.mean]
    digits = min(digits_to_tell_apart(means, unit), 8)

    def figure(value: float | None, digits: int) -> Cell:
        return Cell("" if value is None else format_value(value, unit, digits), "number", value)

    def row(group: Group) -> list[Cell]:
        count, size = group.average.count, len(group.trials)
        return [
            Cell(str(group.rank or ""), "number", group.rank),
            figure(group.average.mean, digits),
            figure(group.average.std, 3),
            Cell(str(count) if count == size else f"{count} of {size}", "number", count),
            *(_setting(group.config, key, labels[key]) for key in keys),
            name(group.trials[0].name),
        ]

    header = [Cell("#"), name(f"Mean {report.objective.metric}"), Cell("Std"), Cell("Count")]
    header += [*map(name, keys), Cell("Its best trial")]
    shown = report.groups[:rows]
    remark = f"Not shown: {more:,} more." if (more := len(report.groups) - len(shown)) else ""
    return TextTable([name(f"Configs, over {report.over}")], header, list(map(row, shown)), remark)


def importance_table(report: Report) -> TextTable:
    rows = [
        [name(key), Cell(f"{share:.0%}", "number"), Cell("█" * round(share * _BAR_WIDTH))]
        for key, share in report.importance.shares.items()
    ]
    header = [Cell("Hyperparameter"), Cell("Importance"), Cell("")]
    return TextTable([Cell("What mattered")], header, rows, report.importance.caveat)


def ancestry_table(report: Report) -> TextTable:
    keys = [parameter.key for parameter in report.parameters]
    labels = _setting_labels(report)
    rows = [
        [
            _number(step.iteration),
            name(step.source.name),
            name(step.target.name),
            *(_setting(step.config, key, labels[key]) for key in keys),
        ]
        for step in report.ancestry
    ]
    header = [Cell("Iter"), Cell("Copied from"), Cell("To"), *map(name, keys)]
    return TextTable([Cell("How PBT bred the best trial")], header, rows)


def value_digits(report: Report) -> int:
    leading = [trial.value for trial in report.trials[:_TOLD_APART] if trial.value is not None]
    return min(digits_to_tell_apart(leading, metric_unit(report.objective.metric)), 8)


def value_cell(trial: Trial, report: Report, digits: int) -> Cell:
    if trial.value is None or trial.mark:
        return Cell(trial.mark or "", "faint" if trial.value is None else "bad")
    unit = metric_unit(report.objective.metric)
    return Cell(format_value(trial.value, unit, digits), "number", trial.value)


def tally(report: Report) -> dict[str, int]:
    counts = Counter(trial.status for trial in report.trials)
    return {status: counts[status] for status in get_args(Status) if counts[status]}


def nan_count(report: Report) -> int:
    return sum(trial.ended_in_nan for trial in report.trials)


def time_spent(report: Report) -> tuple[float, float | None]:
    """Return the sum over the trials, and the time from the first start to the last end."""
    trials = report.trials
    times = [time for trial in trials for time in (trial.started, trial.ended) if time]
    return sum(trial.seconds or 0 for trial in trials), max(times) - min(times) if times else None


def duration(seconds: float | None) -> str:
    return "" if seconds is None else format_value(seconds, "seconds", 3)


def elapsed(seconds: float) -> str:
    """Return whole units, for a time that keeps growing. Two machines' clocks may differ."""
    seconds = max(int(seconds), 0)
    if seconds < 120:
        return f"{seconds} s"
    return f"{seconds // 60} min" if seconds < 7200 else f"{seconds // 3600} h"


def setting_text(value: Any) -> str:
    if is_number(value):
        return str(value) if isinstance(value, int) else f"{value:.4g}"
    text = as_text(value)
    return short_labels([text], _LONGEST_SETTING)[text]


def settings_text(config: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={setting_text(value)}" for key, value in config.items())


def facts(report: Report) -> list[tuple[str, Cell]]:
    counts = [f"{count:,} {status}" for status, count in tally(report).items()]
    diverged = f"; {count:,} ended in NaN" if (count := nan_count(report)) else ""
    found = [
        ("Sweep", name(report.place)),
        ("Ranked by", name(str(report.objective))),
        ("Trials", Cell(f"{len(report.trials):,}: {', '.join(counts)}{diverged}")),
    ]
    total, wall = time_spent(report)
    if total:
        span = f", over {duration(wall)}" if wall else ""
        found.append(("Time", Cell(f"{duration(total)} in trials{span}")))
    if group := report.best_group:
        mean = groups_table(report, 1).rows[0][1].text
        config = settings_text(group.config) or "the only one"
        found.append(("Best config", name(f"{config}, with a mean of {mean}")))
    if best := report.best:
        value = value_cell(best, report, value_digits(report)).text
        found.append(("Best trial" if report.over else "Best", name(f"{best.name}, with {value}")))
        if best.directory and best.directory != report.place:
            found.append(("Its files", name(best.directory)))
    return found


def _fitted(report: Report, width: int) -> TextTable:
    table = fitted_leaderboard(report, report.trials[:_ROWS_ON_SCREEN], width)
    hidden = {"trials": len(report.trials) - len(table.rows)}
    hidden["config keys"] = len(leaderboard(report, report.trials[:1]).header) - len(table.header)
    more = " and ".join(f"{count:,} of the {what}" for what, count in hidden.items() if count)
    remark = f"Not shown: {more}. To see all, pipe this to `less -S`, or add --output report.html."
    return TextTable(table.title, table.header, table.rows, remark if more else "")


def _failures(report: Report, most_messages: int | None) -> TextTable:
    """Each distinct message has a row. The first of a group has the group's count."""
    rows: list[list[Cell]] = []
    for group in report.failures:
        count, shared = _number(len(group.trials)), name(settings_text(group.shared))
        messages = list(group.messages.items())
        for message, trials in messages[:most_messages]:
            rows.append([count, name(message), name(listed(t.name for t in trials)), shared])
            count = shared = Cell("")
        if more := len(messages) - len(messages[:most_messages]):
            rows.append([count, Cell(f"and {more:,} more like these", "faint"), count, shared])
    header = [Cell("Count"), Cell("Error"), Cell("Trials"), Cell("All have")]
    width = None if any(failure.shared for failure in report.failures) else -1
    return TextTable([Cell("Failed trials")], header[:width], [row[:width] for row in rows])


def _status(trial: Trial) -> Cell:
    status = f"stopped by {printable(trial.stopped_by)}" if trial.stopped_by else trial.status
    text = f"{status}, at NaN" if trial.has_diverged else status
    return Cell(text, _STATUS_STYLES.get(trial.status, "faint"))


def _last_result(trial: Trial, now: float) -> Cell:
    since = trial.reported or trial.started
    if trial.status not in ("running", "paused") or since is None:
        return Cell("")
    text = f"{elapsed(now - since)} ago" if trial.reported else f"none in {elapsed(now - since)}"
    return Cell(text, "number", max(int(now - since), 0))


def _number(value: float | None) -> Cell:
    return Cell("" if value is None else format_value(value), "number", value)


def _setting_labels(report: Report) -> dict[str, dict[str, str]]:
    """Return for each key the shortened form of each of its values that is text."""
    return {
        each.key: {} if each.is_numeric else short_labels(each.levels, _LONGEST_SETTING)
        for each in report.parameters
    }


def _setting(config: Mapping[str, Any], key: str, labels: Mapping[str, str]) -> Cell:
    if key not in config:
        return Cell(NOT_SET if config else "", "faint")
    value = config[key]
    if is_number(value):
        return Cell(setting_text(value), "number", value)
    return name(labels.get(as_text(value)) or setting_text(value))
