"""What the frameworks' adapters share: their way to a run, from whichever process they are in."""

from __future__ import annotations

import multiprocessing
import os
import weakref
from typing import Any, Literal

from ray_trackers.common.notices import Warnings
from ray_trackers.common.rank import current_rank, started_by_ray
from ray_trackers.common.secrets import explain
from ray_trackers.common.spelling import unknown
from ray_trackers.events.records import Status
from ray_trackers.events.selection import Selection
from ray_trackers.tracker import Tracker
from ray_trackers.training._relay import Address, Relay, Relayed

UploadPolicy = bool | Literal["all", "best", "last"]
_POLICIES = ("all", "best", "last")

_warn = Warnings()
_refs: weakref.WeakSet[TrackerRef] = weakref.WeakSet()
_relay = Relay(_warn)


class TrackerRef:
    """Leads to a given tracker, or else to the current trial's. It survives pickling and `fork`."""

    def __init__(self, tracker: Tracker | None) -> None:
        if not isinstance(tracker, Tracker | None):
            raise TypeError(f"tracker must be a Tracker or None, not {type(tracker).__name__}")
        self._given, self._is_given, self._pid = tracker, tracker is not None, os.getpid()
        self.directory = tracker._directory if tracker else None
        #: What a child needs to act as the tracker: the relay's address, the scope, the patterns.
        self._way_back: tuple[Address, str, list[list[str]]] | None = None
        self._stand_ins: dict[int, Tracker] = {}
        _refs.add(self)

    @property
    def tracker(self) -> Tracker:
        if current_rank() > 0:
            return _unopened()
        if self._given and self._pid == os.getpid():
            return self._given
        # A copy that Ray has sent to a trial or a Train worker belongs to that one's run.
        if not (self._is_given or multiprocessing.parent_process()):
            from ray_trackers.tune.trial_tracker import trial_tracker

            return trial_tracker()
        if self._way_back:
            return self._through_relay(*self._way_back)
        _warn("this logger has no Tracker, and is in no trial with a callback, so it logs nothing")
        return _unopened()

    def expect(self, status: Status, traceback: str | None = None) -> None:
        """Set the run's final status. Ending it is left to its owner, since a test may follow."""
        if backend := self.tracker._backend:
            backend.expect(status, traceback)

    def upload(self, checkpoint: str, *, is_best: bool) -> None:
        self.tracker.log_artifact(checkpoint, "model", "model", ["best"] if is_best else [])

    def share(self) -> None:
        """Get ready for a child process."""
        try:
            is_due = self._way_back is None if self._is_given else _is_in_tracked_trial()
            if is_due:
                self._offer(self.tracker)
        except Exception as error:  # Neither pickling nor a fork may fail for this.
            _warn(f"child processes cannot log to this run: {explain(error)}")

    def __getstate__(self) -> dict[str, Any]:
        self.share()
        return vars(self) | {"_given": None, "_stand_ins": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _refs.add(self)

    def _offer(self, tracker: Tracker) -> None:
        if tracker._backend:
            selection = tracker._selection
            patterns = [selection.includes, selection.excludes, selection.elsewhere]
            self._way_back = _relay.offer(tracker._backend), tracker._scope, patterns

    def _through_relay(self, address: Address, scope: str, patterns: list[list[str]]) -> Tracker:
        if os.getpid() not in self._stand_ins:
            tracker = self._stand_ins[os.getpid()] = _unopened()
            tracker._backend, tracker._scope = Relayed(address, _warn), scope
            tracker._selection = Selection(*patterns)
        return self._stand_ins[os.getpid()]


def check_policy(upload_checkpoints: UploadPolicy) -> str | None:
    if isinstance(upload_checkpoints, str) and upload_checkpoints not in _POLICIES:
        raise ValueError(unknown("upload_checkpoints policy", upload_checkpoints, _POLICIES))
    if isinstance(upload_checkpoints, str):
        return upload_checkpoints
    return "all" if upload_checkpoints else None


def _unopened() -> Tracker:
    return Tracker.__new__(Tracker)


def _is_in_tracked_trial() -> bool:
    if not started_by_ray() or multiprocessing.parent_process():
        return False
    from ray_trackers.tune.trial_tracker import attached_kinds

    return bool(attached_kinds())


def _share_all() -> None:
    for ref in list(_refs):
        ref.share()


os.register_at_fork(before=_share_all)
