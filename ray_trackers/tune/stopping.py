"""Stopping one trial, and knowing who has stopped it."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from pathlib import Path
from typing import Any, NamedTuple

from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import say
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.events.routing import ITERATION
from ray_trackers.journal.stops import new_requests

ON_NAN = "stop_on_nan"


class TrialStop(NamedTuple):
    """Its fields are the tags of a stopped trial's runs."""

    stopped_by: str
    stop_reason: str


# By Tune's trials, so that all of a sweep's callbacks know.
_asked: weakref.WeakKeyDictionary[Any, TrialStop] = weakref.WeakKeyDictionary()
_own_criteria: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()
_stopped: weakref.WeakKeyDictionary[Any, TrialStop] = weakref.WeakKeyDictionary()


def stop_soon(trial: Any, stop: TrialStop, *, is_quiet: bool = False) -> None:
    """End a trial at its next result. Tune has decided on the last one before it tells us."""
    if trial not in _asked:
        _asked[trial], _own_criteria[trial] = stop, trial.stopping_criterion
        trial.stopping_criterion = {ITERATION: 0}  # A new dict: the trials share the old one.
        if not is_quiet:
            say(f"Trial {trial} is stopped at its next result: {stop.stop_reason}")


def note_failure(trial: Any) -> None:
    """A NaN is held against no retry, and no stop against the copy that `restart_errored` makes."""
    if trial in _asked and (_asked[trial].stopped_by == ON_NAN or trial.status == "ERROR"):
        del _asked[trial]
        trial.stopping_criterion = _own_criteria.pop(trial)


def note_last_result(trial: Any) -> None:
    """Call it for a result at which Tune has decided to end the trial."""
    if trial in _asked:
        _stopped[trial] = _asked[trial]


def stop_of(trial: Any, scheduler: Any) -> TrialStop | None:
    """Return who has stopped a trial that has ended well, or None if it ran its course."""
    if trial not in _stopped and _decides(scheduler) and not trial.last_result.get("done"):
        return _by_scheduler(scheduler, trial.last_result)  # HyperBand stops paused trials.
    return _stopped.get(trial)


def watch_scheduler(scheduler: Any) -> None:
    """Note its decisions to stop: a callback cannot tell them from a stopper's, or a trial's own.

    The class is wrapped, and not the object, whose attributes `save` would pickle.
    """
    cls = type(scheduler)
    if not _decides(scheduler) or hasattr(cls.on_trial_result, "notes_stops"):
        return
    decide = cls.on_trial_result

    @functools.wraps(decide)
    def on_trial_result(self: Any, *arguments: Any, **named: Any) -> Any:
        decision = decide(self, *arguments, **named)
        if len(arguments) == 3:  # As Tune calls it.
            _note_decision(self, decision, *arguments[1:])
        return decision

    vars(on_trial_result)["notes_stops"] = True
    cls.on_trial_result = on_trial_result


def _decides(scheduler: Any) -> bool:
    return scheduler is not None and type(scheduler) is not FIFOScheduler


def _note_decision(scheduler: Any, decision: str, trial: Any, result: Any) -> None:
    if decision != TrialScheduler.STOP:
        _stopped.pop(trial, None)  # A subclass may overrule its base.
        return
    with guarded("a trial that the scheduler stopped may not be tagged so", say):
        if stop := _by_scheduler(scheduler, result):
            _stopped[trial] = stop


def _by_scheduler(scheduler: Any, result: Any) -> TrialStop | None:
    """ASHA and HyperBand also end the trials that reach `max_t`, which is not early."""
    inner = vars(getattr(scheduler, "_base_scheduler", scheduler))
    limit, reached = inner.get("_max_t", inner.get("_max_t_attr")), inner.get("_time_attr")
    if limit is not None and result.get(reached, 0) >= limit:
        return None
    return TrialStop("scheduler", type(scheduler).__name__)


class StopRequests:
    """Looks for them from threads of its own, so that slow storage holds up no sweep."""

    def __init__(self, local: Path, remote: RemoteFolder | None) -> None:
        #: By the keys of the trials' runs.
        self.reasons: dict[str, str] = {}
        self._closed = threading.Event()
        # Logging processes pass on W&B's Stop button there, also for a sweep in remote storage.
        self._start(local, limits.STOP_POLL_SECONDS)
        if remote:
            self._start(remote, limits.REMOTE_STOP_POLL_SECONDS)

    def close(self) -> None:
        self._closed.set()

    def _start(self, place: Path | RemoteFolder, seconds: float) -> None:
        def poll() -> None:
            while not self._closed.wait(seconds):
                # The mirror or the journal says so, if storage is out of reach.
                with contextlib.suppress(Exception):
                    self.reasons.update(new_requests(place, self.reasons.copy()))

        threading.Thread(target=poll, name="ray_trackers", daemon=True).start()
