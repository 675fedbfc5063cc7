"""Freeing the files that every destination has, for `ray-trackers clean`.

Journals and cursors always stay. Only files that a delivered record names are deleted, and later
records name others. So a writer that starts meanwhile loses nothing, and no lock is held.
"""

from __future__ import annotations

import contextlib
import enum
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ray_trackers.common.remote import RemoteFolder
from ray_trackers.common.secrets import explain
from ray_trackers.events import records
from ray_trackers.journal import attachments
from ray_trackers.journal.cursor import DIRECTORY as CURSORS
from ray_trackers.journal.lines import HOME, Journal
from ray_trackers.journal.ownership import has_writer, is_being_delivered
from ray_trackers.journal.remote import layout
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.journal.status import DeliveryStatus, RunStatus, survey
from ray_trackers.runs.storage import spool_of
from ray_trackers.sinks.destinations import sink_for
from ray_trackers.sync.attached_files import LocalFiles, StoredFiles

#: A journal may be anyone's, and could name any path.
_ATTACHMENT = re.compile(rf"{attachments.MEDIA}/\w[\w.-]*|{attachments.SNAPSHOTS}/\w+")


class Reason(enum.Enum):
    """Why a run or a spool is left as it is."""

    LIVE = "a process is still at work on it"
    PENDING = "its delivery is pending"
    DROPPED = "a destination dropped some of it"
    ONLY_COPY = "no destination is known to keep its files"
    NOT_STORED = "it holds something that storage lacks"


@dataclass
class Place:
    """What became of one run's files, or of one spool."""

    name: str
    is_spool: bool = False
    left: Reason | None = None
    media: int = 0
    snapshots: int = 0
    freed_bytes: int = 0


@dataclass
class Cleaning:
    """With `dry_run`, it only counts."""

    checkout: Checkout
    dry_run: bool
    places: list[Place] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def run(self) -> None:
        runs, self.problems = survey(self.checkout.root)
        if not runs and not self.problems:
            raise ValueError(f"{self.checkout.name}: there is no journal in it")
        self._storage = RemoteFolder.from_uri(self.checkout.uri) if self.checkout.uri else None
        self._runs = {run.journal.directory: run for run in runs}
        self._live = _live_among(runs) | {*self.checkout.live}
        for run in runs:
            with self._noting_errors():
                self._clean_run(run)
        for spool, copy in self._spools().items():
            with self._noting_errors():
                self._clean_spool(spool, copy)

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.problems.append(explain(error))

    def _clean_run(self, run: RunStatus) -> None:
        place = Place(run.info.name, left=self._why_left(run))
        if place.left is None:
            files = self._files_of(run.journal)
            sizes = files.sizes(_needless(run.journal))
            if sizes and not any(map(_keeps_files, run.deliveries)):
                place.left, sizes = Reason.ONLY_COPY, {}
            if sizes and not self.dry_run:
                files.delete(sizes)
            place.media = sum(name.startswith(attachments.MEDIA) for name in sizes)
            place.snapshots, place.freed_bytes = len(sizes) - place.media, sum(sizes.values())
        if place.media or place.snapshots or (place.left and run.info.kind != "sweep"):
            self.places.append(place)

    def _clean_spool(self, spool: Path, copy: Path) -> None:
        runs, problems = survey(spool)
        self.problems += problems
        if not runs or problems:
            return
        reasons = (
            self._why_needed(run, copy / run.journal.directory.relative_to(spool)) for run in runs
        )
        left = Reason.LIVE if _live_among(runs) else next(filter(None, reasons), None)
        size = 0 if left else attachments.own_size(spool)
        if not left and not self.dry_run:
            shutil.rmtree(spool)
        self.places.append(Place(str(spool), is_spool=True, left=left, freed_bytes=size))

    def _why_left(self, run: RunStatus) -> Reason | None:
        if run.journal.run_directory in self._live:
            return Reason.LIVE
        if run.status is None or any(each.pending for each in run.deliveries):
            return Reason.PENDING
        # Not every reason names its file. These never reached the journal, or have left it.
        lost = {getattr(loss, "reason", None) for loss, _ in run.journal.read(only=records.Loss)}
        dropped = {reason for each in run.deliveries for reason in each.dropped} - lost
        return Reason.DROPPED if any(attachments.GONE not in each for each in dropped) else None

    def _why_needed(self, spooled: RunStatus, copy: Path) -> Reason | None:
        """A spooled run may go once its copy in storage is as long, and is delivered."""
        home = spooled.journal.directory
        stored = self._runs.get(copy)
        if stored is None or not _continues(stored, spooled):
            return Reason.NOT_STORED
        if reason := self._why_left(stored):
            return reason
        served = {each.destination.id for each in stored.deliveries}
        if any(each.pending and each.destination.id not in served for each in spooled.deliveries):
            return Reason.PENDING
        # Such as the best checkpoint so far, which a restore needs and storage never gets.
        held = {
            f"{folder.name}/{entry.name}"
            for folder in home.iterdir()
            if folder.is_dir() and folder.name != CURSORS
            for entry in folder.iterdir()
            if entry.is_dir() or folder.name == attachments.MEDIA
            if not layout.is_temporary(entry.name)
        }
        held -= self._files_of(stored.journal).sizes(held).keys()
        if any(map(_keeps_files, stored.deliveries)):
            held -= _needless(stored.journal)
        return Reason.NOT_STORED if held else None

    def _spools(self) -> dict[Path, Path]:
        """Return this machine's spools, each with its directory in the checkout of storage."""
        spools = {}
        for run in self._runs.values():
            if self._storage and run.info.kind != "trial":
                folder = self._folder_of(run.journal.run_directory)
                spool = spool_of(folder.filesystem, folder.path, run.journal.directory.name)
                spools[spool] = run.journal.run_directory
        return {spool: copy for spool, copy in spools.items() if (spool / HOME).is_dir()}

    def _files_of(self, journal: Journal) -> LocalFiles | StoredFiles:
        if self._storage is None:
            return LocalFiles(journal)
        return StoredFiles(self._folder_of(journal.directory))

    def _folder_of(self, directory: Path) -> RemoteFolder:
        assert self._storage is not None
        return self._storage.at(directory.relative_to(self.checkout.root).as_posix())


def _live_among(runs: list[RunStatus]) -> set[Path]:
    """Return the runs' directories. A `sync` takes trials in turn, so one counts for its sweep."""
    sweeps: dict[str, list[RunStatus]] = defaultdict(list)
    for run in runs:
        sweeps[run.info.sweep or run.info.key].append(run)
    return {
        run.journal.run_directory
        for sweep in sweeps.values()
        if any(
            has_writer(each.journal, each.info) or is_being_delivered(each.journal)
            for each in sweep
        )
        for run in sweep
    }


def _keeps_files(delivery: DeliveryStatus) -> bool:
    with contextlib.suppress(Exception):  # Its class may not be installed here.
        return delivery.until is None and sink_for(delivery.destination).keeps_files()
    return False


def _needless(journal: Journal) -> set[str]:
    """Name the files that nothing needs once the journal is delivered."""
    paths: list[str | None] = []
    for record, _ in journal.read(mentioning=b'"path":"'):
        if isinstance(record, records.Result):
            paths += [
                media.path
                for media in record.media.values()
                # A table that grows is sent whole again when its run goes on.
                if not media.appends and (media.kind == "image" or not media.optional)
            ]
        elif type(record) is records.Artifact:
            # A logged model that was registered has no checkpoint that `sync --to` could send.
            is_model = record.source == records.REGISTERED_MODEL
            paths += [] if is_model and records.LOGGED_MODEL in record.metadata else [record.path]
    return {path for path in paths if isinstance(path, str) and _ATTACHMENT.fullmatch(path)}


def _continues(stored: RunStatus, spooled: RunStatus) -> bool:
    """Each copy of an abandoned run is given an end of its own, so ends do not count."""

    def lines(run: RunStatus) -> Iterator[str]:
        read = run.journal.read()
        return (repr(record) for record, _ in read if not isinstance(record, records.End))

    theirs = lines(stored)
    is_same_run = stored.info.key == spooled.info.key
    return is_same_run and all(line == next(theirs, None) for line in lines(spooled))
