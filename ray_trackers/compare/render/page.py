"""A comparison as one page that works offline. Without Plotly it has all but the curves."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from ray_trackers.compare.model.findings import Curve, Findings, MetricDiff, ResourceDiff
from ray_trackers.compare.render.tables import (
    checks_table,
    config_table,
    document,
    metric_tables,
    resource_tables,
)
from ray_trackers.pages.document import printable
from ray_trackers.pages.extra import missing_extra
from ray_trackers.pages.page import asset, chart_scripts, drawable, render_page

_VERDICTS = ("worse", "better", "same", None)


def to_html(comparison: Findings) -> str:
    comparison = _worst_first(comparison)
    charted = list(filter(_has_curve, comparison.metrics))
    advice = missing_extra("plotly") if charted else None
    has_charts = charted and not advice
    return render_page(
        "compare/render/page.html",
        [*chart_scripts(), asset(__package__, "curves.js")] if has_charts else [],
        list(map(_chart_data, charted)),
        comparison=comparison,
        document=document(comparison),
        checks=checks_table(comparison),
        config=config_table(comparison),
        measures=[*metric_tables(comparison), *resource_tables(comparison)],
        charted=charted,
        advice=advice,
    )


def _worst_first(comparison: Findings) -> Findings:
    def order(row: MetricDiff | ResourceDiff) -> tuple[bool, int, float]:
        # With a verdict but no percentage, it was NaN or 0 on one side: a large change.
        size = math.inf if row.diff_percent is None else abs(row.diff_percent)
        return bool(row.only_in), _VERDICTS.index(row.verdict), -size if row.verdict else 0

    return replace(
        comparison,
        metrics=sorted(comparison.metrics, key=order),
        resources=sorted(comparison.resources, key=lambda row: (row.tag, row.source, order(row))),
        checks=sorted(comparison.checks, key=lambda check: check.passed),
    )


def _has_curve(metric: MetricDiff) -> bool:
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
