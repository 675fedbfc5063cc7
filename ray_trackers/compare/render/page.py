"""A comparison as one page that works offline. Without Plotly it has all but the curves."""

from __future__ import annotations

from typing import Any

from ray_trackers.compare.model.findings import Curve, Findings, MetricDiff
from ray_trackers.compare.render.tables import document
from ray_trackers.pages.document import printable, words
from ray_trackers.pages.extra import missing_extra
from ray_trackers.pages.page import (
    asset,
    card,
    chart,
    chart_scripts,
    drawable,
    notes_card,
    page,
    remark,
    table_card,
    text,
)


def to_html(comparison: Findings) -> str:
    shown = document(comparison)
    title = words(shown.title)
    facts = "".join(f"<dt>{label}</dt><dd>{text(cell.text)}</dd>" for label, cell in shown.facts)
    body = [
        f"<h1>{text(title)}</h1><dl>{facts}</dl>",
        *map(table_card, shown.tables),
        notes_card(shown.notes),
    ]
    metrics = sorted(comparison.metrics, key=lambda row: (bool(row.only_in), not row.direction))
    metrics = list(filter(_has_course, metrics))
    if not metrics:
        return page(title, body)
    if advice := missing_extra("plotly"):
        return page(title, [*body, card("Curves", remark(f"Not drawn: {advice}."))])
    figures = "".join(chart(f"metric-{n}", row.name, row.name) for n, row in enumerate(metrics))
    legend = (
        f'<p class="legend"><span style="--key: var(--main)">Base: {text(comparison.base.name)}'
        '</span><span style="--key: var(--best)">'
        f"Experimental: {text(comparison.experimental.name)}</span></p>"
    )
    hint = "A dot marks the value in the table. NaN and infinite values leave gaps."
    body.append(card("Curves", f'{legend}<div class="charts">{figures}</div>', hint))
    scripts = [*chart_scripts(), asset(__package__, "curves.js")]
    return page(title, body, scripts, list(map(_chart_data, metrics)))


def _has_course(metric: MetricDiff) -> bool:
    curves = metric.base_curve, metric.experimental_curve
    is_drawable = any(drawable(value) is not None for curve in curves for _, value in curve)
    is_wanted = not metric.is_progress and metric.name != metric.axis
    return is_wanted and is_drawable and max(map(len, curves)) > 1


def _chart_data(metric: MetricDiff) -> dict[str, Any]:
    def side(curve: Curve, step: float | None, value: float | None) -> dict[str, Any]:
        steps, values = [step for step, _ in curve], [drawable(value) for _, value in curve]
        return {"steps": steps, "values": values, "taken": [step, drawable(value)]}

    return {
        "axis": printable(metric.axis),
        "base": side(metric.base_curve, metric.base_step, metric.base),
        "experimental": side(
            metric.experimental_curve, metric.experimental_step, metric.experimental
        ),
    }
