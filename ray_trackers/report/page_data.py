"""A report as the JSON that the page's scripts read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ray_trackers.compare.model.findings import Curve
from ray_trackers.compare.model.units import format_value, metric_unit
from ray_trackers.pages.document import printable
from ray_trackers.pages.page import drawable
from ray_trackers.report.failures import error_of
from ray_trackers.report.model import Exploit, Parameter, Report, Trial
from ray_trackers.report.parameters import as_text, level_of
from ray_trackers.report.tables import duration, setting_text, value_cell, value_digits

#: More would crowd the axes, and make each change of a filter slow.
MOST_CHARTED = 12
#: Over all curves. A curve is thinned to its share, but to no fewer than `_FEWEST_POINTS`.
_MOST_POINTS = 120_000
_FEWEST_POINTS = 20
_MOST_METRICS = 30
_MOST_IN_HOVER = 8
_MOST_TICKS = 8


def charted(report: Report) -> list[Parameter]:
    return [parameter for parameter in report.parameters if not parameter.is_label][:MOST_CHARTED]


def page_data(report: Report) -> dict[str, Any]:
    trials, digits = report.trials, value_digits(report)
    varying = [parameter.key for parameter in report.parameters]
    axes = Counter(trial.axis for trial in trials if trial.curve)
    first_start = min((trial.started for trial in trials if trial.started), default=0)
    places = [(p, {level: i for i, level in enumerate(p.levels)}) for p in charted(report)]
    numbers = {trial.name: number for number, trial in enumerate(trials)}

    def fields(trial: Trial) -> dict[str, Any]:
        curve = _thinned(trial.curve, max(_MOST_POINTS // len(trials), _FEWEST_POINTS))
        value = f"{report.objective.metric}: {value_cell(trial, report, digits).text}"
        started = trial.started - first_start if trial.started else None
        return {
            "name": printable(trial.name),
            "status": trial.status,
            "rank": trial.rank,
            "value": drawable(trial.value),
            "lines": _lines(f"{value}, {trial.status}", trial.config, varying),
            "error": error_of(trial) if trial.status == "failed" else None,
            "iterations": drawable(trial.iterations),
            "started": started,
            "ended": max((trial.ended or 0) - first_start, started or 0),
            "steps": [step for step, _ in curve],
            "values": [drawable(_rounded(value)) for _, value in curve],
            "levels": [
                level_of(trial, p) if p.is_numeric else place.get(level_of(trial, p))
                for p, place in places
            ],
            "details": _details(trial, varying),
        }

    return {
        "metric": printable(report.objective.metric),
        "axis": printable(axes.most_common(1)[0][0]) if axes else "",
        "trials": list(map(fields, trials)),
        "parameters": [_parameter(parameter, report) for parameter in charted(report)],
        "constants": _pairs({k: v for k, v in trials[0].config.items() if k not in varying}),
        "exploits": [_exploit(step, numbers, varying) for step in report.exploits],
    }


def _details(trial: Trial, varying: list[str]) -> dict[str, list[list[str]]]:
    names = list(trial.metrics)
    metrics = {n: format_value(trial.metrics[n], metric_unit(n)) for n in names[:_MOST_METRICS]}
    if len(names) > _MOST_METRICS:
        metrics["…"] = f"{len(names) - _MOST_METRICS} more, in the JSON"
    facts = {
        "status": trial.status,
        "error": error_of(trial) if trial.status == "failed" else None,
        "time": duration(trial.seconds),
        "files": trial.directory,
    }
    return {
        "Config": _pairs({key: trial.config[key] for key in varying if key in trial.config}),
        "Last values": _pairs(metrics),
        "Run": _pairs({label: fact for label, fact in facts.items() if fact}),
    }


def _lines(heading: str, config: Mapping[str, Any], varying: list[str]) -> list[str]:
    """Return what hovering shows."""
    keys = [key for key in varying if key in config][:_MOST_IN_HOVER]
    return list(
        map(printable, [heading, *(f"{key} = {setting_text(config[key])}" for key in keys)])
    )


def _pairs(values: Mapping[str, Any]) -> list[list[str]]:
    return [[printable(key), printable(as_text(value))] for key, value in values.items()]


def _parameter(parameter: Parameter, report: Report) -> dict[str, Any]:
    levels, is_numeric = parameter.levels, parameter.is_numeric
    return {
        "key": printable(parameter.key),
        "share": report.importance.shares.get(parameter.key),
        "isLog": parameter.is_log,
        "choices": None if is_numeric else list(map(printable, levels)),
        "levels": levels if is_numeric and len(levels) <= _MOST_TICKS else None,
    }


def _exploit(step: Exploit, numbers: dict[str, int], varying: list[str]) -> dict[str, Any]:
    heading = f"{step.target.name} went on from {step.source.name}"
    return {
        "source": numbers[step.source.name],
        "target": numbers[step.target.name],
        "iteration": drawable(step.iteration),
        "lines": _lines(heading, step.config, varying),
    }


def _thinned(curve: Curve, most: int) -> Curve:
    """Keep both ends, and the lowest and highest point of each stretch between them."""
    if len(curve) <= most:
        return curve
    length = -(-2 * len(curve) // most)
    stretches = (curve[start : start + length] for start in range(0, len(curve), length))
    kept = {end(each, key=lambda point: point[1]) for each in stretches for end in (min, max)}
    return tuple(sorted({curve[0], *kept, curve[-1]}))


def _rounded(value: float) -> float:
    return float(f"{value:.7g}")
