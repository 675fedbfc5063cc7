"""All that we use of Ray Train's private modules.

The public `UserCallback` hears of neither a run's start nor its end, and so cannot give it a true
status. `Hooks` turns the controller's own hooks into the few that we need, and lets none raise.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib
import inspect
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from packaging.version import Version

from ray_trackers.common.compatibility import unsupported
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings
from ray_trackers.events.records import Status

_OLDEST_RAY = "2.51"
#: Long enough for a worker to begin sending, after which it is waited for as any sender is.
_LAST_EVENTS_SECONDS = 2.0
_STATES = ("RestartingState", "ErroredState", "AbortedState")
#: What is lost with a hook. All other hooks and states tell of the status.
_STATUS = "account of failures and Ctrl-C"
_FEATURES = {
    "after_controller_start": "whole run",
    "before_worker_group_shutdown": "wait for the workers' last values",
    "after_report": "logging of reports",
    "after_worker_group_start": "count of attempts",
}

try:
    from ray.train.v2._internal.execution.callback import (
        ControllerCallback,
        ReportCallback,
        WorkerGroupCallback,
    )
except ImportError:
    # Train refuses to start with a callback of any other class.
    _BASES: tuple[type, ...] = getattr(ray.train, "UserCallback", object).__bases__
else:
    _BASES = (ControllerCallback, ReportCallback, WorkerGroupCallback)

if TYPE_CHECKING:
    _RaysHooks = object
else:
    _RaysHooks = type("_RaysHooks", _BASES, {})

warn = Warnings()


def check_ray() -> None:
    if Version(ray.__version__).release < Version(_OLDEST_RAY).release:
        raise ImportError(
            f"TrainCallback needs Ray Train v2, in Ray {_OLDEST_RAY} or later, and this is Ray "
            f"{ray.__version__}: pip install -U 'ray[train]>={_OLDEST_RAY}'"
        )
    if not hasattr(ray.train, "UserCallback"):
        raise ImportError(
            f"TrainCallback needs Ray Train v2 (Ray {_OLDEST_RAY} or later), which "
            f"RAY_TRAIN_V2_ENABLED has switched off. Unset that variable."
        )
    if missing := missing_names():
        features = dict.fromkeys(_FEATURES.get(name, _STATUS) for name in missing)
        warn(unsupported("ray", f"TrainCallback's {' and '.join(features)}"))


def missing_names() -> list[str]:
    """Return the hooks and states of Train's that we rely on, and that this Ray lacks."""
    ours = [name for name in vars(Hooks) if name.startswith(("after_", "before_worker"))]
    missing = [name for name in ours if not hasattr(_RaysHooks, name)]
    try:
        states = importlib.import_module("ray.train.v2._internal.execution.controller.state")
    except ImportError:
        return [*missing, *_STATES]
    return missing + [name for name in _STATES if not hasattr(states, name)]


@dataclass
class Fit:
    """One call of a trainer's `fit`."""

    run_config: Any
    #: An object that lives as long as the call does.
    token: object


def fit_that_is_starting() -> Fit | None:
    """Tell a callback that is being pickled whether that is for a controller.

    No hook runs in the user's process, and every other pickle may be stored or reach a worker.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_initialize_and_run_controller":
            names = frame.f_locals
            # With other names the controller gets a plain pickle, and says what that costs.
            with contextlib.suppress(KeyError, AttributeError, TypeError):
                token = names["controller_init_kwargs"]["train_fn_ref"]
                weakref.ref(token)
                return Fit(names["self"].run_config, token)
        frame = frame.f_back
    return None


class Training:
    """A training run, as its controller knows it."""

    def __init__(self, context: Any) -> None:
        self._run_config = context.run_config
        self.name: str = self._run_config.name
        self.config: Any = context.train_loop_config or {}
        self.filesystem = self._run_config.storage_context.storage_filesystem
        #: Its own directory on that filesystem.
        self.path: str = self._run_config.storage_context.experiment_fs_path
        self.checkpoint_config = self._run_config.checkpoint_config
        #: Train deletes older checkpoints.
        self.prunes: bool = self.checkpoint_config.num_to_keep is not None

    def tell_workers(self, variable: str, value: str) -> None:
        given = dict(self._run_config.worker_runtime_env)
        variables = {**(given.get("env_vars") or {}), variable: value}
        self._run_config.worker_runtime_env = {**given, "env_vars": variables}


def _never_raises(hook: Callable[..., None]) -> Callable[..., None]:
    """Train would fail the run. This also covers a Ray that passes other arguments."""

    @functools.wraps(hook)
    def safe_hook(*args: Any, **kwargs: Any) -> None:
        with guarded("the training goes on after an error", warn):
            hook(*args, **kwargs)

    return safe_hook


class Hooks(_RaysHooks):
    """A subclass must be no `UserCallback`: Ray would then call those hooks alone."""

    _error: BaseException | None = None
    _tracebacks = ""
    _status: Status = "finished"

    def started(self, training: Training) -> None:
        """The controller is up, and has yet to start workers."""

    def workers_started(self, first: Any) -> None:
        """An attempt is about to begin. `first` is rank 0's actor."""

    def reported(self, metrics: Mapping[str, Any], checkpoint: Any, *, validated: bool) -> None:
        """All workers have reported. These are rank 0's metrics.

        If the checkpoint is to be `validated`, Train later adds the results to this very dict.
        """

    def stepped(self) -> None:
        """The controller has polled its workers and its validations."""

    def kept(self, checkpoints: Sequence[tuple[Any, Mapping[str, Any]]]) -> None:
        """The run is over. Train still has these checkpoints, each with all of its metrics."""

    def workers_ending(self) -> None:
        """The workers are about to be killed."""

    def failed(self, traceback: str) -> None:
        """An attempt has failed. It may be retried."""

    def ended(self, status: Status) -> None:
        """No worker is left. It may wait, and may be called again, also from another thread."""

    @_never_raises
    def after_controller_start(self, train_run_context: Any) -> None:
        self.started(Training(train_run_context))

    @_never_raises
    def after_worker_group_start(self, worker_group: Any) -> None:
        self._tracebacks = ""
        self.workers_started(worker_group.get_workers()[0].actor)

    @_never_raises
    def before_worker_group_shutdown(self, worker_group: Any) -> None:
        # Defined here so that it is pickled by value: a worker's node need not have this package.
        def read_last_events(worker: object) -> None:
            import sys

            if module := sys.modules.get("ray_trackers.tune.trial_tracker"):
                module.read_last_events()

        with guarded("the last events of follow_tensorboard may be missing", warn):
            for worker in worker_group.get_workers()[:1]:
                call = worker.actor.__ray_call__.remote(read_last_events)
                ray.wait([call], timeout=_LAST_EVENTS_SECONDS)
        self.workers_ending()

    @_never_raises
    def after_report(self, training_report: Any, metrics: list[Mapping[str, Any]]) -> None:
        names = ("validation", "validation_spec")  # The second is that of older Rays.
        validated = any(getattr(training_report, name, None) for name in names)
        reported = training_report.metrics if validated else metrics[0]
        self.reported(reported, training_report.checkpoint, validated=validated)

    @_never_raises
    def after_worker_group_poll_status(self, worker_group_status: Any) -> None:
        """Keep whole tracebacks: the error that Train raises has only the ends of each."""
        ranks: dict[str, list[str]] = {}
        for rank, status in worker_group_status.worker_statuses.items():
            if status.error is not None:
                ranks.setdefault(str(status.error), []).append(str(rank))
        if ranks:
            parts = (f"Rank {', '.join(each)}:\n{text}" for text, each in ranks.items())
            self._tracebacks = "\n".join(parts)

    @_never_raises
    def after_controller_state_update(self, previous_state: Any, current_state: Any) -> None:
        self.stepped()
        state = getattr(current_state, "next_state", current_state)  # Behind a shutdown.
        # Not "ReschedulingState", which a run passes again and again while it waits for resources.
        match type(state).__name__:
            case "RestartingState":
                self._note(state.training_failed_error)
            case "ErroredState":
                self._status = "failed"
                self._note(state.training_failed_error)
            case "AbortedState":
                self._status = "interrupted"
                self._end()

    def before_controller_shutdown(self) -> Any:
        # Where Ray awaits this, wait in a thread: a controller that is blocked hears no Ctrl-C.
        if inspect.iscoroutinefunction(getattr(_RaysHooks, "before_controller_shutdown", None)):
            return asyncio.to_thread(self._end)
        return None

    @_never_raises
    def after_controller_finish(self, result: Any) -> None:
        if result.error is not None:  # Train can also fail a run without a word of its state.
            self._status = "failed"
            self._note(result.error)
        else:
            with guarded("what a validation_fn returned may be missing", warn):
                self.kept(result.best_checkpoints or [])
        self._end()

    @_never_raises
    def _note(self, error: BaseException) -> None:
        if error is not self._error:
            text, self._error, self._tracebacks = self._tracebacks, error, ""
            self.failed(text or f"{type(error).__name__}: {error}")

    @_never_raises
    def _end(self) -> None:
        self.ended(self._status)
