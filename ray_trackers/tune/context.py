"""Which Tune trial and which Ray Train run this process works for."""

from __future__ import annotations

import inspect
import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from ray_trackers.common.rank import current_rank

#: Train's controller sets these for its workers: the id and place of the Tune trial that runs it,
#: as JSON, and the place of its own callbacks.
TRIAL_VARIABLE = "RAY_TRACKERS_TRIAL"
TRAIN_RUN_VARIABLE = "RAY_TRACKERS_TRAIN_RUN"


@dataclass
class WorkerContext:
    #: Whose messages these are: the trial's id if there is a trial.
    id: str
    #: Where callbacks may have put up a sign. Train inside Tune has two such places.
    places: list[str]
    rank: int
    is_train_worker: bool = False


def worker_context() -> WorkerContext | None:
    if not ray.is_initialized():
        return None
    if (rank := _train_rank()) is not None:
        return WorkerContext(*sender_in(os.environ), rank, is_train_worker=True)
    if trial := current_trial():
        return WorkerContext(trial[0], [trial[1]], current_rank())
    return None


def sender_in(variables: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the id and the places of a Train worker that has these variables."""
    trial_id, *places = json.loads(variables.get(TRIAL_VARIABLE, '["train"]'))
    if train_run := variables.get(TRAIN_RUN_VARIABLE):
        places.append(train_run)
    return trial_id, places


def current_trial() -> tuple[str, str] | None:
    """Return the trial's id, and its experiment's name or a path that holds it."""
    # A class has no context, and no other public way to its instance from a helper function.
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        owner = frame.f_locals.get("self") if code.co_varnames[:1] == ("self",) else None
        # While Ray creates an actor, its class is such a `self` too, and has no directory.
        if isinstance(owner, tune.Trainable) and getattr(owner, "logdir", None):
            return owner.trial_id, owner.logdir
        frame = frame.f_back
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Outside a trial each call warns, and returns None.
        context: Any = (tune if hasattr(tune, "get_context") else ray.train).get_context()
        trial_id = context.get_trial_id()
        return (trial_id, context.get_experiment_name()) if trial_id else None


def _train_rank() -> int | None:
    """Return the world rank in a worker of Train v2, whose workers are no part of a trial."""
    if not hasattr(ray.train, "UserCallback"):
        return None
    try:
        return int(ray.train.get_context().get_world_rank())
    except (RuntimeError, DeprecationWarning):  # It raises the second in a Tune trial.
        return None
