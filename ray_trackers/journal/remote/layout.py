"""Classifies the files of a run's directory by their relative names."""

from __future__ import annotations

import fnmatch
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ray_trackers.common import backups, segments
from ray_trackers.journal import attachments
from ray_trackers.journal.cursor import DIRECTORY as CURSORS
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import FILE, HOME

#: Lies beside a snapshot in storage for as long as some of its files may be missing.
PARTIAL = ".partial"
#: W&B writes an unfinished one again, and deletes the first.
OFFLINE_RUNS = "wandb/offline-run-*"
#: By a cursor's id: what its sink goes on writing in the run's own directory.
_OUTPUTS = {
    Destination("jsonl", "jsonl", {}).id: (
        "metrics*.jsonl",
        "rows.*.jsonl",
        "artifacts.jsonl",
        "run*.json",
        "output*.log",
    ),
    Destination("tensorboard", "tensorboard", {}).id: ("tensorboard/*",),
    "wandb-*": (OFFLINE_RUNS,),
}


def is_record(name: str, journal: str) -> bool:
    """Tell whether it is the journal of this name, or one of its cursors or outboxes."""
    return name == f"{HOME}/{journal}/{FILE}" or name.startswith(f"{HOME}/{journal}/{CURSORS}/")


def is_temporary(name: str) -> bool:
    is_the_users = name.startswith("artifacts/")
    return name.endswith((".lock", ".tmp", attachments.PENDING)) and not is_the_users


def snapshot_of(name: str) -> str | None:
    """Return the snapshot's directory, for one of its files or the notes beside it."""
    match name.split("/"):
        case [home, journal, attachments.SNAPSHOTS, entry, *_] if home == HOME:
            return "/".join([home, journal, attachments.SNAPSHOTS, entry.partition(".")[0]])
    return None


def outputs_of(destination_ids: Iterable[str]) -> list[str]:
    """Return globs for the files that these destinations go on writing in a run's directory."""
    ids = list(destination_ids)
    return [glob for id_, globs in _OUTPUTS.items() if fnmatch.filter(ids, id_) for glob in globs]


def needed_for_delivery(names: Iterable[str], journal: str) -> list[str]:
    """Choose a journal's media and whole snapshots, and the files that its sinks go on with."""
    names = list(names)
    cursors = fnmatch.filter(names, f"{HOME}/{journal}/{CURSORS}/*.json")
    patterns = outputs_of(Path(cursor).stem for cursor in cursors)
    present = set(names)
    return [
        name
        for name in names
        if name.startswith(f"{HOME}/{journal}/")
        if not is_record(name, journal) and f"{snapshot_of(name)}{PARTIAL}" not in present
    ] + [name for pattern in patterns for name in fnmatch.filter(names, pattern)]


def mend_download(root: Path) -> None:
    """Make a copy that somebody downloaded fit for writing: whole files, and no half snapshots."""
    for parent, children, names in os.walk(root):
        directory = Path(parent)
        if directory.name == attachments.SNAPSHOTS and directory.parent.parent.name == HOME:
            children.clear()
            for marker in directory.glob(f"[!.]*{PARTIAL}"):
                attachments.discard(marker.with_suffix(""))
                marker.unlink()
            continue
        found: dict[str, list[Path]] = defaultdict(list)
        for name in names:
            whole, _ = segments.split_name(backups.original_name(name) or name)
            if whole != name:
                found[whole].append(directory / name)
        for whole, parts in found.items():
            segments.join(directory / whole, parts)
