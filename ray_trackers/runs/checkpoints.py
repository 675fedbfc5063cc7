"""Holding a run's checkpoints, before `num_to_keep` can delete them: for upload, or as a model."""

from __future__ import annotations

import contextlib
import functools
import posixpath
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from ray_trackers.common.errors import log_traceback
from ray_trackers.common.files import link_or_copy
from ray_trackers.common.secrets import explain
from ray_trackers.events import records
from ray_trackers.events.cleaning import as_text
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import HOME, Journal
from ray_trackers.ranking.rule import SortKey, can_win, is_better, sort_key
from ray_trackers.recording.background import Background, TaskQueue
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.file_copying import (
    Source,
    copy_files,
    hard_link,
    list_files,
    shared_files,
    size_of,
    unshare,
)
from ray_trackers.runs.storage import uri_of

BEST_CHECKPOINT = "best_checkpoint/"
ALIAS = "best"
#: The folder beside the journal that holds the best checkpoint. The name is part of the format.
_HELD = "nominee"


class Lead:
    """The best result with files so far, among the runs that share this. Only it is held."""

    def __init__(self) -> None:
        self.key: SortKey | None = None
        self.held: Path | None = None
        #: A logged model is offered from the channel's threads.
        self.lock = threading.RLock()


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
        lead: Lead | None = None,
    ) -> None:
        self._lead = lead or Lead()
        self.recorder, self._home = recorder, home
        self.background, self._budget = background, budget
        #: Journals the run's snapshots in the order in which they were asked for.
        self.tasks = TaskQueue(background)
        #: The first goal's value at the best checkpoint that is still being copied.
        self._best_under_way: object = None

    def upload(
        self,
        checkpoint: Source,
        policy: str,
        result: records.Result | None,
        *,
        hide_uri: bool,
        files: Source | None = None,
    ) -> None:
        """Journal a checkpoint as `upload_checkpoints` says. `result` is what it came with.

        `files` is a copy to read from, where the checkpoint itself may be gone.
        """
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
            self._hold(files or checkpoint, target, journal, reserve)

    def note_if_best(
        self, checkpoint: Source, result: records.Result | None, objective: tuple[str, str]
    ) -> records.BestCheckpoint | None:
        """Journal which checkpoint is the run's best. `load` finds it by that."""
        folder = posixpath.relpath(checkpoint.path, self._home.path)
        return self._nominate(folder, result, objective)

    def keep_if_best(
        self,
        checkpoint: Source,
        result: records.Result | None,
        objective: tuple[str, str],
        files: Source | None = None,
    ) -> None:
        """Note a checkpoint if it is the run's best, and hold its files if it leads all runs.

        Ray may delete them, or write over them after a restore.
        """
        with self._lead.lock:
            if (record := self.note_if_best(checkpoint, result, objective)) is None:
                return
            if not self._takes_lead(record, objective[1]):
                return
        target = self._copy_of(record)
        draft = target.with_name(f"{target.name}.part")

        def check_still_leads(size_bytes: int = 0) -> None:
            if self._lead.held != target:
                raise attachments.AttachmentError("a better one has come")

        def make_private(linked: Mapping[Path, tuple[int, int]]) -> None:
            """A hard link outlives a deletion, but changes with a file that is written again."""
            with contextlib.suppress(OSError, attachments.AttachmentError):
                check_still_leads()
                if not unshare(linked, self.recorder.journal.directory, self.background):
                    attachments.discard(target)

        def keep(error: Exception | None) -> None:
            if not error:  # If it matters, `register` tries again and says why.
                draft.rename(target)
                self.tasks.submit(functools.partial(make_private, shared_files(target)))

        self._hold(files or checkpoint, draft, keep, check_still_leads, in_order=False)

    def offer_model(
        self, directory: Path, result: records.Result | None, objective: tuple[str, str]
    ) -> None:
        """Like `keep_if_best`, for a logged model, whose `directory` lies beside the journal.

        It goes before a checkpoint of the same result. The caller may then delete the directory.
        """
        folder = directory.relative_to(self.recorder.journal.run_directory).as_posix()
        with self._lead.lock:
            if (record := self._nominate(folder, result, objective)) is None:
                return
            # With no value it is the last resort, and unlike a checkpoint it has no other copy.
            if self._takes_lead(record, objective[1]) or record.value is None:
                shutil.copytree(directory, self._copy_of(record), copy_function=link_or_copy)

    def before_restart(self) -> None:
        """Call it before a run goes on from an earlier checkpoint, and writes later ones again."""
        home = self.recorder.journal.directory
        for directory in [*home.glob(f"{_HELD}/*"), *home.glob(f"{attachments.SNAPSHOTS}/*")]:
            with contextlib.suppress(FileNotFoundError):  # It has just been delivered.
                unshare(shared_files(directory), home, self.background)

    def move_best_to(self, target: Path) -> None:
        """Make `target` a directory with the best result's files, or raise `OSError`."""
        best = self.recorder.history.best_checkpoint
        assert best is not None
        target.parent.mkdir(exist_ok=True)
        if self._copy_of(best).exists():
            self._copy_of(best).rename(target)
        else:
            path = posixpath.normpath(posixpath.join(self._home.path, best.folder))
            copy_files(list_files(self._home._replace(path=path)), target, self.background)

    def _nominate(
        self, folder: str, result: records.Result | None, objective: tuple[str, str]
    ) -> records.BestCheckpoint | None:
        """Journal these files as the run's best, if they are."""
        (metric, mode), best = objective, self.recorder.history.best_checkpoint
        value = result.values.get(metric) if result else None
        record = records.BestCheckpoint(
            time=time.time(),
            folder=folder,
            value=value if isinstance(value, int | float) else None,
            step=result.step if result else None,
        )
        # Files that were written again no longer belong to the earlier result.
        is_lost = best and result and best.folder == folder and not self._is_safe(best)
        if (best and not is_lost and not _beats(record, best, mode)) or not self.recorder.write(
            record
        ):
            return None
        if best and self._lead.held == self._copy_of(best):
            self._lead.key = self._lead.held = None
        if best:
            self._discard_soon(self._copy_of(best))
        return record

    def _is_safe(self, best: records.BestCheckpoint) -> bool:
        return self._copy_of(best).exists() and not shared_files(self._copy_of(best))

    def _takes_lead(self, record: records.BestCheckpoint, mode: str) -> bool:
        """With no value, a checkpoint is kept only as the run's last, which Ray never deletes."""
        lead, key = self._lead, sort_key(record.value, self.recorder.history.info.name, mode)
        if not can_win(record.value) or (lead.key is not None and lead.key < key):
            return False
        if lead.held:
            self._discard_soon(lead.held)
        lead.key, lead.held = key, self._copy_of(record)
        return True

    def _discard_soon(self, held: Path) -> None:
        self.background.submit(functools.partial(attachments.discard, held))

    def _hold(
        self,
        checkpoint: Source,
        target: Path,
        then: Callable[[Exception | None], None],
        admit: Callable[[int], None],
        *,
        in_order: bool = True,
    ) -> None:
        """Put a checkpoint into `target`: now by hard links, or else as a copy in the background.

        `admit` gets its size first, and may refuse it. `then` gets the error, if there is one.
        With `in_order`, it is called only after the run's earlier snapshots are taken.
        """

        def copy() -> None:
            try:
                admit(size_of(files := list_files(checkpoint)))
                copy_files(files, target, self.background)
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
            if in_order:
                self.tasks.after_pending(functools.partial(then, None))
            else:
                then(None)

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


def _is_model(best: records.BestCheckpoint) -> bool:
    return best.folder.startswith(f"{HOME}/")


def _beats(new: records.BestCheckpoint, old: records.BestCheckpoint, mode: str) -> bool:
    if can_win(old.value):
        is_same_result = (new.step, new.value) == (old.step, old.value)
        return is_better(new.value, old.value, mode) or (is_same_result and _is_model(new))
    if new.value is not None:
        return True
    # With no value the last one is taken, unless the run has diverged before it.
    return old.value is None and (_is_model(new) or not _is_model(old))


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
