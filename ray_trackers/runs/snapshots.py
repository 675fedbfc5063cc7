"""Snapshots of checkpoints, taken before `num_to_keep` can delete them."""

from __future__ import annotations

import functools
import os
import posixpath
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray_trackers.common import limits
from ray_trackers.common.files import link_or_copy
from ray_trackers.common.remote import RemoteFolder, local_path
from ray_trackers.common.secrets import explain
from ray_trackers.events import records
from ray_trackers.events.cleaning import as_text
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import HOME
from ray_trackers.recording.background import Background
from ray_trackers.recording.recorder import Recorder, is_better

BEST_CHECKPOINT = "best_checkpoint/"
# Ray's own logs repeat the whole config and every metric, whatever `excludes` says.
_RAY_LOGS = ("params.json", "params.pkl", "result.json", "progress.csv", "events.out.tfevents.")
_TRAINS_LOG = "checkpoint_manager_snapshot.json"

#: A filesystem, or None for this machine's, and a path on it.
Source = tuple[Any, str]


class Snapshots:
    """Takes one trial's snapshots, and journals them in the order they were asked for."""

    def __init__(
        self, recorder: Recorder, background: Background, budget: attachments.SnapshotBudget
    ) -> None:
        self._recorder, self._background, self._budget = recorder, background, budget
        self._pending = 0
        self._lock = threading.Lock()

    def after_pending(self, task: Callable[[], object]) -> None:
        """Run `task` once earlier snapshots are journalled: at once, if they all are."""
        if not self._pending:
            task()
        else:
            self.later(task)

    def later(self, task: Callable[[], object]) -> None:
        def run() -> None:
            try:
                task()
            finally:
                with self._lock:
                    self._pending -= 1

        with self._lock:
            self._pending += 1
        self._background.submit(run)

    def checkpoint(
        self, checkpoint: Any, policy: str, result: records.Result | None, *, hide_uri: bool
    ) -> None:
        is_best = self._is_best(result)
        if policy == "best" and not is_best:
            return
        # With "best" alone, later checkpoints are passed over, so this may not stay the latest.
        aliases = ([] if policy == "best" else ["latest"]) + (["best"] if is_best else [])
        target = self._recorder.new_snapshot()
        filesystem, path = checkpoint.filesystem, checkpoint.path.rstrip("/")
        source = local_path(filesystem, path)
        artifact = (records.Candidate if policy in ("last", "best") else records.Artifact)(
            time=time.time(),
            name=f"checkpoint_{self._recorder.history.info.name}",
            type="model",
            folder=as_text(posixpath.basename(path)),
            source=records.CHECKPOINT,
            aliases=aliases,
            uri=None if hide_uri and policy != "reference" else _uri(filesystem, path, source),
            step=result.step if result else None,
        )
        if policy == "reference":
            self._recorder.artifact(artifact, None)
        elif source is not None and self._linked(artifact, source, target):
            self.after_pending(functools.partial(self._recorder.artifact, artifact, target))
        else:
            self.later(functools.partial(self._copy, artifact, [(filesystem, path)], target))

    def directory(self, sources: list[Source], *, skip_checkpoints: bool, skip_logs: bool) -> None:
        """Snapshot the directories of a trial or a training run as one."""
        target = self._recorder.new_snapshot()
        artifact = records.Artifact(
            time=time.time(),
            name="trial_directory",
            type="trial_directory",
            folder="",
            source=records.TRIAL_DIRECTORY,
        )
        skipped = (HOME, *((*_RAY_LOGS, _TRAINS_LOG) if skip_logs else ()))
        skipped += ("checkpoint_",) if skip_checkpoints else ()
        self.later(functools.partial(self._copy, artifact, sources, target, skipped))

    def _is_best(self, result: records.Result | None) -> bool:
        """Compare with earlier checkpoints, by the first goal. Not every result has one."""
        history = self._recorder.history
        if not history.info.goals or result is None:
            return False
        key, mode = next(iter(history.info.goals.items()))
        value = result.values.get(key)
        if not is_better(value, history.summary.get(BEST_CHECKPOINT + key), mode):
            return False
        self._recorder.summary({BEST_CHECKPOINT + key: value}, result.step)
        return True

    def _linked(self, artifact: records.Artifact, source: Path, target: Path) -> bool:
        """Try hard links, which take no time. `_copy` says what is wrong if that fails too."""
        try:
            artifact.size_bytes = attachments.tree_size(source)
            self._reserve(artifact, target)
            attachments.snapshot(source, target, lambda old, new: os.link(old.resolve(), new))
        except (OSError, attachments.AttachmentError):
            attachments.discard(target)
            return False
        return True

    def _copy(
        self,
        artifact: records.Artifact,
        sources: list[Source],
        target: Path,
        skipped: tuple[str, ...] = (),
    ) -> None:
        try:
            files: dict[str, tuple[int, Callable[[Path], object]]] = {}
            for filesystem, path in sources:
                files |= _list(filesystem, path, skipped)
            if not files:
                raise attachments.AttachmentError("it was deleted before it could be copied")
            artifact.size_bytes = sum(size for size, _ in files.values())
            self._reserve(artifact, target)
            for name, (size, copy_to) in files.items():
                self._background.note_progress(size / limits.USUAL_UPLOAD_BYTES_PER_SECOND)
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    copy_to(target / name)
                except FileNotFoundError:
                    if artifact.source == records.CHECKPOINT:  # A part of one is of no use.
                        raise
        except Exception as error:
            attachments.discard(target)
            gone = isinstance(error, FileNotFoundError)
            cause = "it was deleted before it could be copied" if gone else explain(error)
            self._recorder.drop(artifact.source, cause)
        else:
            self._recorder.artifact(artifact, target)

    def _reserve(self, artifact: records.Artifact, target: Path) -> None:
        # A candidate replaces the previous one, and a run may always have one snapshot.
        if not isinstance(artifact, records.Candidate):
            self._budget.reserve(target, artifact.size_bytes)


def _list(
    filesystem: Any, path: str, skipped: tuple[str, ...]
) -> dict[str, tuple[int, Callable[[Path], object]]]:
    """Return each file's size, and a function that copies it, by relative name."""
    source = Path(path) if filesystem is None else local_path(filesystem, path)
    if source is None:
        folder = RemoteFolder(filesystem, path)
        return {
            name: (info.size, functools.partial(folder.download, name))
            for name, info in folder.files().items()
            if not name.startswith((*skipped, "wandb/") if skipped else ())
        }
    if not source.is_dir():
        return {}
    is_own = attachments.own_output_filter(source)

    def skip(entry: Path) -> bool:
        return bool(skipped) and (
            is_own(entry) or (entry.parent == source and entry.name.startswith(skipped))
        )

    return {
        file.relative_to(source).as_posix(): (
            file.stat().st_size,
            functools.partial(link_or_copy, file),
        )
        for file in attachments.files_under(source, skip)
    }


def _uri(filesystem: Any, path: str, source: Path | None) -> str:
    if source is not None:
        return source.as_uri()
    scheme = {"gcs": "gs"}.get(filesystem.type_name, filesystem.type_name.rpartition("+")[2])
    return as_text(f"{scheme}://{path}")
