"""Build the report for a path: find its trials, read them, and rank them."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ray_trackers.common.locations import is_uri, normalized, without_credentials
from ray_trackers.common.remote import advice_on
from ray_trackers.common.secrets import explain
from ray_trackers.compare.objective import choose_objective
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.pages.extra import missing_extra
from ray_trackers.ranking.rule import Objective
from ray_trackers.readers.configs import flatten_config
from ray_trackers.readers.entries import Entry, find_entries
from ray_trackers.readers.errors import Notes, ReadError, Warn, listed, suggest
from ray_trackers.readers.remote_copies import RemoteCopy
from ray_trackers.readers.runs import Direction
from ray_trackers.report.failures import group_failures
from ray_trackers.report.groups import full_key, ranked_groups
from ray_trackers.report.loading import Loader
from ray_trackers.report.model import ACTIVE, Exploit, Report, Trial
from ray_trackers.report.parameters import varying_parameters
from ray_trackers.report.trials import presentable, read_trials, sample_metrics

_EXPECTED = "Give the directory of a sweep, of one trial, or one that holds runs."


class NoTrialsError(ReadError):
    """There is nothing to rank, or nothing yet."""


def build_report(
    location: str, metric: str | None, mode: Direction | None, over: str | None = None
) -> Report:
    """Raise `ReadError` if there is nothing to rank, or no way to tell how."""
    with opened(location) as place:
        return report_of(place, metric, mode, over)


def report_of(
    place: Checkout,
    metric: str | None,
    mode: Direction | None,
    over: str | None,
    loader: Loader | None = None,
) -> Report:
    try:
        return _build(place, metric, mode, over, loader or Loader())
    except ReadError as error:
        said = place.shown(error)
        is_placed = said.startswith(place.shown(place.root))
        raise type(error)(said if is_placed else f"{place.name}: {said}") from None


@contextlib.contextmanager
def opened(location: str) -> Iterator[Checkout]:
    """Yield a directory as it is, or a temporary copy of the results at a URI."""
    with opened_repeatedly(location) as look:
        yield look()


@contextlib.contextmanager
def opened_repeatedly(location: str, *, cursors: bool = False) -> Iterator[Callable[[], Checkout]]:
    """Like `opened`, but yield a function. Each call brings the copy up to date."""
    location = normalized(location)
    if not location:
        raise ReadError("the path is empty")
    if not is_uri(location):
        yield lambda: Checkout(Path(os.path.abspath(os.path.expanduser(location))))
        return

    def look() -> Checkout:
        try:
            return copy.update()
        except (OSError, ValueError) as error:
            cause = ": ".join(filter(None, [advice_on(error), explain(error)]))
            raise ReadError(f"{without_credentials(location)}: {cause}") from None

    with tempfile.TemporaryDirectory(prefix="ray_trackers-") as scratch:
        copy = RemoteCopy(location, Path(scratch), cursors=cursors)
        yield look


def _build(
    place: Checkout, metric: str | None, mode: Direction | None, over: str | None, loader: Loader
) -> Report:
    notes = Notes()
    entries = find_entries(place, notes.add, loader)
    if not entries:
        why = "; ".join(notes.sentences()[:3]) or _EXPECTED
        raise NoTrialsError(f"found no trials here. {why}")
    objective, has_mode = choose_objective(
        entries, metric, mode, lambda: sample_metrics(entries, loader), notes.add
    )
    read = read_trials(entries, objective, place, loader, notes.add)
    trials = _ranked([trial for _, trial in read], objective)
    if all(trial.value is None for trial in trials):
        is_due = not (loader.is_watching and any(trial.status in ACTIVE for trial in trials))
        is_given = metric is not None
        _explain_absence(trials, objective.metric, notes.add, is_given=is_given, is_due=is_due)
    elif not has_mode:
        raise ReadError(
            f"is a lower or a higher {objective.metric} better? Add --mode min or --mode max."
        )
    if len(sweeps := {entry.sweep.directory for entry in entries if entry.is_trial}) > 1:
        names = listed(sweep.name for sweep in sweeps)
        notes.add(f"these are the trials of {len(sweeps)} sweeps together: {names}")
    if not loader.is_watching and (advice := missing_extra("optuna", "plotly")):
        notes.add(advice)
    parameters = varying_parameters(trials)
    importance = loader.importance(trials, parameters)
    parameters.sort(key=lambda each: (each.is_label, -importance.shares.get(each.key, 0)))
    over = None if over is None else full_key(over, trials)
    groups = [] if over is None else ranked_groups(trials, parameters, over, objective, notes.add)
    return Report(
        over=over,
        groups=groups,
        name=place.root.name,
        place=place.name,
        objective=objective,
        trials=trials,
        parameters=parameters,
        importance=importance,
        failures=group_failures(trials, parameters),
        exploits=list(_exploits(read, notes.add)),
        notes=list(map(place.shown, notes.sentences())),
    )


def _ranked(trials: list[Trial], objective: Objective) -> list[Trial]:
    """Equal values share a rank. NaN comes after every number, and no value last."""
    ranks: dict[float | None, int] = {}
    ordered = sorted(trials, key=lambda trial: objective.sort_key(trial.value, trial.name))
    for place, trial in enumerate(ordered, start=1):
        trial.rank = None if trial.mark else ranks.setdefault(trial.value, place)
    return ordered


def _explain_absence(
    trials: list[Trial], metric: str, warn: Warn, *, is_given: bool, is_due: bool
) -> None:
    """A sweep that has only begun, or in which every trial failed, still has a report."""
    names = {name for trial in trials for name in trial.metrics}
    is_over = any(trial.status in ("finished", "stopped early") for trial in trials)
    if names and (is_given or is_over):
        absence = f"no trial has the metric {metric!r}. {suggest(metric, names)}"
        if is_due:
            raise ReadError(absence)
        warn(f"so far, {absence}")
    else:
        warn(f"no trial has reported {metric}")


def _exploits(read: list[tuple[Entry, Trial]], warn: Warn) -> Iterator[Exploit]:
    tagged = {(e.sweep.directory, e.state.tag): trial for e, trial in read if e.state}
    for directory, sweep in {entry.sweep.directory: entry.sweep for entry, _ in read}.items():
        if sweep.tune.exploits and not sweep.tune.trials:
            warn(f"{directory}: PBT's lineage cannot be told without Tune's experiment_state file")
        for exploit in sweep.tune.exploits:
            source, target = (tagged.get((directory, t)) for t in (exploit.source, exploit.target))
            if source and target:
                config = presentable(flatten_config(exploit.config))
                public = {key: value for key, value in config.items() if key in target.config}
                yield Exploit(source, target, exploit.iteration, public)
