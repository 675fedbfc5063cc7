"""A report as text, in each format. JSON and CSV have full precision."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ray_trackers.pages.data import csv_text, strict_json
from ray_trackers.pages.markdown import to_markdown
from ray_trackers.pages.terminal import to_table
from ray_trackers.report.failures import error_of
from ray_trackers.report.model import Report, Trial
from ray_trackers.report.page import to_html
from ray_trackers.report.tables import document

_COLUMNS = ("rank", "name", "id", "value", "status", "step", "iterations", "seconds")


def to_json(report: Report) -> str:
    more = ("stopped_by", "stop_reason", "started", "ended", "directory", "config", "metrics")
    return strict_json(
        {
            "path": report.place,
            **asdict(report.objective),
            "trials": [_fields(trial, *_COLUMNS, *more) for trial in report.trials],
            **({"over": report.over, "configs": _groups(report)} if report.over else {}),
            "varying": [parameter.key for parameter in report.parameters],
            "importance": report.importance.shares,
            "importance_caveat": report.importance.caveat or None,
            "failures": [
                {
                    "error": next(iter(failure.messages)),
                    "trials": [trial.name for trial in failure.trials],
                    "shared_config": failure.shared,
                    "messages": {
                        message: [trial.name for trial in trials]
                        for message, trials in failure.messages.items()
                    },
                }
                for failure in report.failures
            ],
            "lineage": [
                vars(step) | {"source": step.source.name, "target": step.target.name}
                for step in report.exploits
            ],
            "notes": report.notes,
        }
    )


def to_csv(report: Report) -> str:
    if report.over:
        return _groups_csv(report)
    keys = [parameter.key for parameter in report.parameters]
    rows = (
        [
            *_fields(trial, *_COLUMNS).values(),
            report.objective.metric,
            *(_setting(trial, key) for key in keys),
        ]
        for trial in report.trials
    )
    return csv_text([[*_COLUMNS, "error", "metric", *(f"config/{key}" for key in keys)], *rows])


def _groups(report: Report) -> list[dict[str, Any]]:
    return [
        {"rank": group.rank, **asdict(group.average), "config": group.config}
        | {"trials": [trial.name for trial in group.trials]}
        for group in report.groups
    ]


def _groups_csv(report: Report) -> str:
    keys = sorted(set().union(*(group.config for group in report.groups)))
    rows = (
        [group.rank, *asdict(group.average).values(), report.objective.metric]
        + [_setting(group.trials[0], key) for key in keys]
        for group in report.groups
    )
    header = ["rank", "mean", "std", "count", "metric", *(f"config/{key}" for key in keys)]
    return csv_text([header, *rows])


def _fields(trial: Trial, *names: str) -> dict[str, Any]:
    error = error_of(trial) if trial.status == "failed" else None
    return {name: getattr(trial, name) for name in names} | {"error": error}


def _setting(trial: Trial, key: str) -> Any:
    """Tell None from a key that is not set, which is an empty cell."""
    return "null" if trial.config.get(key, ...) is None else trial.config.get(key)


RENDERERS: dict[str, Callable[[Report], str]] = {
    "table": lambda report: to_table(document(report)),
    "markdown": lambda report: to_markdown(document(report)),
    "csv": to_csv,
    "json": to_json,
    "html": to_html,
}
