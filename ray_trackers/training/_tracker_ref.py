"""What the frameworks' adapters share: their way to a run, from whichever process they are in."""

from __future__ import annotations

import multiprocessing
import os
import weakref
from typing import Any, Literal

from ray_trackers.channel.handle import Handle
from ray_trackers.channel.messages import Announced, Expected
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings
from ray_trackers.common.rank import current_rank, started_by_ray
from ray_trackers.common.spelling import unknown
from ray_trackers.events.records import Status
from ray_trackers.tracker import Tracker, tracker_on

UploadPolicy = bool | Literal["all", "best", "last"]
_POLICIES = ("all", "best", "last")

_warn = Warnings()
_refs: weakref.WeakSet[TrackerRef] = weakref.WeakSet()


class TrackerRef:
    """Leads to a given tracker, or else to the current trial's. It survives pickling and `fork`."""

    def __init__(self, tracker: Tracker | None) -> None:
        if not isinstance(tracker, Tracker | None):
            raise TypeError(f"tracker must be a Tracker or None, not {type(tracker).__name__}")
        self._given = tracker
        #: For a child process of a trial, which cannot ask Ray.
        self._parents: Tracker | None = None
        self.directory = tracker._directory if tracker else None
        _refs.add(self)

    @property
    def tracker(self) -> Tracker:
        if current_rank() > 0:
            return tracker_on(Handle())
        if self._given:
            return self._given
        # A copy that Ray has sent to a trial or a Train worker belongs to that one's run.
        if not multiprocessing.parent_process():
            from ray_trackers.tune.trial_tracker import trial_tracker

            return trial_tracker()
        if self._parents:
            return self._parents
        _warn("this logger has no Tracker, and is in no trial with a callback, so it logs nothing")
        return tracker_on(Handle())

    def expect(self, status: Status, traceback: str | None = None) -> None:
        """Set the run's final status. Ending it is left to its owner, since a test may follow."""
        self.tracker._handle.send(Expected(status, traceback))

    @property
    def is_given(self) -> bool:
        return self._given is not None

    def announce(self, keys: list[str]) -> None:
        """Say that these keys will be reported to Ray, before they are logged."""
        self.tracker._handle.send(Announced(keys))

    def upload(self, checkpoint: str, *, is_best: bool) -> None:
        self.tracker.log_artifact(checkpoint, "model", "model", ["best"] if is_best else [])

    def share(self) -> None:
        """Get ready for a child process. Neither pickling nor a fork may fail for this."""
        with guarded("child processes cannot log to this run", _warn):
            if not self._given and _is_in_tracked_trial():
                self._parents = self.tracker

    def __getstate__(self) -> dict[str, Any]:
        self.share()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _refs.add(self)


def check_policy(upload_checkpoints: UploadPolicy) -> str | None:
    if isinstance(upload_checkpoints, str) and upload_checkpoints not in _POLICIES:
        raise ValueError(unknown("upload_checkpoints policy", upload_checkpoints, _POLICIES))
    if isinstance(upload_checkpoints, str):
        return upload_checkpoints
    return "all" if upload_checkpoints else None


def _is_in_tracked_trial() -> bool:
    if not started_by_ray() or multiprocessing.parent_process():
        return False
    from ray_trackers.tune.trial_tracker import attached_kinds

    return bool(attached_kinds())


def _share_all() -> None:
    for ref in list(_refs):
        ref.share()


# Later hooks run first, so the handles that this makes are then got ready for the child too.
os.register_at_fork(before=_share_all)
