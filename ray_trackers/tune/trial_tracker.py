"""`trial_tracker`: the `Tracker` interface inside a trainable or a Ray Train worker."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ray.tune.trainable import FunctionTrainable

from ray_trackers.channel.handle import Handle
from ray_trackers.channel.outlets import RemoteOutlet
from ray_trackers.channel.routes import ray_relay
from ray_trackers.channel.sender import Sender
from ray_trackers.cluster.endpoints import find_endpoints
from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings
from ray_trackers.common.rank import current_rank
from ray_trackers.tracker import Tracker, tracker_on
from ray_trackers.tune.context import WorkerContext, threads_running, worker_context

_warn = Warnings()


@dataclass
class _Current:
    """This process's trial or Train run."""

    context: WorkerContext
    #: Made on first use.
    tracker: Tracker | None = None
    senders: list[Sender] = field(default_factory=list)


_lock = threading.RLock()
_current: _Current | None = None


def trial_tracker() -> Tracker:
    """Return a `Tracker` that logs into the run of this trial or Train run, from any node.

    It stays with that run, and can be passed to any task, actor or child process. It needs neither
    credentials nor a shared filesystem. The callbacks end the run, so `close` only flushes.
    On ranks above 0, and with no callback, it does nothing.
    """
    with _lock:
        if (current := _find_current()) is None:
            if current_rank() == 0:
                _warn(
                    "trial_tracker() was called outside a Tune trial or a Ray Train worker, "
                    "so it logs nothing. Pass the trial's tracker to its tasks and actors"
                )
            return tracker_on(Handle())
        if current.tracker is None:
            current.tracker = tracker_on(Handle())
            if current.context.rank == 0 and ray_relay():
                with guarded("trial_tracker() cannot reach the callback, and logs nothing", _warn):
                    current.tracker = tracker_on(_connect(current))
        return current.tracker


def read_last_events() -> None:
    """End this worker's `follow_tensorboard`, before Train kills it. See `ray_train/hooks.py`."""
    if (current := _current) and current.tracker:
        current.tracker._handle.stop_following()


def current_context() -> WorkerContext | None:
    with _lock:
        return current.context if (current := _find_current()) else None


def attached_kinds() -> set[str]:
    """Return the kinds of the sinks that this trial or Train run logs to, on any rank."""
    with _lock:
        if (current := _find_current()) is None:
            return set()
        if current.tracker and current.tracker._handle:
            return set(current.tracker._handle.kinds)
    places = [run.place for run in current.context.runs] if ray_relay() else []
    return {kind for place in places for each in find_endpoints(place) for kind in each.kinds}


def around_trials_end(trainable: object, method: str, call: Callable[[], Any]) -> Any:
    """Run a trial's `cleanup` or `reset_config`, and see that all it logs reaches its own run.

    `tune/trial_setup.py` arranges the call.
    """
    is_function = isinstance(trainable, FunctionTrainable)
    if method == "reset_config" and not is_function:  # This sets up the next trial already.
        _leave(notice=_STALE)
        return call()
    if is_function:
        # By default Tune fails the next trial if `finally` takes 2 s, as logging a model may.
        os.environ.setdefault("TUNE_FUNCTION_THREAD_TIMEOUT_S", f"{limits.STALL_SECONDS:.0f}")
        with guarded("a trial's last values may be missing", _warn), _lock:
            _find_current()  # Its `finally` blocks may ask when Tune no longer knows.
    outcome = None
    try:
        return (outcome := call())
    finally:
        if method == "cleanup" or outcome:  # A reset that fails is followed by `cleanup`.
            with guarded("a trial's last values may be missing", _warn):
                if method == "cleanup" and is_function:
                    _wait_for_function(trainable)
                _leave()


_STALE = (
    "this tracker logs to the run of an earlier trial of this actor. For the present trial's, "
    "call trial_tracker() again in reset_config"
)


def _find_current() -> _Current | None:
    """Where Ray cannot tell, as in a class's thread or a forked child, the last one stands."""
    global _current
    context = worker_context() if ray_relay() else None
    if context and (_current is None or _current.context.runs != context.runs):
        _leave()
        _current = _Current(context)
    return _current


def _connect(current: _Current) -> Handle:
    context, handle = current.context, Handle(current.context.id)
    for run, place in context.runs:
        for endpoint in find_endpoints(place):
            target = replace(endpoint.target, address=replace(endpoint.target.address, run=run))
            outlet = RemoteOutlet(target)
            outlet.sender.hold_run(not context.is_train_worker)  # Train kills its workers.
            if not outlet.sender.has_ended:  # A dead driver's, or another sweep's of this name.
                handle.add(outlet, target.includes, target.excludes)
                handle.kinds.update(endpoint.kinds)
                current.senders.append(outlet.sender)
    if not handle:
        whole = "training run" if context.is_train_worker else "sweep"
        _warn(f"this {whole} has no ray_trackers callback, so trial_tracker() logs nothing")
    return handle


def _wait_for_function(trainable: object) -> None:
    """Tune tells a function to stop, and ends its process without waiting for that."""
    deadline = time.monotonic() + limits.STALL_SECONDS
    threads = threads_running(trainable)
    while any(thread.is_alive() for thread in threads):
        if time.monotonic() > deadline:
            _warn("a stopped trial's function still runs, and what it logs from now on is missing")
            return
        time.sleep(0.005)


def _leave(notice: str | None = None) -> None:
    """Send all that the current trial has logged, and let its run end."""
    global _current
    with _lock:
        current, _current = _current, None
    if current and current.tracker:
        current.tracker._handle.stop_following()
        for sender in current.senders:
            sender.hold_run(False)
        current.tracker._handle.notice = notice


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()  # Another thread may have held it.


os.register_at_fork(after_in_child=_after_fork)
