"""A temporary copy of the files that hold results, from a directory in remote storage."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import os
import posixpath
import re
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

from ray_trackers.common.remote import RemoteFolder
from ray_trackers.common.segments import SegmentedFile, segment_name
from ray_trackers.journal.cursor import DIRECTORY as CURSORS
from ray_trackers.journal.lines import FILE, HOME
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.journal.remote.leases import Lease

_NAMES = """
    result.json progress.csv params.json error.txt experiment_state*.json tuner.pkl pbt_global.txt
    metrics*.jsonl run.json run.tracker.json config.json metrics.csv hparams.yaml trainer_state.json
    test_statistics.json model_hyperparameters.json
"""
_WANTED = re.compile("|".join(map(fnmatch.translate, _NAMES.split())))
_CURSOR = re.compile(rf"(^|/){re.escape(HOME)}/[^/]+/{CURSORS}/[^/]+\.(json|files)$")
_TUNES_CHECKPOINT = re.compile(r"checkpoint_.*")
#: A sweep is thousands of small files, so the time goes on round trips.
_DOWNLOADS = 16
_NEW_SECONDS = 5.0


#: The offset, size and time of each segment of a file.
_Segments = list[tuple[int, int, int | None]]


class RemoteCopy:
    """Holds the results, and no checkpoints or media. Nothing is written to storage."""

    def __init__(self, uri: str, scratch: Path, *, cursors: bool) -> None:
        self._uri, self._scratch, self._has_cursors = uri, scratch, cursors
        #: What each file was made of when it was downloaded.
        self._held: dict[str, _Segments] = {}

    @functools.cached_property
    def _folder(self) -> RemoteFolder:
        return RemoteFolder.from_uri(self._uri)

    def update(self) -> Checkout:
        """Download what is new since the last call."""
        folder = self._folder
        try:
            listing = folder.files(missing_ok=False)
        except FileNotFoundError:
            raise OSError("it does not exist") from None
        # Before the downloads, which may take longer than a lease lasts.
        leased = [lease.directory for lease in Lease.among(folder, listing) if lease.renewed()]
        files = SegmentedFile.all_of(folder, listing)
        root = self._scratch / (posixpath.basename(posixpath.normpath(f"/{folder.path}")) or "root")
        root.mkdir(exist_ok=True)
        wanted = {
            name: [(*span, listing[segment_name(name, span[0])].mtime_ns) for span in file.spans()]
            for name, file in files.items()
            if _is_wanted(name, files) or (self._has_cursors and _CURSOR.search(name))
        }
        for name in self._held.keys() - wanted.keys():
            (root / name).unlink(missing_ok=True)
            del self._held[name]
        changed = [name for name in wanted if wanted[name] != self._held.get(name)]
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            list(pool.map(lambda n: self._download(files[n], wanted[n], root / n), changed))
        live = {root / directory for directory in leased}
        if (root / HOME).is_dir() and _is_in_live_sweep(folder):
            live.add(root)
        return Checkout(root, self._uri, live)

    def _download(self, file: SegmentedFile, segments: _Segments, target: Path) -> None:
        """Go on from the first segment that has changed."""
        pairs = zip(segments, self._held.get(file.name, []), strict=False)
        start = sum(new[1] for new, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        self._held[file.name] = []  # Should this be cut short.
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with target.open("ab") as copy:
                copy.truncate(start)
                copy.writelines(file.chunks(start))
            # Storage may keep whole seconds, so a new cursor can look like the one it replaces.
            if not (_CURSOR.search(file.name) and abs(time.time() - file.modified) < _NEW_SECONDS):
                self._held[file.name] = segments
        except FileNotFoundError:  # Its segments were merged since they were listed.
            target.write_bytes(self._folder.read(file.name) or b"")
        if file.modified:
            os.utime(target, (file.modified, file.modified))


def _is_in_live_sweep(folder: RemoteFolder) -> bool:
    """A trial has no lease of its own."""
    sweep = folder.at("..")
    with contextlib.suppress(OSError):  # The credentials may reach no further.
        names = sweep.files(HOME, recursive=False) if "/" in folder.path else {}
        return any(lease.renewed() for lease in Lease.among(sweep, names))
    return False


def _is_wanted(name: str, files: Mapping[str, SegmentedFile]) -> bool:
    *folders, base = name.split("/")
    if HOME in folders:
        return base == FILE and folders[-2:-1] == [HOME]
    if base == "progress.csv" and (results := files.get("/".join([*folders, "result.json"]))):
        return not results.size
    return bool(_WANTED.match(base)) and not any(map(_TUNES_CHECKPOINT.fullmatch, folders))
