"""`compare`: read two runs and say how they differ."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ray_trackers.compare.configs import diff_configs
from ray_trackers.compare.errors import CompareError
from ray_trackers.compare.gates import Gate
from ray_trackers.compare.model.directions import guess_direction
from ray_trackers.compare.model.findings import MetricDiff, ResourceDiff
from ray_trackers.compare.model.units import metric_unit
from ray_trackers.compare.resources import diff_profiles
from ray_trackers.compare.results import Comparison
from ray_trackers.compare.sides import load_side, summarise
from ray_trackers.compare.spellings import unify_spellings
from ray_trackers.events.selection import Selection, as_patterns
from ray_trackers.ranking.rule import At, Objective
from ray_trackers.readers.errors import Notes, Warn, suggest
from ray_trackers.readers.focus import PROGRESS_KEYS, Focus
from ray_trackers.readers.judging import point_of
from ray_trackers.readers.runs import Direction, LoggedRun
from ray_trackers.readers.series import Point


def compare(
    base: str | os.PathLike[str],
    experimental: str | os.PathLike[str],
    *,
    metric: str | None = None,
    mode: Direction | None = None,
    at: At = "last",
    goals: Mapping[str, Direction] | None = None,
    includes: Iterable[str] = (),
    excludes: Iterable[str] = (),
    tags: Iterable[str] = (),
    dataset: str | None = None,
    fail_if_worse: Iterable[str] = (),
) -> Comparison:
    """Compare two runs or sweeps from their files.

    Args:
        base: A trial, `Tracker`, sweep, Lightning, Transformers, Ludwig or profile directory,
            or one file of results.
        experimental: The same, and not necessarily of the same kind.
        metric: Picks the best trial of a sweep.
        mode: Whether "min" or "max" of `metric` is best.
        at: Take each metric's "last" value, or its "best" where the direction is known.
        goals: Directions by metric, which override those of the runs and of the names.
        includes: Show only the metrics that match one of these names, prefixes or globs.
            Tune's bookkeeping is shown only if this or another argument names it.
        excludes: Hide the metrics and config keys that match one of these.
        tags: Show only these profiled tags.
        dataset: A label for the report.
        fail_if_worse: Rules such as "loss:min:5%", which decide `Comparison.passed`.

    Raises:
        CompareError: A file or an argument cannot be used.
    """
    if at not in ("last", "best"):
        raise CompareError(f"at must be 'last' or 'best', not {at!r}")
    gates = [Gate.parse(rule) for rule in _each(fail_if_worse)]
    declared = _declared_goals(goals or {}, metric, mode, gates)
    selection = Selection(as_patterns("includes", includes), as_patterns("excludes", excludes))

    def is_asked_for(name: str) -> bool:
        is_included = bool(selection.includes) and selection.included(name)
        return is_included or name == metric or name in declared

    notes, focus = Notes(), Focus(is_asked_for)
    old = load_side(base, metric, declared, at, focus, notes.add)
    new = load_side(experimental, metric, declared, at, focus, notes.add)

    unify_spellings(old.run, new.run, notes.add, declared.keys())
    metrics = _diff_metrics(old.run, new.run, declared, at, notes.add)
    if old.run.from_tune or new.run.from_tune:
        progress = {name for name in PROGRESS_KEYS if not is_asked_for(name)}
        metrics = [replace(row, is_progress=row.name in progress) for row in metrics]
    resources = [
        replace(row, direction=declared.get(f"{row.tag}/{row.name}", row.direction))
        for row in diff_profiles(old.profiles, new.profiles, _each(tags), notes.add)
    ]
    rows: dict[str, MetricDiff | ResourceDiff] = {}
    rows.update({f"{row.tag}/{row.name}": row for row in reversed(resources)})
    rows.update({row.name: row for row in metrics})
    checks = [gate.check(rows) for gate in gates]
    for name in [*(goals or {}), *([metric] if metric else [])]:
        if name not in rows:
            raise CompareError(f"neither run has the metric {name!r}. {suggest(name, rows)}")

    hidden = selection.for_config().excluded
    config = diff_configs(old.run.config, new.run.config)
    if bool(old.run.config) != bool(new.run.config):
        config = []
        notes.add(f"only the {'base' if old.run.config else 'experimental'} run has a config")
    base_summary, experimental_summary = summarise(old, new)
    return Comparison(
        base=base_summary,
        experimental=experimental_summary,
        at=at,
        dataset=dataset or _dataset(old.run, new.run),
        metrics=_select(metrics, selection),
        config=[row for row in config if not hidden(row.name)],
        resources=resources,
        checks=checks,
        notes=notes.sentences(),
    )


def _each(values: Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _declared_goals(
    goals: Mapping[str, Direction], metric: str | None, mode: Direction | None, gates: list[Gate]
) -> dict[str, Direction]:
    if mode and not metric:
        raise CompareError("--mode needs --metric, to say which metric it applies to")
    pairs = [*goals.items(), *((gate.metric, gate.direction) for gate in gates)]
    declared: dict[str, Direction] = {metric: mode} if metric and mode else {}
    for name, direction in [*declared.items(), *pairs]:
        if direction not in ("min", "max"):
            raise CompareError(f"the goal of {name} must be 'min' or 'max', not {direction!r}")
        if declared.setdefault(name, direction) != direction:
            raise CompareError(f"{name} is given both min and max as its goal")
    return declared


def _diff_metrics(
    base: LoggedRun, experimental: LoggedRun, declared: Mapping[str, Direction], at: At, warn: Warn
) -> list[MetricDiff]:
    goals = {**base.goals, **experimental.goals, **declared}
    features = base.features | experimental.features
    if base.series and experimental.series and base.series.keys().isdisjoint(experimental.series):
        warn("the runs have no metric in common")
    diffs = []
    for name in sorted(base.series.keys() | experimental.series.keys()):
        old, new = base.series.get(name), experimental.series.get(name)
        direction = goals.get(name, guess_direction(name))
        first, second = (
            _point(run, name, direction if at == "best" else None) for run in (base, experimental)
        )
        axes = list(dict.fromkeys(series.axis for series in (old, new) if series and series.axis))
        if len(axes) > 1:
            warn(f"the base run's steps count {axes[0]}, and the experimental run's {axes[1]}")
        diffs.append(
            MetricDiff(
                name=name,
                base=first.value if first else None,
                experimental=second.value if second else None,
                direction=direction,
                unit=metric_unit(name),
                feature=features.get(name),
                base_step=first.step if first and old and old.axis else None,
                experimental_step=second.step if second and new and new.axis else None,
                axis=" / ".join(axes),
                base_curve=old.curve() if old and old.axis else (),
                experimental_curve=new.curve() if new and new.axis else (),
            )
        )
    return diffs


def _point(run: LoggedRun, name: str, best: Direction | None) -> Point | None:
    if name not in run.series:
        return None
    return point_of(run, Objective(name, best, "best")) if best else run.series[name].last


def _select(metrics: list[MetricDiff], selection: Selection) -> list[MetricDiff]:
    names = [row.name for row in metrics]
    for pattern in selection.includes:
        if not any(map(Selection([pattern]).included, names)):
            raise CompareError(f"no metric matches {pattern!r}. {suggest(pattern, names)}")
    return [
        row for row in metrics if selection.included(row.name) and not selection.excluded(row.name)
    ]


def _dataset(*runs: LoggedRun) -> str | None:
    names = (run.dataset or run.config.get("dataset") for run in runs)
    return " / ".join(dict.fromkeys(name for name in names if isinstance(name, str))) or None
