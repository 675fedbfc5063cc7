"""A report as the JSON that the page's scripts read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ray_trackers.compare.model.findings import Curve
from ray_trackers.compare.model.units import format_value, metric_unit
from ray_trackers.pages.document import printable
from ray_trackers.pages.labels import short_keys, short_labels
from ray_trackers.pages.page import drawable
from ray_trackers.report.failures import error_of, traceback_lines
from ray_trackers.report.model import Exploit, Parameter, Report, Trial
from ray_trackers.report.parameters import NOT_SET, as_text, level_of
from ray_trackers.report.tables import duration, setting_text, value_cell, value_digits

#: More would crowd the axes, and make each change of a filter slow.
MOST_CHARTED = 12
#: Over all curves. A curve is thinned to its share, but to no fewer than `_FEWEST_POINTS`.
_MOST_POINTS = 120_000
_FEWEST_POINTS = 20
_MOST_METRICS = 30
_MOST_IN_HOVER = 8
#: In characters.
_AXIS_LABEL, _CHOICE_LABEL, _HEADING_LABEL = 20, 16, 32


def charted(report: Report) -> list[Parameter]:
    return [parameter for parameter in report.parameters if not parameter.is_label][:MOST_CHARTED]


def key_headings(report: Report) -> dict[str, str]:
    """Return the leaderboard's heading for each key that varies."""
    keys = [parameter.key for parameter in report.parameters]
    headings = short_keys([*keys, report.objective.metric], _HEADING_LABEL)
    return {key: headings[key] for key in keys}


def page_data(report: Report) -> dict[str, Any]:
    trials, digits = report.trials, value_digits(report)
    varying = [parameter.key for parameter in report.parameters]
    axes = Counter(trial.axis for trial in trials if trial.curve)
    first_start = min((trial.started for trial in trials if trial.started), default=0)
    parameters, headings = charted(report), key_headings(report)
    choices = {each.key: _choice_labels(each) for each in parameters}
    labels = short_keys([*varying, report.objective.metric], _AXIS_LABEL)
    names = short_labels((trial.name for trial in trials), _AXIS_LABEL)
    numbers = {trial.name: number for number, trial in enumerate(trials)}

    def fields(trial: Trial) -> dict[str, Any]:
        curve = _thinned(trial.curve, max(_MOST_POINTS // len(trials), _FEWEST_POINTS))
        value = f"{report.objective.metric}: {value_cell(trial, report, digits).text}"
        started = trial.started - first_start if trial.started else None
        return {
            "name": printable(trial.name),
            "label": printable(names[trial.name]),
            "status": trial.status,
            "endedInNaN": trial.ended_in_nan,
            "traceback": "\n".join(map(printable, traceback_lines(trial))),
            "rank": trial.rank,
            "value": _value(trial),
            "lines": _lines(f"{value}, {trial.status}", trial.config, varying),
            "error": error_of(trial) if trial.status == "failed" else None,
            "iterations": drawable(trial.iterations),
            "started": started,
            "ended": max((trial.ended or 0) - first_start, started or 0),
            "steps": [step for step, _ in curve],
            "values": [drawable(_rounded(value)) for _, value in curve],
            "levels": [_level(trial, each, choices[each.key]) for each in parameters],
            "details": _details(trial, headings),
        }

    return {
        "metric": printable(report.objective.metric),
        "metricLabel": printable(labels[report.objective.metric]),
        "mode": report.objective.mode,
        "headings": list(map(printable, headings.values())),
        "axis": printable(axes.most_common(1)[0][0]) if axes else "",
        "trials": list(map(fields, trials)),
        "parameters": [
            {
                "key": printable(each.key),
                "label": printable(labels[each.key]),
                "share": report.importance.shares.get(each.key),
                "isLog": each.is_log,
                "choices": [choices[each.key][level] for level in each.levels]
                if not each.is_numeric
                else None,
            }
            for each in parameters
        ],
        "constants": _pairs({k: v for k, v in trials[0].config.items() if k not in varying}),
        "exploits": [_exploit(step, numbers, varying) for step in report.exploits],
    }


def _details(trial: Trial, headings: dict[str, str]) -> dict[str, list[list[str]]]:
    names = list(trial.metrics)
    metrics = {n: format_value(trial.metrics[n], metric_unit(n)) for n in names[:_MOST_METRICS]}
    if len(names) > _MOST_METRICS:
        metrics["…"] = f"{len(names) - _MOST_METRICS} more, in the JSON"
    facts = {
        "status": trial.status,
        "stopped by": trial.stop_reason,
        "error": error_of(trial) if trial.status == "failed" else None,
        "time": duration(trial.seconds),
        "files": trial.directory,
    }
    return {
        "Config": _pairs({headings[k]: trial.config[k] for k in headings if k in trial.config}),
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


def _value(trial: Trial) -> float | str:
    """Return a number that a chart can place, or else the label of a lane beside the numbers."""
    if trial.value is None or trial.mark:
        return trial.mark or ""
    if drawable(trial.value) is None:
        return "Infinity" if trial.value > 0 else "-Infinity"
    return trial.value


def _choice_labels(parameter: Parameter) -> dict[str, str]:
    labels = {} if parameter.is_numeric else short_labels(parameter.levels, _CHOICE_LABEL)
    return {level: printable(label) for level, label in labels.items()}


def _level(trial: Trial, parameter: Parameter, labels: Mapping[str, str]) -> float | str:
    """Return a trial's number for a key, or else a label, so that every trial can be drawn."""
    level: float | str | None = level_of(trial, parameter)
    if level is not None:
        return labels[level] if isinstance(level, str) else level
    if parameter.key not in trial.config:
        return NOT_SET
    text = as_text(trial.config[parameter.key])
    return printable(text) if len(text) <= _CHOICE_LABEL else "other"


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
