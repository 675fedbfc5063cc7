"""A comparison as the tables that the terminal, Markdown and the page show."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ray_trackers.compare.model.findings import (
    SYSTEM,
    ConfigDiff,
    Findings,
    MetricDiff,
    ResourceDiff,
)
from ray_trackers.compare.model.units import (
    digits_to_tell_apart,
    format_difference,
    format_percent,
    format_value,
)
from ray_trackers.pages.document import Cell, Document, Style, TextTable, name

_ABSENT = "n/a"
_VERDICT_STYLES: dict[str | None, Style] = {"better": "good", "worse": "bad"}


def document(comparison: Findings) -> Document:
    title = [name(comparison.experimental.name), Cell("against"), name(comparison.base.name)]
    return Document(title, _introduction(comparison), _tables(comparison), comparison.notes)


def _introduction(comparison: Findings) -> list[tuple[str, Cell]]:
    lines = []
    for label, run in (("Base", comparison.base), ("Experimental", comparison.experimental)):
        lines.append(
            (label, name(f"{run.path} ({run.selection})" if run.selection else str(run.path)))
        )
    if comparison.dataset:
        lines.append(("Dataset", name(comparison.dataset)))
    counts = Counter(row.verdict for row in comparison.metrics if row.verdict)
    if counts:
        tally = (f"{counts[verdict]} {verdict}" for verdict in ("better", "worse", "same"))
        lines.append(("Metrics", Cell(", ".join(tally))))
    for row in comparison.metrics:
        if row.is_progress and row.name == "time_total_s" and not row.only_in:
            _, base, experimental, _, percent, _ = (cell.text for cell in _row(row))
            lines.append(("Time", Cell(f"{base} to {experimental} ({percent})")))
    return lines


def _tables(comparison: Findings) -> list[TextTable]:
    """Return the tables that have rows. The checks come last, where a CI log ends."""
    found = [*metric_tables(comparison), config_table(comparison), *resource_tables(comparison)]
    return [table for table in [*found, checks_table(comparison)] if table.rows]


def metric_tables(comparison: Findings) -> Iterator[TextTable]:
    metrics = [row for row in comparison.metrics if not row.is_progress]
    shared = [row for row in metrics if not row.only_in]
    # What has a verdict comes first: RLlib reports hundreds of metrics.
    shared.sort(key=lambda row: row.direction is None)
    header, rows = _header("Metric"), [_row(row) for row in shared]
    steps = [_steps(row) for row in shared]
    title = "Metrics"
    if any(steps):
        title += f", at the {comparison.at} step"
    if len(set(steps)) > 1:
        header.append(Cell("Steps"))
        rows = [[*row, Cell(text, "number")] for row, text in zip(rows, steps, strict=True)]
    elif any(steps):
        title += f" ({steps[0]})"
    yield TextTable([Cell(title)], header, rows)
    for side in ("base", "experimental"):
        alone = [_lone_row(row) for row in metrics if row.only_in == side]
        yield TextTable([Cell(f"Only in the {side} run")], [Cell("Metric"), Cell("Value")], alone)


def resource_tables(comparison: Findings) -> Iterator[TextTable]:
    groups = itertools.groupby(comparison.resources, lambda row: (row.tag, row.source))
    for (tag, source), group in groups:
        title = "Resource use of" if source == SYSTEM else "Torch operations of"
        rows = sorted(group, key=lambda row: row.direction is None)
        yield TextTable(
            [Cell(title), name(tag)], _header("Mean per run"), [_row(row) for row in rows]
        )


def config_table(comparison: Findings) -> TextTable:
    header = [Cell("Key"), Cell("Base"), Cell("Experimental")]
    return TextTable(
        [Cell("Config that differs")], header, list(map(_config_row, comparison.config))
    )


def checks_table(comparison: Findings) -> TextTable:
    passed, failed = Cell("passed", "good"), Cell("failed", "bad")
    rows = [
        [name(check.rule), Cell(check.detail), passed if check.passed else failed]
        for check in comparison.checks
    ]
    return TextTable([Cell("Checks")], [Cell("Rule"), Cell("Change"), Cell("Result")], rows)


def _header(first: str) -> list[Cell]:
    return [Cell(text) for text in (first, "Base", "Experimental", "Diff", "Diff %", "Verdict")]


def _row(row: MetricDiff | ResourceDiff) -> list[Cell]:
    values = [row.base, row.experimental]
    digits = digits_to_tell_apart([value for value in values if value is not None], row.unit)
    numbers = [
        *(_ABSENT if value is None else format_value(value, row.unit, digits) for value in values),
        _ABSENT if row.diff is None else format_difference(row.diff, row.unit),
        _ABSENT if row.diff_percent is None else format_percent(row.diff_percent),
    ]
    verdict = Cell(row.verdict or "", _VERDICT_STYLES.get(row.verdict, "plain"))
    return [name(row.name), *(Cell(text, "number") for text in numbers), verdict]


def _lone_row(row: MetricDiff) -> list[Cell]:
    cells = _row(row)
    return [cells[0], cells[1 if row.only_in == "base" else 2]]


def _steps(row: MetricDiff) -> str:
    steps = (row.base_step, row.experimental_step)
    texts = [_ABSENT if step is None else f"{step:,}" for step in steps]
    return "" if steps == (None, None) else " vs ".join(dict.fromkeys(texts))


def _config_row(row: ConfigDiff) -> list[Cell]:
    def value(side: str, held: Any) -> Cell:
        if row.only_in not in (None, side):
            return Cell("not set")
        return name(json.dumps(held, ensure_ascii=False))

    return [name(row.name), value("base", row.base), value("experimental", row.experimental)]
