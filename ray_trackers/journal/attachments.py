"""The files beside a journal: media, and snapshots of artifacts."""

from __future__ import annotations

import hashlib
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ray_trackers.common import limits
from ray_trackers.common.files import link_or_copy
from ray_trackers.events.records import Artifact, Record, Result
from ray_trackers.journal.lines import HOME, Journal

MEDIA = "media"
SNAPSHOTS = "snapshots"
#: A media file with this suffix stands in for one that is still being rendered.
PENDING = ".pending"
#: An empty file beside the journal, once `ray-trackers clean` has deleted something there.
CLEANED = "cleaned"
GONE = "its files are no longer beside the journal"

Transfer = Callable[[Path, Path], object]


class AttachmentError(ValueError):
    """A file that a record names cannot be delivered."""


def locate(journal: Journal, relative: str) -> Path:
    """Return the path that a record names, refusing any that leads out of the journal."""
    home = Path(os.path.realpath(journal.directory))
    path = Path(os.path.realpath(home / relative))
    if home not in path.parents:
        raise AttachmentError("its file is outside the journal's directory")
    if not path.exists():
        is_cleaned = (home / CLEANED).exists()
        raise AttachmentError(GONE + ", which `ray-trackers clean` has cleaned" * is_cleaned)
    if any(entry.is_symlink() for entry in path.rglob("*")):
        raise AttachmentError("it holds a link that could lead out of the journal's directory")
    return path


def with_paths(record: Record, change: Callable[[str], str]) -> Record:
    """Return a copy of `record` in which each path is changed."""
    if isinstance(record, Artifact) and record.path is not None:
        return replace(record, path=change(record.path))
    if isinstance(record, Result):
        media = {k: replace(m, path=m.path and change(m.path)) for k, m in record.media.items()}
        return replace(record, media=media)
    return record


def files_under(source: Path, skip: Callable[[Path], bool] | None = None) -> Iterator[Path]:
    """Yield the regular files of a tree, following links, and never those of a journal."""

    def walk(directory: Path, parents: frozenset[str]) -> Iterator[Path]:
        for entry in sorted(directory.iterdir()):
            if entry.name == HOME or (skip and skip(entry)):
                continue
            if entry.is_dir():
                real = os.path.realpath(entry)
                if real not in parents and HOME not in Path(real).parts:
                    yield from walk(entry, parents | {real})
            elif entry.is_file():
                yield entry

    return walk(source, frozenset([os.path.realpath(source)]))


def snapshot(
    source: Path,
    target: Path,
    transfer: Transfer = link_or_copy,
    skip: Callable[[Path], bool] | None = None,
) -> None:
    """Put a file, or a directory's files, into the directory `target`."""
    root, files = (
        (source, files_under(source, skip)) if source.is_dir() else (source.parent, [source])
    )
    target.mkdir(parents=True, exist_ok=True)
    for file in files:
        copy = target / file.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        transfer(file, copy)


def check_is_no_journal(path: Path) -> None:
    if HOME in path.parts:
        raise AttachmentError("a journal is not uploaded")


def tree_size(path: Path, skip: Callable[[Path], bool] | None = None) -> int:
    check_is_no_journal(path)
    files = files_under(path, skip) if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files)


def own_size(path: Path) -> int:
    """Return the bytes that deleting a file or a tree frees. A hard link elsewhere keeps them."""
    found = (each.lstat() for each in [path, *path.rglob("*")] if not each.is_dir())
    return sum(each.st_size for each in found if each.st_nlink == 1)


def digest_of(directory: Path, progress: Callable[[], object] = lambda: None) -> str:
    """Return a SHA-256 of the names and contents of a directory's files."""
    digest = hashlib.sha256()
    for file in files_under(directory):
        digest.update(os.fsencode(f"{file.relative_to(directory)}\0{file.stat().st_size}\0"))
        with file.open("rb") as stream:
            while data := stream.read(1 << 20):
                digest.update(data)
                progress()
    return digest.hexdigest()


def own_output_filter(run_directory: Path) -> Callable[[Path], bool]:
    """Leave out the sinks' own stores, or each upload of a run's directory holds the last."""

    def is_own(path: Path) -> bool:
        if path.parent != run_directory:
            return False
        if path.name == "artifacts":
            return (run_directory / "artifacts.jsonl").exists()
        return path.name in ("wandb", "mlartifacts") or "mlflow.db" in path.name

    return is_own


def discard(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


class SnapshotBudget:
    """Bounds the disk that snapshots take while they wait for upload."""

    def __init__(self) -> None:
        setting = os.environ.get(limits.SNAPSHOT_BUDGET_VARIABLE) or limits.SNAPSHOT_BUDGET_GIB
        try:
            self.limit_bytes = int(float(setting) * 2**30)
        except (ValueError, OverflowError):
            name = limits.SNAPSHOT_BUDGET_VARIABLE
            raise ValueError(f"{name} must be a number of GiB, not {setting!r}") from None
        self._sizes: dict[Path, int] = {}
        self._total = 0
        self._recount_at = 64
        self._lock = threading.Lock()

    def reserve(self, path: Path, size_bytes: int) -> None:
        """Make room for a snapshot, or raise. A run may always have one, however large."""
        with self._lock:
            self._total -= self._sizes.pop(path, 0)
            self._reserve(path, size_bytes)

    def _reserve(self, path: Path, size_bytes: int) -> None:
        if self._total + size_bytes > self.limit_bytes or len(self._sizes) > self._recount_at:
            # Logging processes delete what they have uploaded, and tell nobody.
            self._sizes = {held: size for held, size in self._sizes.items() if held.exists()}
            self._total = sum(self._sizes.values())
            self._recount_at = 2 * len(self._sizes) + 64
        over = self._total + size_bytes > self.limit_bytes
        if over and any(held.parent == path.parent for held in self._sizes):
            raise AttachmentError(
                f"snapshots that wait for upload fill their {self.limit_bytes / 2**30:g} GiB "
                f"budget (set {limits.SNAPSHOT_BUDGET_VARIABLE} to raise it)"
            )
        path.mkdir(parents=True, exist_ok=True)
        self._sizes[path] = size_bytes
        self._total += size_bytes
