"""Finding the runs in a tree of directories."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from ray_trackers.journal.lines import HOME
from ray_trackers.readers.errors import PassOver, ReadError, Warn, listed
from ray_trackers.readers.runs import Kind
from ray_trackers.readers.tensorboard_runs import files_of_run, is_from_our_sink
from ray_trackers.readers.transformers_runs import CHECKPOINT

_NEVER_RUNS = (HOME, ".git", ".ipynb_checkpoints")
#: A run of another kind inside one of these is the same training, as its framework logged it.
_TRIALS = ("ray_trackers", "tune")


class Found(NamedTuple):
    path: Path
    kind: Kind


def find_folders(
    root: Path,
    kind_of: Callable[[Path, PassOver], Kind | None],
    warn: Warn,
    *,
    anywhere: Kind | None = None,
    known: Mapping[Path, Found] | None = None,
) -> list[Found]:
    """Return the runs at or under `root`, at any depth, and name those that do not count.

    Runs of the kind `anywhere` count wherever they lie. What `TensorBoardSink` wrote is a copy of
    a run, and counts only where there is nothing else. The runs that are `known`, from an earlier
    search, are not looked into.
    """
    runs: list[Found] = []
    copies: list[Found] = []
    passed_over: dict[str, list[str]] = defaultdict(list)
    seen: set[str] = set()
    pending: deque[tuple[Path, Found | None]] = deque([(root, None)] if root.is_dir() else [])

    def pass_over(path: Path, reason: str) -> None:
        passed_over[reason].append(str(path.relative_to(root)))

    while pending:
        directory, outer = pending.pop()
        # Links are followed, and one such as `latest` must not count its target twice.
        real = os.path.realpath(directory)
        if real in seen:
            continue
        seen.add(real)
        if known and directory in known:
            runs.append(known[directory])
            continue
        try:
            kind, children = kind_of(directory, pass_over), subfolders(directory)
        except (OSError, ReadError) as error:
            fault = (
                f"{directory}: cannot be read ({error.strerror})"
                if isinstance(error, OSError)
                else str(error)
            )
            if outer is None and not _is_hidden(directory, root):
                raise ReadError(fault) from error
            warn(f"{fault}; did not look for runs there")
            continue
        if kind == "tensorboard":  # Some of its sub-folders are read as parts of it.
            seen.update(os.path.realpath(file.parent) for file in files_of_run(directory))
        if kind == "tensorboard" and is_from_our_sink(directory):
            copies += [] if _is_hidden(directory, root) else [Found(directory, kind)]
        elif kind:
            found = Found(directory, kind)
            if kind != anywhere and (reason := _why_not(found, outer, root)):
                pass_over(directory, reason)
            else:
                runs.append(found)
                outer = found
        for child in reversed(children):
            if _may_hold_runs(child, kind, outer):
                # Hidden ones come last, so that a link to one is met first.
                add = pending.appendleft if child.name.startswith(".") else pending.append
                add((child, outer))
    for reason, names in passed_over.items():
        warn(f"{root}: passed over {reason}: {listed(names)}")
    return runs or copies


def subfolders(directory: Path) -> list[Path]:
    """Return the directories in `directory`, sorted; none if it is not a directory."""
    if not directory.is_dir():
        return []
    with os.scandir(directory) as entries:
        return sorted(directory / entry.name for entry in entries if entry.is_dir())


def _may_hold_runs(child: Path, parent: Kind | None, outer: Found | None) -> bool:
    if parent == "transformers" and CHECKPOINT.fullmatch(child.name):
        return False  # It is read as a part of its parent.
    if parent == "ray_trackers" and child.name == "tensorboard":
        return False  # The sink's copy of its parent.
    # A link in a run leads out of it, as often as not to a huge data set.
    return child.name not in _NEVER_RUNS and not (outer and child.is_symlink())


def _why_not(run: Found, outer: Found | None, root: Path) -> str | None:
    if _is_hidden(run.path, root):
        return "runs in hidden folders"
    if outer is None:
        return None
    if any(part.startswith("checkpoint") for part in run.path.relative_to(outer.path).parts):
        return "results in a run's checkpoints"
    is_mirror = run.kind == "tensorboard" != outer.kind  # Most frameworks write these as well.
    if is_mirror or (outer.kind in _TRIALS and run.kind not in _TRIALS):
        return "other logs inside a run"
    return None


def _is_hidden(directory: Path, root: Path) -> bool:
    return any(part.startswith(".") for part in directory.relative_to(root).parts)
