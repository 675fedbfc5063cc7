"""Everything that one path contributes to a comparison."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ray_trackers.compare.errors import CompareError
from ray_trackers.compare.model.findings import At, RunSummary
from ray_trackers.compare.resources import SOURCES, Profiles, has_profiles, read_profiles
from ray_trackers.compare.sweeps import best_trial
from ray_trackers.readers.errors import ReadError, Warn
from ray_trackers.readers.runs import Direction, Run
from ray_trackers.readers.sources import EXPECTED, find_runs


@dataclass(frozen=True)
class LoadedSide:
    given: Path
    run: Run
    profiles: Profiles
    selection: str | None


def load_side(
    given: str | os.PathLike[str],
    metric: str | None,
    goals: Mapping[str, Direction],
    at: At,
    warn: Warn,
) -> LoadedSide:
    if "://" in os.fspath(given):
        raise CompareError(f"{given}: only local paths can be compared. Copy the run here first.")
    if not os.fspath(given):
        raise CompareError("the path of a run is empty")
    path = Path(os.path.expanduser(given))
    try:
        if path.name in SOURCES and path.is_dir():
            return _with_profiles(path.parent, Run(path.parent, "profile"), None, warn)
        readers = find_runs(path)
        if len(readers) > 1:
            return _with_profiles(path, *best_trial(path, readers, metric, goals, at, warn), warn)
        return _with_profiles(
            path, readers[0](warn) if readers else Run(path, "profile"), None, warn
        )
    except ReadError as error:
        raise CompareError(str(error)) from error
    except OSError as error:
        raise CompareError(
            f"{error.filename or path}: cannot be read ({error.strerror})"
        ) from error


def _with_profiles(given: Path, run: Run, selection: str | None, warn: Warn) -> LoadedSide:
    # Profiles lie in the run's directory or above it: Ludwig's are beside `experiment_run`.
    places = [place for place in [run.path, *run.path.parents] if place.is_relative_to(given)]
    home = next(filter(has_profiles, places), None)
    profiles = read_profiles(home, warn) if home else {}
    if not run.series and not profiles:
        if run.kind == "profile" and not home:
            raise CompareError(f"{given}: found no run here. {EXPECTED}")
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
