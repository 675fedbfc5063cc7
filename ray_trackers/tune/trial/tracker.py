"""`trial_tracker`: the `Tracker` interface inside a trainable."""

from __future__ import annotations

import inspect
import os
import threading
import warnings
from typing import Any

import ray
from ray import tune

from ray_trackers.common.notices import Warnings
from ray_trackers.common.rank import current_rank
from ray_trackers.common.secrets import explain
from ray_trackers.events.selection import Selection
from ray_trackers.tracker import Tracker
from ray_trackers.tune.driver.signs import find_signs
from ray_trackers.tune.trial.sender import Sender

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
    """Return a `Tracker` that logs into this trial's own run, from any node.

    It needs neither credentials nor a shared filesystem: all travels over Ray to the sweep's
    callbacks. Tune ends the run, so `close` only flushes. With no callback it does nothing.
    """
    if current_rank() > 0:
        return _TrialTracker()
    with _lock:
        if (trial := _current_trial()) is None:
            if _newest and next(iter(_newest))[0] == os.getpid():  # One of the trial's threads.
                return next(iter(_newest.values()))
            _warn("trial_tracker() was called outside a Tune trial, so it logs nothing")
            return _TrialTracker()
        trial_id, place = trial
        if (os.getpid(), trial_id) not in _newest:
            for earlier in _newest.values():
                if earlier.sender:
                    earlier.sender.retire()
            _newest.clear()
            _newest[os.getpid(), trial_id] = _TrialTracker(_connect(trial_id, place))
        return _newest[os.getpid(), trial_id]


def _connect(trial_id: str, place: str) -> Sender | None:
    try:
        if signs := find_signs(place):
            return Sender(trial_id, signs, _warn)
        _warn("this sweep has no ray_trackers callback, so trial_tracker() logs nothing")
    except Exception as error:
        _warn(f"trial_tracker() cannot reach the callback, and logs nothing: {explain(error)}")
    return None


def _current_trial() -> tuple[str, str] | None:
    """Return the trial's id, and its experiment's name or a path that holds it."""
    if not ray.is_initialized():
        return None
    # A class has no context, and no other public way to its instance from a helper function.
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        owner = frame.f_locals.get("self") if code.co_varnames[:1] == ("self",) else None
        if isinstance(owner, tune.Trainable) and owner.logdir:
            return owner.trial_id, owner.logdir
        frame = frame.f_back
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Outside a trial each call warns, and returns None.
        context: Any = (tune if hasattr(tune, "get_context") else ray.train).get_context()
        trial_id = context.get_trial_id()
        return (trial_id, context.get_experiment_name()) if trial_id else None
