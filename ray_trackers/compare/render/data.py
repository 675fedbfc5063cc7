"""The report for programs and spreadsheets, at full precision."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ray_trackers.compare.model.findings import Findings, MetricDiff, ResourceDiff
from ray_trackers.pages.data import csv_text, strict_json

_FIGURES = ("base", "experimental", "diff", "diff_percent", "unit", "direction", "verdict")
_STEPS = ("base_step", "experimental_step")
_COLUMNS = (
    *("dataset", "feature_or_tag", "metric", *_FIGURES, *_STEPS),
    *("section", "base_run", "experimental_run"),
)


def to_json(comparison: Findings) -> str:
    runs = {"base": comparison.base, "experimental": comparison.experimental}
    document = {
        **{side: asdict(run) | {"path": str(run.path)} for side, run in runs.items()},
        "at": comparison.at,
        "dataset": comparison.dataset,
        "passed": comparison.passed,
        "metrics": [
            _fields(row, "name", *_FIGURES, "only_in", "feature", *_STEPS)
            for row in comparison.metrics
        ],
        "config": [asdict(row) for row in comparison.config],
        "resources": [
            _fields(row, "tag", "source", "name", *_FIGURES, "only_in")
            for row in comparison.resources
        ],
        "checks": [asdict(check) for check in comparison.checks],
        "notes": comparison.notes,
    }
    return strict_json(document)


def to_csv(comparison: Findings) -> str:
    shared = {
        "dataset": comparison.dataset,
        "base_run": comparison.base.name,
        "experimental_run": comparison.experimental.name,
    }
    rows = ([(shared | row).get(column) for column in _COLUMNS] for row in _csv_rows(comparison))
    return csv_text([_COLUMNS, *rows])


def _csv_rows(comparison: Findings) -> Iterator[dict[str, Any]]:
    for metric in comparison.metrics:
        name = metric.name.removeprefix(f"{metric.feature}/") if metric.feature else metric.name
        labels = {"section": "metrics", "feature_or_tag": metric.feature, "metric": name}
        yield labels | _fields(metric, *_FIGURES, *_STEPS)
    for usage in comparison.resources:
        labels = {"section": usage.source, "feature_or_tag": usage.tag, "metric": usage.name}
        yield labels | _fields(usage, *_FIGURES)
    for setting in comparison.config:
        values = {"base": setting.base, "experimental": setting.experimental}
        present = [setting.only_in] if setting.only_in else list(values)
        spelled = {side: "null" if values[side] is None else values[side] for side in present}
        yield {"section": "config", "metric": setting.name, **spelled}


def _fields(row: MetricDiff | ResourceDiff, *names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names}
