"""Working copies of a directory in remote storage, for `status` and `sync`."""

from __future__ import annotations

import contextlib
import posixpath
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray_trackers.common import limits
from ray_trackers.common.locations import without_credentials
from ray_trackers.common.notices import Warnings, say
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import FILE, HOME, Journal
from ray_trackers.journal.remote.leases import Lease
from ray_trackers.journal.remote.mirror import Mirror

_Listing = dict[str, Any]


@dataclass
class Checkout:
    """The runs that a command was asked about, on this machine."""

    root: Path
    #: Where they came from, if that is remote storage.
    uri: str | None = None
    #: The directories of the runs that a process elsewhere is working on.
    live: Collection[Path] = field(default_factory=set)

    @property
    def name(self) -> str:
        return without_credentials(self.uri) if self.uri else str(self.root)

    def shown(self, text: object) -> str:
        """Name the originals, and not their copies."""
        place = self.name.partition("?")[0] if self.uri else self.name
        return str(text).replace(str(self.root), place)


@contextlib.contextmanager
def for_reading(uri: str, part: str = "") -> Iterator[Checkout]:
    """Download the journals and their cursors, of the runs whose directories' names have `part`."""
    folder = RemoteFolder.from_uri(uri)
    with tempfile.TemporaryDirectory(prefix="ray_trackers-") as scratch:
        root, listing = _root_in(Path(scratch), folder), _list(folder)
        held = [lease.directory for lease in _leases(folder, listing) if lease.renewed()]
        runs = {run: files for run, files in _by_run(listing).items() if part in run}
        mirror = Mirror(folder, root, "status", Warnings())
        for journal in _register_runs(mirror, root, runs):
            mirror.download_records(journal)
        yield Checkout(root, uri, {root / run for run in runs if _is_under(run, held)})


@contextlib.contextmanager
def for_delivery(
    uri: str, needs_files: Callable[[Journal], bool], logs: Collection[str] = ()
) -> Iterator[Checkout]:
    """Download the runs that nobody else is working on, and write back what becomes of them.

    `logs` names the files that are wanted of runs that ran without us.
    """
    folder = RemoteFolder.from_uri(uri)
    listing, held = _list_when_settled(folder)
    found = _by_run(listing)
    runs = {run: files for run, files in found.items() if not _is_under(run, held)}
    wanted = [name for name in listing if _is_log(name, logs) and not _is_under(name, held)]
    scratch = Path(tempfile.mkdtemp(prefix="ray_trackers-"))
    root = _root_in(scratch, folder)
    mirror = Mirror(folder, root, "sync", Warnings(), exclusive=True)
    is_started = False
    try:
        if runs or wanted:
            mirror.lease.renew()  # What could not be written back is not delivered.
            mirror.start()
            is_started = True
        for journal in _register_runs(mirror, root, runs):
            mirror.download_records(journal)
            if needs_files(journal):
                mirror.download_files(journal)
                mirror.watch(journal, live=True)
        for name in wanted:
            mirror.download_read_only(name, listing[name].mtime_ns)
        busy = (found.keys() - runs.keys()) or held
        yield Checkout(root, uri, {root / run for run in busy})
    finally:
        if is_started:
            _write_back(mirror, root)
        attachments.discard(scratch)


def _list(folder: RemoteFolder) -> _Listing:
    try:
        return folder.files(missing_ok=False)
    except FileNotFoundError:
        raise OSError("it does not exist") from None


def _list_when_settled(folder: RemoteFolder) -> tuple[_Listing, list[str]]:
    """Return all files, and the directories that a live process is working on."""
    listing = _list(folder)
    if not (leases := [lease for lease in _leases(folder, listing) if lease.renewed()]):
        return listing, []
    say(f"waiting up to {limits.LEASE_SECONDS:.0f} s to see if its last writer is still alive")
    held = [lease.directory for lease in leases if lease.is_being_renewed()]
    return _list(folder), held


def _write_back(mirror: Mirror, root: Path) -> None:
    mirror.stop()
    mirror.wait(limits.STALL_SECONDS)
    if not mirror.is_complete:
        raise OSError(f"the cursors could not all be written back, and are kept in {root}")


def _root_in(scratch: Path, folder: RemoteFolder) -> Path:
    """Keep the last two names, which an imported trial takes for its group's and its own."""
    root = scratch.joinpath(*posixpath.normpath(f"/{folder.path}").split("/")[-2:])
    root.mkdir(parents=True, exist_ok=True)
    return root


def _leases(folder: RemoteFolder, listing: _Listing) -> list[Lease]:
    leases = Lease.among(folder, listing)
    is_experiment = any(name.startswith("experiment_state") for name in listing)
    if not is_experiment and "/" in folder.path and any(n.startswith(HOME) for n in listing):
        parent = folder.at("..")  # It may be a trial, whose sweep holds the lease.
        leases += Lease.among(parent, parent.files(HOME, recursive=False))
    return leases


def _is_under(run: str, directories: list[str]) -> bool:
    return any(not each or f"{run}/".startswith(f"{each}/") for each in directories)


def _is_log(name: str, logs: Collection[str]) -> bool:
    return posixpath.basename(name) in logs and HOME not in name.split("/")


def _journal_name(name: str) -> tuple[str, str] | None:
    """Return the run's directory and the journal's name, if this is a journal."""
    match name.split("/"):
        case [*run, home, journal, file] if (home, file) == (HOME, FILE) and HOME not in run:
            return "/".join(run), journal
    return None


def _by_run(listing: _Listing) -> dict[str, _Listing]:
    """Give each file to the nearest directory above it that holds a run."""
    directories = {found[0] for found in map(_journal_name, listing) if found}
    runs: dict[str, _Listing] = defaultdict(dict)
    for name, info in listing.items():
        directory = posixpath.dirname(name)
        while directory and directory not in directories:
            directory = posixpath.dirname(directory)
        if directory in directories:
            runs[directory][name] = info
    return runs


def _register_runs(mirror: Mirror, root: Path, runs: dict[str, _Listing]) -> list[Journal]:
    for run, listing in runs.items():
        mirror.run_in(root / run).set_listing(listing)
    names = (found for files in runs.values() for found in map(_journal_name, files) if found)
    return [Journal.of(root / run, name) for run, name in sorted(names)]
