"""Everything that one path contributes to a comparison."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ray_trackers.compare.errors import CompareError
from ray_trackers.compare.model.findings import RunSummary
from ray_trackers.compare.resources import SOURCES, Profiles, has_profiles, read_profiles
from ray_trackers.compare.sweeps import best_trial
from ray_trackers.ranking.rule import At
from ray_trackers.readers.errors import Notes, ReadError, Warn, listed
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.folders import Found
from ray_trackers.readers.runs import Direction, LoggedRun
from ray_trackers.readers.sources import EXPECTED, find_runs, read_run


@dataclass(frozen=True)
class LoadedSide:
    given: Path
    run: LoggedRun
    profiles: Profiles
    selection: str | None


def load_side(
    given: str | os.PathLike[str],
    metric: str | None,
    goals: Mapping[str, Direction],
    at: At,
    focus: Focus,
    warn: Warn,
) -> LoadedSide:
    if "://" in os.fspath(given):
        raise CompareError(f"{given}: only local paths can be compared. Copy the run here first.")
    if not os.fspath(given):
        raise CompareError("the path of a run is empty")
    path = Path(os.path.expanduser(given))
    try:
        if path.name in SOURCES and path.is_dir():
            return _with_profiles(path.parent, LoggedRun(path.parent, "profile"), None, warn)
        found = _find(path, warn)
        if len(found) > 1 and (metric or found[0].path != path):
            best, selection = best_trial(path, metric, goals, at, focus, warn)
            return _with_profiles(path, best, selection, warn)
        if inner := [str(run.path.relative_to(path)) for run in found[1:]]:
            warn(
                f"{path}: is a run, and holds more: {listed(inner)}. Add --metric to rank them all."
            )
        run = read_run(found[0], focus, warn) if found else LoggedRun(path, "profile")
        return _with_profiles(path, run, None, warn)
    except ReadError as error:
        raise CompareError(str(error)) from error
    except OSError as error:
        raise CompareError(
            f"{error.filename or path}: cannot be read ({error.strerror})"
        ) from error


def _find(path: Path, warn: Warn) -> list[Found]:
    notes = Notes()
    found = find_runs(path, notes.add)
    if not found and not has_profiles(path):
        # An error shows no notes, and here they are its cause.
        cause = "; ".join(notes.sentences()[:3]) or EXPECTED
        raise CompareError(f"{path}: found no run here. {cause}")
    for note in notes.sentences():
        warn(note)
    return found


def _with_profiles(given: Path, run: LoggedRun, selection: str | None, warn: Warn) -> LoadedSide:
    # Profiles lie in the run's directory or above it: Ludwig's are beside `experiment_run`.
    places = [place for place in [run.path, *run.path.parents] if place.is_relative_to(given)]
    home = next(filter(has_profiles, places), None)
    profiles = read_profiles(home, warn) if home else {}
    if not run.series and not profiles:
        raise CompareError(f"{run.path}: holds no numeric results")
    return LoadedSide(given, run, profiles, selection)


def summarise(base: LoadedSide, experimental: LoadedSide) -> tuple[RunSummary, RunSummary]:
    first, second = (
        RunSummary(name=name, path=side.run.path, kind=side.run.kind, selection=side.selection)
        for name, side in zip(_names(base, experimental), (base, experimental), strict=True)
    )
    return first, second


def _names(*sides: LoadedSide) -> list[str]:
    """Name each side by as much of the end of its path as tells them apart."""
    paths = [Path(os.path.abspath(s.run.path if s.selection else s.given)) for s in sides]
    for length in range(1, max(len(path.parts) for path in paths) + 1):
        names = [str(Path(*path.parts[-length:])) for path in paths]
        if names[0] != names[1]:
            return names
    return [f"{paths[0].name} (base)", f"{paths[1].name} (experimental)"]
