"""Reading resource profiles in Ludwig's layout, and how two sets of them differ."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ray_trackers.compare.errors import CompareError
from ray_trackers.compare.model.directions import words
from ray_trackers.compare.model.findings import SYSTEM, ResourceDiff
from ray_trackers.compare.model.units import resource_unit
from ray_trackers.readers.errors import Warn, listed, suggest
from ray_trackers.readers.folders import subfolders
from ray_trackers.readers.json_files import read_json_object
from ray_trackers.readers.runs import Direction, as_number, leaves

SOURCES = (SYSTEM, "torch_ops_resource_usage")
RUN_FILE = re.compile(r"run_([0-9]+)\.json")

_COSTS = frozenset({"time", "usage", "used", "footprint", "oom"})


@dataclass(frozen=True)
class Usage:
    """The runs of one tag: the mean of each number, and the machine that they ran on."""

    means: dict[str, float]
    machine: dict[str, str]


#: By tag and source.
Profiles = dict[tuple[str, str], Usage]


def has_profiles(directory: Path) -> bool:
    return any((directory / source).is_dir() for source in SOURCES)


def read_profiles(directory: Path, warn: Warn) -> Profiles:
    return {
        (folder.name, source): usage
        for source in SOURCES
        for folder in subfolders(directory / source)
        if (usage := _read_tag(folder, warn))
    }


def diff_profiles(
    base: Profiles, experimental: Profiles, tags: Collection[str], warn: Warn
) -> list[ResourceDiff]:
    known = {tag for tag, _ in base.keys() | experimental.keys()}
    for tag in tags:
        if tag not in known:
            raise CompareError(f"neither run has a profile tagged {tag!r}. {suggest(tag, known)}")
    diffs = []
    for key in sorted(base.keys() | experimental.keys()):
        tag, source = key
        if tags and tag not in tags:
            continue
        if key not in base or key not in experimental:
            warn(f"only the {'base' if key in base else 'experimental'} run has {source}/{tag}")
            continue
        old, new = base[key], experimental[key]
        for name in sorted(old.machine.keys() & new.machine.keys()):
            if old.machine[name] != new.machine[name]:
                warn(f"the profiles differ in {name}: {old.machine[name]} and {new.machine[name]}")
        diffs += [
            ResourceDiff(
                name=name,
                base=old.means.get(name),
                experimental=new.means.get(name),
                direction=_direction(name),
                unit=resource_unit(name),
                tag=tag,
                source=source,
            )
            for name in sorted(old.means.keys() | new.means.keys())
        ]
    return diffs


def _read_tag(folder: Path, warn: Warn) -> Usage | None:
    totals: dict[str, float] = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    machine: dict[str, str] = {}
    runs, failed = 0, []
    for path in sorted(folder.iterdir()):
        if not RUN_FILE.fullmatch(path.name) or not path.is_file():
            continue
        figures = read_json_object(path)
        if figures.pop("failed", False):
            failed.append(path.name)
            continue
        runs += 1
        for name, value in leaves(figures):
            if isinstance(value, str) and name.endswith(("name", "architecture", "version", "tag")):
                machine[name] = value
            elif (number := as_number(value)) is not None:
                totals[name] += number
                counts[name] += 1
            elif isinstance(value, str):
                warn(f"{path}: left out {name}, which is text, not a number")
    if failed:
        warn(f"{folder}: left out {listed(failed)}, in which the profiled code raised an error")
    means = {name: total / counts[name] for name, total in totals.items()}
    return Usage(means | {"num_runs": runs}, machine) if runs else None


def _direction(name: str) -> Direction | None:
    return "min" if _COSTS.intersection(words(name)) else None
