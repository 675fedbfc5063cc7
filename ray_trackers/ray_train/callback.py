"""`TrainCallback`: one run for each Ray Train run."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, SupportsIndex

import ray.train

from ray_trackers.common.compatibility import unsupported
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings
from ray_trackers.common.pickling import Stored
from ray_trackers.events.records import Status
from ray_trackers.ray_train.handover import Handover, HandoverAddress, HandoverServer
from ray_trackers.ray_train.hooks import Fit, Hooks, Training, check_ray, fit_that_is_starting, warn
from ray_trackers.ray_train.run import TrainRun, end_all
from ray_trackers.ray_train.trial_reports import (
    TrialShare,
    beside_trials_run,
    pickled_stand_in,
    trial_lacks_reports,
)
from ray_trackers.runs.cluster_config import JOURNAL_NAME, NOT_TRACKED, ConfiguredCallback
from ray_trackers.runs.host import name_after
from ray_trackers.runs.settings import Settings, takes_options
from ray_trackers.runs.yaml_config import read_arguments
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.tune.cluster_wide import are_sweeps_tracked
from ray_trackers.tune.context import worker_context
from ray_trackers.tune.trial_tracker import attached_kinds


@dataclass
class _Plan:
    """What a callback does in one `fit`."""

    server: HandoverServer
    journal_name: str
    share: TrialShare | None


#: For each `fit`, by the callback's id. Ray pickles a callback twice for one controller.
#: A cluster-wide callback with nothing to log has None.
_plans: weakref.WeakKeyDictionary[object, dict[int, _Plan | None]] = weakref.WeakKeyDictionary()


class TrainCallback(Stored, ConfiguredCallback, Hooks):
    """Logs a Ray Train v2 run: pass it in `ray.train.RunConfig(callbacks=[...])`.

    A run is known by its `storage_path` and `name`, as it is to Train: a retry or a later
    resume continues it. Its config is `train_loop_config`, and its results are rank 0's reports.

    Args:
        sinks: Where to log. With no arguments, all come from the file in `RAY_TRACKERS_CONFIG`.
        **options: The shared options, such as `excludes`, `goals` and `upload_checkpoints`.
            `docs/train.md` says how they differ from a sweep's.
    """

    #: Only a copy in a controller has these.
    _address: HandoverAddress | None = None
    _journal_name: str | None = None
    _share: TrialShare | None = None
    _run: TrainRun | None = None
    _is_in_controller = False

    @takes_options()
    def __init__(self, sinks: Iterable[Sink] | None = None, **options: Any) -> None:
        self._configure(sinks, options)
        if not self._is_cluster_wide:
            check_ray()

    @staticmethod
    def from_yaml(path: str | os.PathLike[str]) -> TrainCallback:
        """Build a callback from a file of these arguments, in which `${NAME}` is a variable."""
        check_ray()
        return read_arguments(path, TrainCallback)

    def started(self, training: Training) -> None:
        self._training, self._is_in_controller = training, True
        with guarded("TrainCallback logs nothing of this run", warn):
            if self._address:
                self._handover = self._address.collect()
            else:
                warn(unsupported("ray", "passing your script's logins on to Train's controller"))
                if self._is_cluster_wide:
                    raise RuntimeError(unsupported("ray", "a cluster-wide TrainCallback"))
                self._settings = _with_score(self._settings, training.checkpoint_config)
                self._handover = Handover.made_here(self._sinks)
            self._open(new_attempt=True)

    def workers_started(self, first: Any) -> None:
        if self._run:
            self._run.begin_attempt(first)

    def reported(self, metrics: Mapping[str, Any], checkpoint: Any, *, validated: bool) -> None:
        if self._run:
            self._run.report(metrics, checkpoint, validated=validated)

    def stepped(self) -> None:
        if self._run:
            self._run.log_validations()

    def kept(self, checkpoints: Sequence[tuple[Any, Mapping[str, Any]]]) -> None:
        if self._run and (missed := self._run.validations.missed_among(checkpoints)):
            if self._run.status:
                self._run.close()
                self._open(new_attempt=False)
            self._run.validations.log_missed(*missed)

    def workers_ending(self) -> None:
        if self._run:
            self._run.wait_for_senders()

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
        if self._share:
            self._share.flush()

    def setup(self, *args: Any, **info: Any) -> None:
        """Tune calls this first, and Train never does."""
        raise ValueError(
            "TrainCallback belongs in ray.train.RunConfig. For a Tune sweep use TrackerCallback, "
            "which also logs trials that run Ray Train."
        )

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self._address or self._is_in_controller:
            # Train sends its callbacks to every worker, where this package may not be installed.
            return ray.train.UserCallback, ()
        if (fit := fit_that_is_starting()) and self._plan_for(fit) is None:
            return pickled_stand_in(_others(self, fit))
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if (fit := fit_that_is_starting()) and (plan := self._plan_for(fit)):
            settings = _with_score(self._settings, fit.run_config.checkpoint_config)
            state |= {"_settings": settings, "_sinks": [], "_address": plan.server.address}
            state |= {"_journal_name": plan.journal_name, "_share": plan.share}
        return state

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._sinks!r})"

    def _plan_for(self, fit: Fit) -> _Plan | None:
        plans = _plans.setdefault(fit.token, {})
        if id(self) not in plans:
            plan = self._cluster_wide_plan(fit) if self._is_cluster_wide else self._own_plan(fit)
            if plan:
                weakref.finalize(fit.token, plan.server.withdraw)
                if any(each and each.share for each in plans.values()):  # The trial gets it once.
                    plan.share = None
            plans[id(self)] = plan
        return plans[id(self)]

    def _own_plan(self, fit: Fit) -> _Plan:
        sinks, share = self._sinks, None
        with guarded("a trial may get a second run in the cluster's trackers", warn):
            if len(left := beside_trials_run(sinks, self._settings)) < len(sinks):
                sinks, share = left, TrialShare(_others(self, fit))
        # The journal keeps its name, so that a resumed training finds its other runs.
        name = name_after(sink.kind for sink in self._sinks)
        return _Plan(HandoverServer(sinks, self._settings.alerts), name, share)

    def _cluster_wide_plan(self, fit: Fit) -> _Plan | None:
        with guarded(NOT_TRACKED, Warnings()):
            check_ray()
            if worker_context() and are_sweeps_tracked():
                return None  # The trial's run stands for this training.
            score = fit.run_config.checkpoint_config.checkpoint_score_attribute
            self._configure_for_job(
                fit.run_config.callbacks or [],
                has_metric=score is not None,
                covered_kinds=attached_kinds(),
            )
            self._settings = replace(self._settings, stop_on_nan=False)  # That is for sweeps.
            if self._sinks or self._settings.alerts:
                is_shared = not self._sinks and trial_lacks_reports(_others(self, fit))
                server = HandoverServer(self._sinks, self._settings.alerts)
                return _Plan(server, JOURNAL_NAME, TrialShare(()) if is_shared else None)
        return None

    def _open(self, *, new_attempt: bool) -> None:
        name = self._run.journal_name if self._run else None
        with self._handover.variables_set():
            self._run = TrainRun(
                self._training,
                self._handover,
                name,
                self._settings,
                wanted_name=self._journal_name,
                share=self._share,
            )
        self._run.open(new_attempt=new_attempt)


def _others(callback: TrainCallback, fit: Fit) -> list[object]:
    return [each for each in fit.run_config.callbacks or () if each is not callback]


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
    return settings.with_goal((key, checkpoint_config.checkpoint_score_order))
