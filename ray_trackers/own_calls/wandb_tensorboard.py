"""`sync_tensorboard=True` and `wandb.tensorboard.patch()`: each new writer's files are followed."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path

from ray_trackers.common.locations import is_uri, normalized, without_credentials
from ray_trackers.event_files.finding import event_files_under
from ray_trackers.own_calls.current import Bound, take_name, unserved, warn


class TensorBoardSync:
    def __init__(self, bound: Bound) -> None:
        self._bound = bound
        #: By run id: the directories that are followed, and the starts of their keys.
        self._followed: dict[str, tuple[list[Path], Counter[str]]] = {}

    def follow(self, logdir: str | Path, save: bool = True, root_logdir: str | None = "") -> None:
        """W&B calls this before a writer makes its file, so those there are of other runs."""
        if is_uri(logdir := normalized(logdir)):
            warn(unserved(f"Syncing TensorBoard's files in {without_credentials(logdir)}"))
            return
        current, directory = self._bound(), Path(os.path.abspath(logdir))
        followed, names = self._followed.setdefault(current.id, ([], Counter()))
        if any(map(directory.is_relative_to, followed)):
            return
        root = os.path.abspath(root_logdir or os.path.commonpath([directory, *followed[:1]]))
        folder = directory.relative_to(root).parts if directory.is_relative_to(root) else ()
        name = "/".join(folder) or (directory.name if names[""] else "")
        scope = current.scoped(take_name(name, names)).rstrip("/")
        followed.append(directory)
        earlier = set(event_files_under(directory, lambda error: None))  # The follower warns.
        current.handle.follow(directory, scope, earlier)
