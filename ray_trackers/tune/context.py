"""Which Tune trial and which Ray Train run this process works for."""

from __future__ import annotations

import json
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import ray
from ray import tune
from ray.tune.trainable import FunctionTrainable

from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings
from ray_trackers.common.rank import ray_train_rank

#: Train's controller sets these for its workers: the id and place of the Tune trial that runs it,
#: as JSON, and the place of its own callbacks.
TRIAL_VARIABLE = "RAY_TRACKERS_TRIAL"
TRAIN_RUN_VARIABLE = "RAY_TRACKERS_TRAIN_RUN"


class RunLocation(NamedTuple):
    #: The trial's id, or "" for a Train run.
    run: str
    #: The experiment's name or a path that holds it, or the Train run's key.
    place: str


@dataclass
class WorkerContext:
    #: A worker of Train inside Tune may have two.
    runs: list[RunLocation]
    rank: int
    is_train_worker: bool = False
    #: It is a `Trainable` class, which Tune may hand to another trial with all that it holds.
    is_class: bool = False

    @property
    def id(self) -> str:
        return next((each.run for each in self.runs if each.run), "train")


def worker_context() -> WorkerContext | None:
    if not ray.is_initialized():
        return None
    if (rank := _train_v2_rank()) is not None:
        runs = (
            [RunLocation(*json.loads(trial))] if (trial := os.environ.get(TRIAL_VARIABLE)) else []
        )
        runs += [RunLocation("", place)] if (place := os.environ.get(TRAIN_RUN_VARIABLE)) else []
        return WorkerContext(runs, rank, is_train_worker=True)
    # A trial is rank 0 whatever its variables say. Only Train v1's workers share their trial's id.
    if location := _function_trial():
        return WorkerContext([location], ray_train_rank() or 0)
    # A class has no context, and no other public way to its instance from a helper function.
    owners = [each for frame in sys._current_frames().values() for each in _trainables_in(frame)]
    # While Ray creates an actor, its class is such a `self` too, and has no directory.
    owners = [each for each in owners if getattr(each, "logdir", None)]
    # The outermost, since a trial may use another `Trainable`, such as an RLlib algorithm.
    if owners and not any(isinstance(each, FunctionTrainable) for each in owners):
        return WorkerContext(
            [RunLocation(owners[-1].trial_id, owners[-1].logdir)], 0, is_class=True
        )
    return None


def wait_for_train_reports() -> None:
    """Train's `report` returns before its controller has taken it. Tune's does not."""
    mode = getattr(ray.train, "CheckpointConsistencyMode", None)
    if mode and ray.is_initialized() and _train_v2_rank() is not None:
        with guarded("a logged model may be judged by the report before it", Warnings()):
            ray.train.get_all_reported_checkpoints(mode.COMMITTED, timeout_s=limits.STALL_SECONDS)


def threads_running(trainable: object) -> list[threading.Thread]:
    """Return the other threads that are inside a method of `trainable`: its function's."""
    frames = sys._current_frames()
    return [
        thread
        for thread in threading.enumerate()
        if thread is not threading.current_thread()
        if any(each is trainable for each in _trainables_in(frames.get(thread.ident or 0)))
    ]


def _trainables_in(frame: FrameType | None) -> Iterator[Any]:
    while frame is not None:
        owner = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        if issubclass(type(owner), tune.Trainable):
            yield owner
        frame = frame.f_back


def _function_trial() -> RunLocation | None:
    """Unlike its `Trainable`, a function's context keeps the trial's id until it has returned."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Outside a trial each call warns, and returns None.
        context: Any = (tune if hasattr(tune, "get_context") else ray.train).get_context()
        trial_id = context.get_trial_id()
        return RunLocation(trial_id, context.get_experiment_name()) if trial_id else None


def _train_v2_rank() -> int | None:
    """Return the world rank in a worker of Train v2, whose workers are no part of a trial."""
    if not hasattr(ray.train, "UserCallback"):
        return None
    try:
        return int(ray.train.get_context().get_world_rank())
    except (RuntimeError, DeprecationWarning):  # It raises the second in a Tune trial.
        return None
