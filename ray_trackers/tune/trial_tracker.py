"""`trial_tracker`: the `Tracker` interface inside a trainable or a Ray Train worker."""

from __future__ import annotations

import os
import threading

from ray_trackers.cluster.endpoints import Endpoint, find_signs
from ray_trackers.cluster.sender import Sender
from ray_trackers.common.notices import Warnings
from ray_trackers.common.rank import current_rank
from ray_trackers.common.secrets import explain
from ray_trackers.events.selection import Selection
from ray_trackers.tracker import Tracker
from ray_trackers.tune.context import WorkerContext, worker_context

_warn = Warnings()
_lock = threading.Lock()
#: A reused actor runs one trial after another, so only the newest tracker is kept.
_newest: dict[tuple[int, str], _TrialTracker] = {}


class _TrialTracker(Tracker):
    def __init__(self, sender: Sender | None = None) -> None:
        self._backend = self.sender = sender
        if sender:
            self._selection = Selection(excludes=sender.excludes, elsewhere=sender.some_exclude)


def trial_tracker() -> Tracker:
    """Return a `Tracker` that logs into the run of this trial or Train run, from any node.

    It needs neither credentials nor a shared filesystem: all travels over Ray to the callbacks.
    They end the run, so `close` only flushes. On ranks above 0, and with no callback, it does
    nothing.
    """
    with _lock:
        here = worker_context()
        if (here.rank if here else current_rank()) > 0:
            return _TrialTracker()
        if here is None:
            if tracker := _of_another_thread():
                return tracker
            _warn(
                "trial_tracker() was called outside a Tune trial or a Ray Train worker, "
                "so it logs nothing"
            )
            return _TrialTracker()
        if (os.getpid(), here.id) not in _newest:
            for earlier in _newest.values():
                if earlier.sender:
                    earlier.sender.retire()
            _newest.clear()
            _newest[os.getpid(), here.id] = _TrialTracker(_connect(here))
        return _newest[os.getpid(), here.id]


def attached_kinds() -> set[str]:
    """Return the kinds of the sinks that this trial or Train run logs to, on any rank.

    It neither warns nor starts the mailbox.
    """
    if here := worker_context():
        return {kind for sign in _signs(here) for kind in sign.kinds}
    with _lock:
        tracker = _of_another_thread()
    return set(tracker.sender.kinds) if tracker and tracker.sender else set()


def _of_another_thread() -> _TrialTracker | None:
    """A thread that a `Trainable` class started cannot tell that it is in a trial."""
    return next((each for (pid, _), each in _newest.items() if pid == os.getpid()), None)


def _signs(here: WorkerContext) -> list[Endpoint]:
    return [sign for place in here.places for sign in find_signs(place)]


def _connect(here: WorkerContext) -> Sender | None:
    try:
        if signs := _signs(here):
            return Sender(here.id, signs, _warn)
        whole = "training run" if here.is_train_worker else "sweep"
        _warn(f"this {whole} has no ray_trackers callback, so trial_tracker() logs nothing")
    except Exception as error:
        _warn(f"trial_tracker() cannot reach the callback, and logs nothing: {explain(error)}")
    return None
