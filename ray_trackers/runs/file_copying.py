"""Copying a directory, from any filesystem, to a place beside the journal."""

from __future__ import annotations

import functools
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ray_trackers.common import limits
from ray_trackers.common.files import link_or_copy
from ray_trackers.common.remote import RemoteFolder, local_path
from ray_trackers.journal import attachments
from ray_trackers.recording.background import Background


class Source(NamedTuple):
    """A directory on a pyarrow filesystem, or with None, on this machine."""

    filesystem: Any
    path: str

    @property
    def local(self) -> Path | None:
        return Path(self.path) if self.filesystem is None else local_path(*self)


def source_of(checkpoint: Any) -> Source:
    """Return the directory of one of Ray's `Checkpoint`s."""
    return Source(checkpoint.filesystem, checkpoint.path.rstrip("/"))


class SourceFile(NamedTuple):
    size_bytes: int
    copy_to: Callable[[Path], object]


def list_files(source: Source, skipped: tuple[str, ...] = ()) -> dict[str, SourceFile]:
    """Return the files by relative name. If any prefix is `skipped`, so are sinks' stores."""
    if (root := source.local) is None:
        folder = RemoteFolder(*source)
        return {
            name: SourceFile(info.size, functools.partial(folder.download, name))
            for name, info in folder.files().items()
            if not name.startswith((*skipped, "wandb/") if skipped else ())
        }
    if not root.is_dir():
        return {}
    is_own = attachments.own_output_filter(root)

    def skip(entry: Path) -> bool:
        is_listed = entry.parent == root and entry.name.startswith(skipped)
        return bool(skipped) and (is_listed or is_own(entry))

    return {
        file.relative_to(root).as_posix(): SourceFile(
            file.stat().st_size, functools.partial(link_or_copy, file)
        )
        for file in attachments.files_under(root, skip)
    }


def size_of(files: Mapping[str, SourceFile]) -> int:
    return sum(file.size_bytes for file in files.values())


def copy_files(
    files: Mapping[str, SourceFile],
    target: Path,
    background: Background,
    *,
    missing_ok: bool = False,
) -> None:
    """Raise `FileNotFoundError` if there are no files, or without `missing_ok`, if one is gone."""
    if not files:
        raise FileNotFoundError
    for name, file in files.items():
        background.note_progress(file.size_bytes / limits.USUAL_UPLOAD_BYTES_PER_SECOND)
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            file.copy_to(target / name)
        except FileNotFoundError:
            if not missing_ok:
                raise


def hard_link(source: Path, target: Path) -> None:
    """It takes no time, or raises `OSError`."""
    attachments.snapshot(source, target, lambda old, new: os.link(old.resolve(), new))


def shared_files(directory: Path) -> dict[Path, tuple[int, int]]:
    """Return the size and time of each file that has another hard link, and so may yet change."""
    stats = ((file, file.stat()) for file in directory.rglob("*") if file.is_file())
    return {file: (stat.st_size, stat.st_mtime_ns) for file, stat in stats if stat.st_nlink > 1}


def unshare(files: Mapping[Path, tuple[int, int]], scratch: Path, background: Background) -> bool:
    """Replace these `shared_files` by copies. Tell whether none was written to in the meantime."""
    for file, (size_bytes, modified) in files.items():
        background.note_progress(size_bytes / limits.USUAL_UPLOAD_BYTES_PER_SECOND)
        copy = scratch / f"{uuid.uuid4().hex}.tmp"
        try:
            if is_shared := file.stat().st_nlink > 1:
                shutil.copy2(file, copy)
            if ((now := file.stat()).st_size, now.st_mtime_ns) != (size_bytes, modified):
                return False
            if is_shared:
                copy.replace(file)
        finally:
            copy.unlink(missing_ok=True)
    return True
