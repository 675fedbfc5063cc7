"""`TrainCallback`: one run for each Ray Train run."""

from __future__ import annotations

import copyreg
import os
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import ray.train

from ray_trackers.common import limits
from ray_trackers.common.secrets import explain
from ray_trackers.events.records import Status
from ray_trackers.ray_train.handover import Handover, HandoverAddress, HandoverServer
from ray_trackers.ray_train.home import claim_journal_name
from ray_trackers.ray_train.hooks import Fit, Hooks, Training, check_ray, fit_that_is_starting, warn
from ray_trackers.ray_train.run import TrainRun, end_all
from ray_trackers.runs.settings import Settings
from ray_trackers.runs.yaml_config import read_arguments
from ray_trackers.sinks.destinations import check_sinks
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.tune.settings import UploadPolicy, check_settings

#: For each `fit`, by the callback's id. Ray pickles a callback twice for one controller.
_servers: weakref.WeakKeyDictionary[object, dict[int, HandoverServer]] = weakref.WeakKeyDictionary()


class TrainCallback(Hooks):
    """Logs a Ray Train v2 run: pass it in `ray.train.RunConfig(callbacks=[...])`.

    A run is known by its `storage_path` and `name`, as it is to Train: a retry or a later
    resume continues it. Its config is `train_loop_config`, and its results are rank 0's reports.

    Args:
        sinks: Where to log.
        includes: Log only these keys: names, prefixes or globs, at any depth.
        excludes: Never log these keys, in results or in the config.
        log_config: Also chart the config's numbers with each result.
        step_key: The x axis. Default: `timesteps_total` or `training_iteration` if reported,
            else the number of reports so far.
        goals: Such as `{"loss": "min"}`, for `best/loss` in the run's summary. The first goal
            also says which checkpoint is the best.
        upload_checkpoints: True or "all"; "last" or "best", which upload one when the run ends;
            or "reference", for each checkpoint's URI alone. With no goals, "best" takes
            `CheckpointConfig`'s score for its goal.
        upload_timeout: The most seconds that `fit` waits for delivery at the end.
        max_processes: The cap on live logging processes. A run needs only one.
        capture_output: Give the run what rank 0 prints.
        system_metrics: Chart the CPU, memory and GPU use of rank 0's processes.
        register_model: When the run has finished, register its best checkpoint under this name,
            with the alias "best". It goes by the first goal, or else by `CheckpointConfig`'s score.
    """

    #: Only a copy in a controller has these.
    _address: HandoverAddress | None = None
    _run: TrainRun | None = None

    def __init__(
        self,
        sinks: Iterable[Sink],
        *,
        includes: Iterable[str] | None = None,
        excludes: Iterable[str] | None = None,
        log_config: bool = False,
        step_key: str | None = None,
        goals: Mapping[str, str] | None = None,
        upload_checkpoints: UploadPolicy = False,
        upload_timeout: float | None = limits.UPLOAD_TIMEOUT_SECONDS,
        max_processes: int = limits.MAX_PROCESSES,
        capture_output: bool = False,
        system_metrics: bool = False,
        register_model: str | None = None,
    ) -> None:
        check_ray()
        self._sinks = check_sinks(sinks)
        self._settings = check_settings(
            includes,
            excludes,
            log_config,
            step_key,
            goals,
            upload_checkpoints,
            upload_timeout,
            max_processes,
            capture_output=capture_output,
            system_metrics=system_metrics,
            register_model=register_model,
        )

    @staticmethod
    def from_yaml(path: str | os.PathLike[str]) -> TrainCallback:
        """Build a callback from a file of these arguments, in which `${NAME}` is a variable."""
        check_ray()
        return read_arguments(path, TrainCallback)

    def started(self, training: Training) -> None:
        try:
            self._training = training
            self._handover = (
                self._address.collect() if self._address else Handover.made_here(self._sinks)
            )
            self._journal_name = claim_journal_name(self._handover.sinks)
            self._open(new_attempt=True)
        except Exception as error:
            warn(f"TrainCallback logs nothing of this run: {explain(error)}")

    def workers_started(self, first: Any) -> None:
        if self._run:
            self._run.begin_attempt(first)

    def reported(self, metrics: Mapping[str, Any], checkpoint: Any, *, validated: bool) -> None:
        if validated:
            warn("what a validation_fn returns is not logged: Ray Train tells no callback of it")
        if self._run:
            self._run.report(metrics, checkpoint)

    def failed(self, traceback: str) -> None:
        if self._run and self._run.status == "finished":  # Train's shutdown failed after all.
            self._run.close()
            self._open(new_attempt=False)
        if self._run:
            self._run.failure(traceback)

    def ended(self, status: Status) -> None:
        end_all(status)
        if self._run:
            self._run.close()

    def setup(self, *args: Any, **info: Any) -> None:
        """Tune calls this first, and Train never does."""
        raise ValueError(
            "TrainCallback belongs in ray.train.RunConfig. For a Tune sweep use TrackerCallback, "
            "which also logs trials that run Ray Train."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if self._address is not None:
            # Train sends its callbacks to every worker, where this package may not be installed.
            return ray.train.UserCallback, ()
        state = dict(vars(self))
        if fit := fit_that_is_starting():
            settings = _with_score(self._settings, fit.run_config.checkpoint_config)
            state |= {
                "_settings": settings,
                "_sinks": [],
                "_address": self._server_for(fit).address,
            }
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._sinks!r})"

    def _server_for(self, fit: Fit) -> HandoverServer:
        servers = _servers.setdefault(fit.token, {})
        if id(self) not in servers:
            servers[id(self)] = HandoverServer(self._sinks)
            weakref.finalize(fit.token, servers[id(self)].withdraw)
        return servers[id(self)]

    def _open(self, *, new_attempt: bool) -> None:
        with self._handover.variables_set():
            self._run = TrainRun(self._training, self._handover, self._journal_name, self._settings)
        self._run.open(new_attempt=new_attempt)


def _with_score(settings: Settings, checkpoint_config: Any) -> Settings:
    """Take the score that Train keeps checkpoints by for the goal, if the best one is wanted."""
    if settings.goals or not (settings.upload_checkpoints == "best" or settings.register_model):
        return settings
    if (key := checkpoint_config.checkpoint_score_attribute) is None:
        option = "register_model" if settings.register_model else "upload_checkpoints='best'"
        raise ValueError(
            f"{option} needs goals, such as goals={{'loss': 'min'}}, "
            f"or a checkpoint_score_attribute in CheckpointConfig"
        )
    return replace(settings, goals={key: checkpoint_config.checkpoint_score_order})
