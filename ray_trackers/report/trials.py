"""Each entry as a trial, with its value and status."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray_trackers.common.secrets import HIDDEN, redact
from ray_trackers.compare.configs import shown, without_addresses
from ray_trackers.compare.spellings import usual_spellings
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.ranking.rule import Objective
from ray_trackers.readers.entries import Entry, is_being_written
from ray_trackers.readers.errors import ReadError, Warn, listed
from ray_trackers.readers.focus import PROGRESS_KEYS, is_bookkeeping
from ray_trackers.readers.judging import name_of, score_of
from ray_trackers.readers.runs import REPLACED, LoggedRun, as_number
from ray_trackers.report.loading import Loader, Reading
from ray_trackers.report.model import Trial
from ray_trackers.report.statuses import last_traceback, status_of, was_stopped_early

_MOST_TROUBLED = 5
#: How many runs are asked for their metrics, where nothing names a goal.
_SAMPLE = 10
#: A date beyond this is some other number.
_YEAR_5000 = 1e11


def sample_metrics(entries: list[Entry], loader: Loader) -> set[str]:
    names: set[str] = set()
    answered, error = 0, None
    for entry in entries:
        try:
            metrics = _own_metrics(loader.sample(entry))
        except ReadError as fault:
            error = error or fault
            continue
        names.update(metrics)
        if (answered := answered + bool(metrics)) == _SAMPLE:
            break
    if error and not names:
        raise error
    return usual_spellings(names)


def read_trials(
    entries: list[Entry], objective: Objective, place: Checkout, loader: Loader, warn: Warn
) -> list[tuple[Entry, Trial]]:
    """Return them in the order given. One that cannot be read has no value, and a note."""
    read = _without_copies(_noted(entries, loader.readings(entries, objective.metric), warn))
    # Tune's own files hold the keys that `excludes` kept out of the journals.
    journalled = [run.config for _, run in read if run.kind == "ray_trackers" and run.from_tune]
    public = set().union(*journalled)
    by_sweep: dict[Path, list[tuple[Entry, LoggedRun, Trial]]] = defaultdict(list)
    trials = []
    for entry, run in read:
        if journalled and entry.sweep.journals and run.kind != "ray_trackers":
            run.metadata.is_path_secret = not run.config.keys() <= public
            run.config = {key: value for key, value in run.config.items() if key in public}
        trials.append((entry, trial := _trial(entry, run, objective, place, loader)))
        by_sweep[entry.sweep.directory].append((entry, run, trial))
    for siblings in by_sweep.values():
        longest = max((trial for _, _, trial in siblings), key=lambda t: t.iterations or 0)
        for entry, run, trial in siblings:
            if was_stopped_early(entry, run, trial, longest, loader.last_done):
                trial.status = "stopped early"
    _tell_apart(trials, place.root)
    _note_other_names([trial for _, trial in trials], objective.metric, warn)
    return trials


def presentable(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _without_addresses(shown(key, config[key])) for key in sorted(config)}


def _noted(
    entries: list[Entry], readings: list[Reading], warn: Warn
) -> list[tuple[Entry, LoggedRun]]:
    read, troubles, errors = [], [], []
    for entry, (run, notes) in zip(entries, readings, strict=True):
        if isinstance(run, ReadError):
            errors.append(run)
            run = LoggedRun(entry.directory, "tune")
        read.append((entry, run))
        # Going back to a checkpoint is what PBT and retries do.
        if said := [note for note in notes if not (run.from_tune and note.endswith(REPLACED))]:
            troubles.append(said)
    if errors and not any(run.series for _, run in read):
        raise errors[0]
    for notes_of_one in troubles[:_MOST_TROUBLED]:
        for note in notes_of_one:
            warn(note)
    if len(troubles) > _MOST_TROUBLED:
        warn(f"{len(troubles) - _MOST_TROUBLED} more trials have such notes")
    for fault in errors:
        warn(f"{str(fault).rstrip('.')}. So that trial has no value")
    return read


def _without_copies(read: list[tuple[Entry, LoggedRun]]) -> list[tuple[Entry, LoggedRun]]:
    """`JsonlSink` may have written a run once more, elsewhere under the same path."""
    originals = {run.metadata.id for _, run in read if run.kind == "ray_trackers"}
    return [(e, run) for e, run in read if run.kind != "jsonl" or run.metadata.id not in originals]


def _trial(
    entry: Entry, run: LoggedRun, objective: Objective, place: Checkout, loader: Loader
) -> Trial:
    metadata, state, series = run.metadata, entry.state, run.series.get(objective.metric)
    score = score_of(run, objective)
    status = status_of(entry, run, lambda: is_being_written(entry, place, loader))
    started, ended = metadata.started, metadata.updated
    if state and run.kind == "tune":  # The results give only whole seconds.
        started, ended = state.started or started, max(state.updated or 0, ended or 0)
    started, ended = (each if each and 0 < each < _YEAR_5000 else None for each in (started, ended))
    counted = {key: as_number(metadata.latest.get(key)) for key in PROGRESS_KEYS if run.from_tune}
    seconds = max(metadata.seconds, counted.get("time_total_s") or 0)
    config = presentable(score.config if score else run.config)
    is_path_secret = metadata.is_path_secret or HIDDEN in config.values()
    checkpoint, found = (
        score.checkpoint if score else None,
        entry.found if entry.has_results else None,
    )
    return Trial(
        name=name_of(entry, run),
        id=state.id if state else metadata.id,
        status=status,
        stopped_by=metadata.stopped_by if status == "stopped early" else None,
        stop_reason=metadata.stop_reason if status == "stopped early" else None,
        config=config,
        value=score.value if score else None,
        step=score.step if score else None,
        iteration=score.iteration if score else None,
        checkpoint=checkpoint and os.path.relpath(entry.directory / checkpoint, place.root),
        source=found and found._replace(path=Path(os.path.relpath(found.path, place.root))),
        iterations=counted.get("training_iteration"),
        seconds=seconds or (max(ended - started, 0) if started and ended else None),
        started=started,
        ended=ended,
        reported=metadata.reported,
        traceback=redact(last_traceback(entry, run)) if status == "failed" else None,
        directory=None if is_path_secret else place.shown(entry.directory),
        metrics=_own_metrics(run),
        axis=series.axis if series else "",
        curve=series.curve() if series else (),
    )


def _own_metrics(run: LoggedRun) -> dict[str, float]:
    last = run.metadata.latest | {name: series.last.value for name, series in run.series.items()}
    return {
        name: number
        for name in sorted(last)
        if not is_bookkeeping(name, from_tune=run.from_tune)
        if not (run.from_tune and name in PROGRESS_KEYS)
        if (number := as_number(last[name])) is not None
    }


def _tell_apart(trials: list[tuple[Entry, Trial]], root: Path) -> None:
    """Name those that share a name by their directories."""
    counts = Counter(trial.name for _, trial in trials)
    for number, (entry, trial) in enumerate(trials, start=1):
        if counts[trial.name] > 1:
            path = os.path.relpath(entry.directory, root)
            is_usable = trial.directory and path != "." and entry.found
            trial.name = path if is_usable else f"{trial.name} ({trial.id or number})"


def _note_other_names(trials: list[Trial], metric: str, warn: Warn) -> None:
    """A trial that lacks the metric may hold it under a name that the others do not use."""
    usual = {name for trial in trials if trial.value is not None for name in trial.metrics}
    odd = [trial for trial in trials if trial.value is None and trial.metrics.keys() - usual]
    if usual and odd:
        names = {name for trial in odd for name in trial.metrics} - usual
        warn(
            f"not ranked, for lack of {metric}: {listed(trial.name for trial in odd)}. "
            f"If it is there under another name, rename it: {listed(names)}"
        )


def _without_addresses(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_addresses, value))
    return without_addresses(value) if isinstance(value, str) else value
