"""`log_artifact` and `save` of a trial's W&B run."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import wandb
from wandb.env import get_data_dir

from ray_trackers.channel.messages import ArtifactInfo
from ray_trackers.channel.outlets import files_by_name
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.selection import as_patterns
from ray_trackers.own_calls.current import Current, unserved, warn


def log_artifact(
    current: Current, given: Any, name: str | None, type: str | None, aliases: Iterable[str] | None
) -> Any:
    """Send a `wandb.Artifact` or a path, and return the artifact."""
    artifact = given
    if isinstance(given, wandb.Artifact):
        files = _files_of(current, given)
    elif os.path.exists(given):
        files = files_by_name(path := Path(os.path.abspath(given)))
        default = re.sub(r"[^\w.-]", "_", f"run-{current.id}-{path.name}", flags=re.ASCII)
        artifact = wandb.Artifact(name or default[:128], type or "unspecified")
    else:
        raise ValueError(f"log_artifact takes a wandb.Artifact, a file or a directory: {given!r}")
    described = {"description": artifact.description} if artifact.description else {}
    names = [as_text(alias) for alias in as_patterns("aliases", aliases)]
    if files:
        info = ArtifactInfo(
            artifact.name, artifact.type, names, None, described | artifact.metadata
        )
        current.handle.log_files(files, info)
    _remove_staged(files.values())
    artifact.wait = lambda timeout=None: artifact  # The journal has it, and no trial waits for W&B.
    return artifact


def save(current: Current, pattern: str, base_path: Any, *, is_glob: bool) -> list[str]:
    """Send the files that match, as they are now. Names are relative as in W&B."""
    whole = Path(os.path.abspath(pattern))
    default = whole.parent.parent if os.path.isabs(pattern) else "."
    base = Path(os.path.abspath(default if base_path is None else base_path))
    if not whole.is_relative_to(base):
        raise ValueError(f"{pattern!r} is outside the base path {str(base)!r}")
    matches = glob.glob(pattern if is_glob else glob.escape(pattern), recursive=True)
    paths = (Path(os.path.abspath(match)) for match in matches)
    found = (file for path in paths for file in files_by_name(path).values())
    files = {file.relative_to(base).as_posix(): file for file in found}
    if not files:
        warn(f"wandb's save sends files as they are now, and none matches {pattern!r}")
    else:
        info = ArtifactInfo(f"run-{current.id}-files", "files", folder=current.scope)
        current.handle.log_files(files, info)
    return [str(file) for file in files.values()]


def _files_of(current: Current, artifact: Any) -> dict[str, Path]:
    files = {}
    for name, entry in artifact.manifest.entries.items():
        if entry.local_path and ".." not in Path(name).parts and not os.path.isabs(name):
            files[name] = Path(entry.local_path)
        else:
            current.drop(f"{artifact.name}/{name}", unserved("wandb's Artifact.add_reference"))
    return files


def _remove_staged(files: Iterable[Path]) -> None:
    """`add_file` makes a copy, which W&B's uploader would have removed."""
    staging = Path(get_data_dir(), "artifacts", "staging").resolve()
    for file in files:
        with contextlib.suppress(OSError):
            if file.resolve().parent == staging:
                file.unlink()
