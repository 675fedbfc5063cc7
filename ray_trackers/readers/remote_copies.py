"""A temporary copy of the files that hold results, from a directory in remote storage."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import posixpath
import re
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ray_trackers.common.remote import RemoteFolder
from ray_trackers.common.segments import SegmentedFile
from ray_trackers.journal.lines import FILE, HOME
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.journal.remote.leases import Lease

_NAMES = """
    result.json progress.csv params.json error.txt experiment_state*.json tuner.pkl pbt_global.txt
    metrics*.jsonl run.json run.tracker.json config.json metrics.csv hparams.yaml trainer_state.json
    test_statistics.json model_hyperparameters.json
"""
_WANTED = re.compile("|".join(map(fnmatch.translate, _NAMES.split())))
_TUNES_CHECKPOINT = re.compile(r"checkpoint_.*")
#: A sweep is thousands of small files, so the time goes on round trips.
_DOWNLOADS = 16


@contextlib.contextmanager
def copy_of(uri: str) -> Iterator[Checkout]:
    """Download the results, and no checkpoints or media. Nothing is written to storage."""
    folder = RemoteFolder.from_uri(uri)
    try:
        listing = folder.files(missing_ok=False)
    except FileNotFoundError:
        raise OSError("it does not exist") from None
    files = SegmentedFile.all_of(folder, listing)
    with tempfile.TemporaryDirectory(prefix="ray_trackers-") as scratch:
        root = Path(scratch, posixpath.basename(posixpath.normpath(f"/{folder.path}")) or "root")
        root.mkdir()
        wanted = [file for name, file in files.items() if _is_wanted(name, files)]
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            list(pool.map(lambda file: _download(folder, file, root / file.name), wanted))
        live = {root / lease.directory for lease in Lease.among(folder, listing) if lease.renewed()}
        if (root / HOME).is_dir() and _is_in_live_sweep(folder):
            live.add(root)
        yield Checkout(root, uri, live)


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


def _download(folder: RemoteFolder, file: SegmentedFile, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with target.open("wb") as copy:
            copy.writelines(file.chunks())
    except FileNotFoundError:  # Its segments were merged since they were listed.
        target.write_bytes(folder.read(file.name) or b"")
    if file.modified:
        os.utime(target, (file.modified, file.modified))
