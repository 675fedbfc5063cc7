"""Holding a run's checkpoints, before `num_to_keep` can delete them: for upload, or as a model."""

from __future__ import annotations

import functools
import posixpath
import time
from collections.abc import Callable
from pathlib import Path

from ray_trackers.common.errors import log_traceback
from ray_trackers.common.secrets import explain
from ray_trackers.events import records
from ray_trackers.events.cleaning import as_text
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import Journal
from ray_trackers.recording.background import Background, TaskQueue
from ray_trackers.recording.recorder import Recorder, is_better
from ray_trackers.runs.file_copying import Source, copy_files, hard_link, list_files, size_of
from ray_trackers.runs.storage import uri_of

BEST_CHECKPOINT = "best_checkpoint/"
ALIAS = "best"
#: The folder beside the journal that holds the best checkpoint. The name is part of the format.
_HELD = "nominee"


class Checkpoints:
    """One run's checkpoints, which lie in or near its directory `home`.

    The journal says which is the best, so that a restored run knows too.
    """

    def __init__(
        self,
        recorder: Recorder,
        home: Source,
        background: Background,
        budget: attachments.SnapshotBudget,
    ) -> None:
        self.recorder, self._home = recorder, home
        self._background, self._budget = background, budget
        #: Journals the run's snapshots in the order in which they were asked for.
        self.tasks = TaskQueue(background)
        #: The first goal's value at the best checkpoint that is still being copied.
        self._best_under_way: object = None

    def upload(
        self, checkpoint: Source, policy: str, result: records.Result | None, *, hide_uri: bool
    ) -> None:
        """Journal a checkpoint as `upload_checkpoints` says. `result` is what it came with."""
        recorder, improvement = self.recorder, self._improvement(result)
        if policy == "best" and not improvement:
            return
        artifact = (records.Candidate if policy in ("last", "best") else records.Artifact)(
            time=time.time(),
            name=f"checkpoint_{recorder.history.info.name}",
            type="model",
            folder=as_text(posixpath.basename(checkpoint.path)),
            source=records.CHECKPOINT,
            # With "best" alone, later checkpoints are passed over, so this may not stay the latest.
            aliases=([] if policy == "best" else ["latest"]) + ([ALIAS] if improvement else []),
            uri=None if hide_uri and policy != "reference" else as_text(uri_of(*checkpoint)),
            step=result.step if result else None,
        )
        target = None if policy == "reference" else recorder.new_snapshot()

        def reserve(size_bytes: int) -> None:
            artifact.size_bytes = size_bytes
            # A candidate replaces the previous one, and a run may always have one snapshot.
            if target and not isinstance(artifact, records.Candidate):
                self._budget.reserve(target, size_bytes)

        def journal(error: Exception | None) -> None:
            if error:
                recorder.drop(records.CHECKPOINT, cause_of(error))
            elif recorder.artifact(artifact, target):
                recorder.summary(improvement, artifact.step or 0)
            if self._best_under_way in improvement.values():
                self._best_under_way = None

        if target is None:
            journal(None)
        else:
            self._hold(checkpoint, target, journal, reserve)

    def keep_if_best(
        self,
        checkpoint: Source,
        result: records.Result | None,
        objective: tuple[str, str],
        *,
        may_vanish: bool = True,
    ) -> None:
        """Keep a checkpoint for `register` if it is the best so far, or none has the metric."""
        (metric, mode), best = objective, self.recorder.history.best_checkpoint
        value = result and result.values.get(metric)
        if not is_better(value, best and best.value, mode):
            if best and best.value is not None:
                return
            value = None
        assert isinstance(value, int | float | None)
        record = records.BestCheckpoint(
            time=time.time(),
            folder=posixpath.relpath(checkpoint.path, self._home.path),
            value=value,
            step=result.step if result else None,
        )
        if not self.recorder.write(record):
            return
        target = self._copy_of(record)
        draft = target.with_name(f"{target.name}.part")

        def check_still_best(size_bytes: int) -> None:
            if record is not self.recorder.history.best_checkpoint:
                raise attachments.AttachmentError("a better one has come")

        def keep(error: Exception | None) -> None:
            if not error:  # If it matters, `register` tries again and says why.
                draft.rename(target)

        if may_vanish:
            self._hold(checkpoint, draft, keep, check_still_best)
        if best and (may_vanish or self._copy_of(best).exists()):
            self._background.submit(functools.partial(attachments.discard, self._copy_of(best)))

    def move_best_to(self, target: Path) -> None:
        """Make `target` a directory with the best result's files, or raise `OSError`."""
        best = self.recorder.history.best_checkpoint
        assert best is not None
        target.parent.mkdir(exist_ok=True)
        if self._copy_of(best).exists():
            self._copy_of(best).rename(target)
        else:
            path = posixpath.normpath(posixpath.join(self._home.path, best.folder))
            copy_files(list_files(self._home._replace(path=path)), target, self._background)

    def _hold(
        self,
        checkpoint: Source,
        target: Path,
        then: Callable[[Exception | None], None],
        admit: Callable[[int], None],
    ) -> None:
        """Put a checkpoint into `target`: now by hard links, or else as a copy in the background.

        `admit` gets its size first, and may refuse it. `then` gets the error, if there is one.
        """

        def copy() -> None:
            try:
                admit(size_of(files := list_files(checkpoint)))
                copy_files(files, target, self._background)
            except Exception as error:
                attachments.discard(target)
                then(error)
            else:
                then(None)

        try:
            if (local := checkpoint.local) is None:
                raise OSError("only local files can be linked")
            admit(attachments.tree_size(local))
            hard_link(local, target)
        except (OSError, attachments.AttachmentError):
            attachments.discard(target)
            self.tasks.submit(copy)
        else:
            self.tasks.after_pending(functools.partial(then, None))

    def _improvement(self, result: records.Result | None) -> dict[str, records.Scalar]:
        """Return the summary's new entry, if no earlier checkpoint is as good by the first goal."""
        history = self.recorder.history
        if not history.info.goals or result is None:
            return {}
        key, mode = next(iter(history.info.goals.items()))
        value, rivals = (
            result.values.get(key),
            (history.summary.get(BEST_CHECKPOINT + key), self._best_under_way),
        )
        if not all(is_better(value, rival, mode) for rival in rivals):
            return {}
        self._best_under_way = value
        return {BEST_CHECKPOINT + key: value}

    def _copy_of(self, best: records.BestCheckpoint) -> Path:
        return self.recorder.journal.directory / _HELD / repr(float(best.time))


def discard_best(journal: Journal) -> None:
    """Delete what is held of a run that is not the best."""
    attachments.discard(journal.directory / _HELD)


def cause_of(error: Exception) -> str:
    """Say why a snapshot could not be taken."""
    if isinstance(error, FileNotFoundError):
        return "it was deleted before it could be copied"
    if not isinstance(error, OSError | attachments.AttachmentError):
        log_traceback(error)
    return explain(error)
