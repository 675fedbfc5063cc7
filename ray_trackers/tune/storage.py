"""Where a sweep's journals live: with their trials, or in a spool that mirrors remote storage."""

from __future__ import annotations

import contextlib
import hashlib
import os
import posixpath
import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pyarrow import fs

from ray_trackers.common import limits
from ray_trackers.common.secrets import explain
from ray_trackers.pipeline import attachments
from ray_trackers.pipeline.journal import FILE, HOME, Journal

SPOOL_VARIABLE = "RAY_TRACKERS_SPOOL_DIR"


def local_path(filesystem: Any, path: str) -> Path | None:
    """Return where `path` is on this machine, or None if the filesystem is remote."""
    while isinstance(filesystem, fs.SubTreeFileSystem):
        path = posixpath.join(filesystem.base_path, path.lstrip("/"))
        filesystem = filesystem.base_fs
    return Path(os.path.abspath(path)) if isinstance(filesystem, fs.LocalFileSystem) else None


def remote_files(filesystem: Any, directory: str) -> Iterator[tuple[str, Any]]:
    """Yield each file under a remote directory: its relative name and its `FileInfo`."""
    selector = fs.FileSelector(directory, recursive=True, allow_not_found=True)
    for info in filesystem.get_file_info(selector):
        name = posixpath.relpath("/" + info.path.lstrip("/"), "/" + directory.lstrip("/"))
        if info.is_file and not name.startswith(".."):
            yield name, info


def download(filesystem: Any, source: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with (
        filesystem.open_input_stream(source, compression=None) as theirs,
        target.open("wb") as ours,
    ):
        shutil.copyfileobj(theirs, ours, 1 << 20)


class Storage:
    """A sweep's storage when it is a local or mounted path: there is nothing to copy."""

    def __init__(self, root: Path) -> None:
        #: The experiment's directory on this machine.
        self.root = root

    def fetch(self, journal: Journal) -> None:
        """Bring back a journal that an earlier driver left in storage."""

    def watch(self, journal: Journal) -> None:
        """Keep storage's copy of a run up to date."""

    def unwatch(self, journal: Journal) -> None:
        """Note that a run will soon stop changing."""

    def finish(self, timeout: float, *, delivered: bool) -> None:
        """Make the last copy, and clear the spool if nothing in it is still needed."""


class SpooledStorage(Storage):
    def __init__(
        self, filesystem: Any, remote: str, name: str, warn: Callable[[str], None]
    ) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        spool = os.environ.get(SPOOL_VARIABLE) or os.path.join(cache, "ray_trackers", "spool")
        digest = hashlib.sha256(f"{filesystem.type_name}:{remote}:{name}".encode()).hexdigest()
        super().__init__(Path(spool, f"{posixpath.basename(remote)}-{digest[:10]}").absolute())
        self._filesystem, self._remote, self._warn = filesystem, remote, warn
        #: How many more rounds each run is looked at: a finished one still moves its cursors.
        self._watched: dict[Path, float] = {}
        self._copied: dict[Path, tuple[int, int]] = {}
        self._finishing, self._complete = threading.Event(), False
        self._thread = threading.Thread(target=self._mirror, name="ray_trackers", daemon=True)
        self._thread.start()

    def fetch(self, journal: Journal) -> None:
        remote = self._remote_path(journal.directory)
        files = dict(remote_files(self._filesystem, remote))
        if FILE in files and not (journal.path.exists() and journal.size() >= files[FILE].size):
            # Sinks append to their files in the run's directory, so those must come back too.
            for name, info in remote_files(
                self._filesystem, posixpath.dirname(posixpath.dirname(remote))
            ):
                if journal.run_directory != self.root and _is_sink_output(name):
                    download(self._filesystem, info.path, journal.run_directory / name)
            for name in sorted(files, key=lambda name: name == FILE):  # The journal last.
                download(self._filesystem, files[name].path, journal.directory / name)

    def watch(self, journal: Journal) -> None:
        self._watched[self._tree_of(journal)] = float("inf")

    def unwatch(self, journal: Journal) -> None:
        self._watched[self._tree_of(journal)] = 6

    def finish(self, timeout: float, *, delivered: bool) -> None:
        self._finishing.set()
        copied = -1
        while self._thread.is_alive() and len(self._copied) > copied:
            copied = len(self._copied)
            self._thread.join(timeout)
        if not self._complete:
            self._warn(f"not all of the journals reached storage; they are kept in {self.root}")
        elif delivered:
            attachments.discard(self.root)

    def _tree_of(self, journal: Journal) -> Path:
        return journal.directory if journal.run_directory == self.root else journal.run_directory

    def _remote_path(self, path: Path) -> str:
        return posixpath.join(self._remote, path.relative_to(self.root).as_posix())

    def _mirror(self) -> None:
        while not self._finishing.wait(limits.MIRROR_SECONDS):
            for tree, rounds in list(self._watched.items()):
                if self._copy_up(tree, final=False) and self._watched.get(tree) == rounds:
                    self._watched[tree] = rounds - 1
                    if rounds <= 1:
                        del self._watched[tree]
        self._complete = self._copy_up(self.root, final=True)

    def _copy_up(self, tree: Path, *, final: bool) -> bool:
        files = [Path(parent, name) for parent, _, names in os.walk(tree) for name in names]
        # Cursors first, so that the copy of one never points past the copy of its journal.
        files.sort(key=lambda file: (file.parent.name != "cursors", file.name == FILE))
        try:
            for file in files:
                # Snapshots are mostly gone within seconds, so only those left at the end travel.
                is_snapshot = HOME in file.parts and attachments.SNAPSHOTS in file.parts
                is_passing = file.suffix in (".lock", ".tmp", attachments.PENDING)
                if not (is_passing or file.is_symlink() or (is_snapshot and not final)):
                    with contextlib.suppress(_VanishedError):
                        self._copy_file(file)
        except Exception as error:
            self._warn(f"cannot copy journals to storage, and will try again: {explain(error)}")
            return False
        return True

    def _copy_file(self, file: Path) -> None:
        try:
            stat = file.stat()
            if self._copied.get(file) == (stat.st_size, stat.st_mtime_ns):
                return
            ours = file.open("rb")
        except FileNotFoundError:
            raise _VanishedError from None
        target = self._remote_path(file)
        with ours:
            if file not in self._copied:
                self._filesystem.create_dir(posixpath.dirname(target))
            with self._filesystem.open_output_stream(target, compression=None) as theirs:
                shutil.copyfileobj(ours, theirs, 1 << 20)
        self._copied[file] = (stat.st_size, stat.st_mtime_ns)


class _VanishedError(Exception):
    """A logging process deleted the file since it was listed."""


def _is_sink_output(name: str) -> bool:
    top = name.partition("/")[0]
    return top in ("tensorboard", "run.json") or top.endswith(".jsonl")


def storage_for(trial: Any, name: str, warn: Callable[[str], None]) -> Storage:
    filesystem, experiment = trial.storage.storage_filesystem, posixpath.dirname(trial.path)
    root = local_path(filesystem, experiment)
    return Storage(root) if root else SpooledStorage(filesystem, experiment, name, warn)
