"""Keeps remote storage up to date with the runs in a local directory, in the background."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ray_trackers.common import limits
from ray_trackers.common.errors import log_traceback
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.common.secrets import explain
from ray_trackers.journal.lines import Journal, find_journals
from ray_trackers.journal.remote import layout
from ray_trackers.journal.remote.leases import Lease
from ray_trackers.journal.remote.stored_run import StoredRun
from ray_trackers.journal.remote.stored_snapshots import StoredSnapshots

#: A run that has paused or ended still moves its cursors, so it is looked at for a while longer.
_QUIET_ROUNDS = 6
_LAST_TRIES = 3


@dataclass
class _Watch:
    is_live: bool
    has_ended: bool
    quiet_rounds: int = 0


@dataclass
class _MirroredRun:
    files: StoredRun
    snapshots: StoredSnapshots
    #: Replaced and never reset, so that a round which is under way cannot undo a resume.
    watch: _Watch | None = None


class Mirror:
    """`holder` names its lease. With `exclusive`, nobody else writes to these runs in storage."""

    def __init__(
        self,
        folder: RemoteFolder,
        root: Path,
        holder: str,
        warn: Callable[[str], None],
        *,
        exclusive: bool = False,
    ) -> None:
        self._folder, self._root, self._warn, self._exclusive = folder, root, warn, exclusive
        self.lease = Lease.of(folder, holder)
        self._runs: dict[Path, _MirroredRun] = {}
        self._read_only: set[Path] = set()
        self._stopping, self._has_records = threading.Event(), threading.Event()
        self._has_all, self._is_over = threading.Event(), threading.Event()
        self._is_failing = False
        #: The last copy holds everything.
        self.is_complete = False

    def run_in(self, directory: Path) -> StoredRun:
        return self._run(directory).files

    def download_records(self, journal: Journal, into: Path | None = None) -> None:
        """The journal comes last, because a copy that has it counts as whole."""
        run, name = self.run_in(journal.run_directory), journal.directory.name
        records = [each for each in run.names() if layout.is_record(each, name)]
        run.download(sorted(each for each in records if not layout.is_temporary(each)), into)

    def download_files(self, journal: Journal) -> None:
        run = self._run(journal.run_directory)
        names = layout.needed_for_delivery(run.files.names(), journal.directory.name)
        run.files.download(names)
        run.snapshots.note_downloaded(names)

    def download_read_only(self, name: str, modified_ns: int | None) -> None:
        """Download a file that is somebody else's, and must never be written back."""
        self._read_only.add(path := self._root / name)
        self._folder.download(name, path)
        if modified_ns:
            os.utime(path, ns=(modified_ns, modified_ns))

    def watch(self, journal: Journal, *, live: bool, ended: bool = False) -> None:
        self._run(journal.run_directory).watch = _Watch(live, ended)

    def start(self) -> None:
        # A large snapshot must hold up no journal, and neither of them the lease.
        self._lease_thread = _spawn(self._renew_lease)
        self._snapshot_thread = _spawn(self._copy_snapshots)
        _spawn(self._copy_runs)

    def stop(self) -> None:
        """Begin the last copy."""
        self._stopping.set()

    def wait(self, idle_timeout: float, *, records_only: bool = False) -> None:
        """Wait for the last copy, until storage has accepted nothing for `idle_timeout` seconds."""
        awaited, start = self._has_records if records_only else self._is_over, time.monotonic()
        while not awaited.wait(0.05):
            if time.monotonic() - max(start, self._folder.active_at) > idle_timeout:
                return
        self._is_over.wait(idle_timeout)

    def _run(self, directory: Path) -> _MirroredRun:
        prefix = directory.relative_to(self._root).as_posix()
        files = StoredRun(self._folder, self._root, prefix, self._read_only)
        return self._runs.setdefault(directory, _MirroredRun(files, StoredSnapshots(files)))

    def _watched(self) -> list[_MirroredRun]:
        runs = list(self._runs.values())
        return [run for run in runs if run.watch and run.watch.quiet_rounds < _QUIET_ROUNDS]

    def _renew_lease(self) -> None:
        self._attempt(self.lease.renew)
        while not self._has_all.wait(limits.MIRROR_SECONDS):
            self._attempt(self.lease.renew)
        self._attempt(self.lease.release)

    def _copy_snapshots(self) -> None:
        while not self._stopping.wait(limits.MIRROR_SECONDS):
            self._each(self._watched(), lambda run: run.snapshots.update(limits.WAITING_SECONDS))

    def _copy_runs(self) -> None:
        while not self._stopping.wait(limits.MIRROR_SECONDS):
            self._is_failing &= not self._each(self._watched(), _copy_run)
        try:
            self._copy_all()
        finally:
            self._has_all.set()
            self._lease_thread.join()
            self._is_over.set()

    def _copy_all(self) -> None:
        directories = dict.fromkeys(each.run_directory for each in find_journals(self._root))
        runs = [self._run(directory) for directory in directories]
        has_records = self._each(runs, lambda run: run.files.upload(), _LAST_TRIES)
        self._has_records.set()
        self._snapshot_thread.join()
        has_snapshots = self._each(runs, lambda run: run.snapshots.update(0.0), _LAST_TRIES)
        if has_records:  # Should this fail, storage still holds everything.
            self._each(
                runs, lambda run: run.files.merge(downloaded_too=self._exclusive), _LAST_TRIES
            )
        self.is_complete = has_records and has_snapshots

    def _each(
        self, runs: Iterable[_MirroredRun], task: Callable[[_MirroredRun], object], tries: int = 1
    ) -> bool:
        """Tell whether it worked for all. What fails for one run holds up no other."""
        left = list(runs)
        for _ in range(tries):
            left = [run for run in left if not self._attempt(functools.partial(task, run))]
        return not left

    def _attempt(self, task: Callable[[], object]) -> bool:
        try:
            task()
        except Exception as error:
            log_traceback(error)
            if not self._is_failing:  # Each error names another file.
                self._warn(f"cannot copy journals to storage, and will try again: {explain(error)}")
            self._is_failing = True
            return False
        return True


def _copy_run(run: _MirroredRun) -> None:
    watch = run.watch
    assert watch is not None
    if run.files.upload() or watch.is_live or not run.snapshots.is_idle:
        watch.quiet_rounds = 0
        return
    if watch.has_ended:  # Not at a pause: to merge at each would cost the square of its length.
        run.files.merge()
    watch.quiet_rounds += 1


def _spawn(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="ray_trackers", daemon=True)
    thread.start()
    return thread
