"""Holding on to a run's best checkpoint, and registering it as a model."""

from __future__ import annotations

import contextlib
import functools
import os
import posixpath
import time
from pathlib import Path
from typing import Any

from ray_trackers.common import limits
from ray_trackers.common.remote import RemoteFolder, local_path
from ray_trackers.common.secrets import explain
from ray_trackers.events import records
from ray_trackers.events.cleaning import as_text
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import Journal
from ray_trackers.recording.background import Background
from ray_trackers.recording.recorder import Recorder, is_better

ALIAS = "best"
NO_MODEL = "no model is registered"
_DIRECTORY = "nominee"


class BestCheckpoint:
    """One run's checkpoints, which lie in `directory` on the pyarrow `filesystem`, or near it.

    The journal says which is the best, so that a restored run knows too.
    """

    def __init__(
        self, recorder: Recorder, background: Background, filesystem: Any, directory: str
    ) -> None:
        self._recorder, self._background = recorder, background
        self._filesystem, self._directory = filesystem, directory

    def offer(
        self,
        checkpoint: Any,
        result: records.Result | None,
        objective: tuple[str, str],
        *,
        may_vanish: bool = True,
    ) -> None:
        """Keep a checkpoint if its result is the best so far, or while none has the metric."""
        metric, mode = objective
        value, best = result and result.values.get(metric), self._recorder.history.nominee
        if not is_better(value, best and best.value, mode):
            if best and best.value is not None:
                return
            value = None
        assert isinstance(value, int | float | None)
        path = checkpoint.path.rstrip("/")
        folder, step = posixpath.relpath(path, self._directory), result.step if result else None
        nominee = records.Nominee(time=time.time(), folder=folder, value=value, step=step)
        self._recorder.write(nominee)
        if may_vanish and not self._linked(checkpoint.filesystem, path, self._copy_of(nominee)):
            self._background.submit(
                functools.partial(self._hold, nominee, checkpoint.filesystem, path)
            )
        if best and (may_vanish or self._copy_of(best).exists()):
            self._background.submit(functools.partial(attachments.discard, self._copy_of(best)))

    def register(self, name: str) -> str:
        """Journal the best checkpoint as the model `name`, and return a line on what was done.

        It may download, so call it in the background.
        """
        recorder, history = self._recorder, self._recorder.history
        if (nominee := history.nominee) is None:
            return f"{NO_MODEL}: {history.info.name} has reported no checkpoint"
        snapshot, label = recorder.new_snapshot(), as_text(posixpath.basename(nominee.folder))
        checkpoint = f"{label} of {history.info.name}"
        done = f"model {name}@{ALIAS}: {checkpoint}"
        if name in history.registered_as:
            return done
        try:
            snapshot.parent.mkdir(exist_ok=True)
            if self._copy_of(nominee).exists():
                self._copy_of(nominee).rename(snapshot)
            else:
                path = posixpath.normpath(posixpath.join(self._directory, nominee.folder))
                self._copy(self._filesystem, path, snapshot)
        except OSError as error:
            attachments.discard(snapshot)
            cause = "it was deleted" if isinstance(error, FileNotFoundError) else explain(error)
            return f"{NO_MODEL}: {checkpoint} cannot be read: {cause}"
        model = records.Artifact(
            time=time.time(),
            name=name,
            type="model",
            folder=f"{records.REGISTERED_MODEL}/{label}",
            source=records.REGISTERED_MODEL,
            aliases=[ALIAS],
            size_bytes=sum(file.stat().st_size for file in snapshot.rglob("*") if file.is_file()),
            step=nominee.step,
        )
        recorder.artifact(model, snapshot)
        if recorder.history.status is not None:
            recorder.pause()  # Nothing else would tell the supervisor of an ended run.
        discard_nominee(recorder.journal)
        return done

    def _copy_of(self, nominee: records.Nominee) -> Path:
        return self._recorder.journal.directory / _DIRECTORY / repr(float(nominee.time))

    def _linked(self, filesystem: Any, path: str, target: Path) -> bool:
        """Hard links take no time, and so come before `num_to_keep` has its turn."""
        if (source := local_path(filesystem, path)) is None:
            return False
        try:
            attachments.snapshot(source, target, lambda old, new: os.link(old.resolve(), new))
        except OSError:
            attachments.discard(target)
            return False
        return True

    def _hold(self, nominee: records.Nominee, filesystem: Any, path: str) -> None:
        if nominee is not self._recorder.history.nominee:
            return
        target = self._copy_of(nominee)
        draft = target.with_name(f"{target.name}.part")
        with contextlib.suppress(OSError):  # If it matters, `register` tries again and says why.
            self._copy(filesystem, path, draft)
            draft.rename(target)
        attachments.discard(draft)

    def _copy(self, filesystem: Any, path: str, target: Path) -> None:
        folder, source = RemoteFolder(filesystem, path), local_path(filesystem, path)
        files = folder.files()
        if not files:
            raise FileNotFoundError(path)
        size = sum(info.size for info in files.values())
        self._background.note_progress(size / limits.USUAL_UPLOAD_BYTES_PER_SECOND)
        if source is not None:
            attachments.snapshot(source, target)
            return
        for name in files:
            folder.download(name, target / name)


def discard_nominee(journal: Journal) -> None:
    """Delete what is held of a run that is not the best."""
    attachments.discard(journal.directory / _DIRECTORY)
