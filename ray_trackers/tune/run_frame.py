"""What `tune.run` tells no callback, read from its local variables."""

from __future__ import annotations

import inspect
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ray_trackers.common.compatibility import unsupported


@dataclass
class RunFrame:
    #: Its `metric` and `mode`, if it has both.
    objective: tuple[str, str] | None = None
    #: False for a new sweep, also under the name of an earlier one.
    may_be_restored: bool = True
    #: The metrics that it, its scheduler and its searcher demand of every result.
    required: list[str] = field(default_factory=list)
    #: All of the sweep's: the script's own, and after them those of `RAY_TUNE_CALLBACKS`.
    callbacks: list[object] = field(default_factory=list)
    scheduler: object = None
    #: The first trial that fails ends the sweep.
    fails_fast: bool = False
    #: Tune sets this when it stops for Ctrl-C.
    interrupted: threading.Event = field(default_factory=threading.Event)


def read_run_frame(warn: Callable[[str], None]) -> RunFrame:
    """Call it from a hook. Outside Tune, as in a test of a callback, there is nothing to read."""
    variables: dict[str, object] = {}
    is_in_tune, frame = False, inspect.currentframe()
    while frame is not None and not variables:
        module = str(frame.f_globals.get("__name__"))
        is_in_tune |= module.startswith("ray.tune.")
        if (module, frame.f_code.co_name) == ("ray.tune.tune", "run"):
            variables = dict(frame.f_locals)
        frame = frame.f_back

    found = RunFrame()
    metric, mode = variables.get("metric"), variables.get("mode")
    if isinstance(metric, str) and mode in ("min", "max"):
        found.objective = metric, mode
    elif is_in_tune and not {"metric", "mode"} <= variables.keys():
        warn(unsupported("ray", "taking Tune's metric and mode for the goal"))
    found.scheduler = variables.get("scheduler")
    found.fails_fast = bool(variables.get("fail_fast"))
    asked = [getattr(variables.get(name), "metric", None) for name in ("scheduler", "search_alg")]
    found.required = [each for each in (metric, *asked) if isinstance(each, str)]
    if isinstance(callbacks := variables.get("callbacks"), list):
        found.callbacks = callbacks
    elif is_in_tune:
        warn(unsupported("ray", "keeping a cluster-wide callback from doubling a script's runs"))
    if isinstance(event := variables.get("experiment_interrupted_event"), threading.Event):
        found.interrupted = event
    elif is_in_tune:
        warn(unsupported("ray", "cutting the wait short after the first Ctrl-C"))
    if isinstance(resumed := getattr(variables.get("runner"), "resumed", None), bool):
        found.may_be_restored = resumed
    elif is_in_tune:
        warn(unsupported("ray", "telling a new sweep under an old name from a restore"))
    return found


def trial_that_raised(error: BaseException) -> Any:
    """With `fail_fast="raise"`, Tune raises a trial's error, and tells no callback of the trial."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "_trial_task_failure":
            return frame.f_locals.get("trial")
    return None
