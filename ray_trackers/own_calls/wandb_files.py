"""`run.save` and `run.dir`."""

from __future__ import annotations

import contextlib
import filecmp
import glob
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ray_trackers.channel.messages import ArtifactInfo
from ray_trackers.channel.outlets import files_by_name
from ray_trackers.own_calls.current import Bound, warn


class WatchedFiles:
    """W&B watches these files. Here they are sent at `save`, and at `finish` if they changed."""

    def __init__(self, bound: Bound) -> None:
        self._bound = bound
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        #: Absolute globs, each with the directory that its files are named from.
        self._watched: dict[str, Path] = {}
        #: The size and time that each file had when it was sent.
        self._sent: dict[Path, tuple[int, int]] = {}

    def directory(self) -> Path:
        warn("files in wandb's run.dir are uploaded by run.save and run.finish, and not otherwise")
        if self._scratch is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="ray_trackers-")
            self._watched[glob.escape(self._scratch.name)] = Path(self._scratch.name)
        return Path(self._scratch.name)

    def save(self, pattern: str, base_path: Any, policy: str, *, is_glob: bool) -> list[str]:
        """Send the files that match, as they are now. Names are relative as in W&B."""
        whole = Path(os.path.abspath(pattern))
        default = whole.parent.parent if os.path.isabs(pattern) else Path()
        if self._scratch and whole.is_relative_to(self._scratch.name):
            default = Path(self._scratch.name)
        base = Path(os.path.abspath(default if base_path is None else base_path))
        if not whole.is_relative_to(base):
            raise ValueError(f"{pattern!r} is outside the base path {str(base)!r}")
        absolute = os.path.join(
            glob.escape(os.getcwd()), pattern if is_glob else glob.escape(pattern)
        )
        if policy != "now":
            self._watched[absolute] = base
        if not (files := _matches(absolute, base)):
            warn(f"no file matches wandb's save({pattern!r}). Later ones need run.finish()")
        self._send(files)
        return [str(file) for file in files.values()]

    def note_sent(self, files: Mapping[str, Path]) -> None:
        """An artifact's files, or their originals in `run.dir`, need not go a second time."""
        by_name = {Path(name).name: file for name, file in files.items()}
        for own in files_by_name(Path(self._scratch.name)).values() if self._scratch else ():
            with contextlib.suppress(OSError):
                if own.name in by_name and filecmp.cmp(own, by_name[own.name], shallow=False):
                    self._note([own])

    def send_the_rest(self) -> None:
        for pattern, base in list(self._watched.items()):
            files = _matches(pattern, base).items()
            self._send({name: file for name, file in files if self._sent.get(file) != _state(file)})

    def _send(self, files: dict[str, Path]) -> None:
        if files:
            current = self._bound()
            self._note(files.values())
            info = ArtifactInfo(f"run-{current.id}-files", "files", folder=current.scope)
            current.handle.log_files(files, info)

    def _note(self, files: Iterable[Path]) -> None:
        self._sent |= {file: state for file in files if (state := _state(file))}


def _matches(pattern: str, base: Path) -> dict[str, Path]:
    paths = (Path(os.path.abspath(match)) for match in glob.glob(pattern, recursive=True))
    found = (file for path in paths for file in files_by_name(path).values())
    return {file.relative_to(base).as_posix(): file for file in found}


def _state(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
