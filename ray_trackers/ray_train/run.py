"""One callback's share of a training run: what it journals, and how it ends."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ray_trackers.alerts.monitor import Subject
from ray_trackers.cluster.endpoints import Endpoint
from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import say
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.records import Status
from ray_trackers.events.routing import Router
from ray_trackers.journal.lines import Journal
from ray_trackers.ray_train.handover import Handover
from ray_trackers.ray_train.hooks import Training, warn
from ray_trackers.ray_train.trial_reports import TrialShare
from ray_trackers.ray_train.validations import Validations
from ray_trackers.runs.copied_runs import start_anew_if_copied
from ray_trackers.runs.file_copying import Source
from ray_trackers.runs.host import InUseError, RunHost, new_info
from ray_trackers.runs.hosted_run import HostedRun
from ray_trackers.runs.registering import NO_MODEL, register
from ray_trackers.runs.settings import Settings
from ray_trackers.runs.storage import storage_for
from ray_trackers.tune.context import TRAIN_RUN_VARIABLE

if TYPE_CHECKING:
    from ray_trackers.cluster.watching.watch import Watch, Watching

#: A controller that Tune has just stopped may not be gone yet.
_LOCK_SECONDS = 10.0

# A controller's process serves one training run, so these three are that run's.
#: Not its name: a controller that died leaves its endpoint behind, and two runs may share a name.
_PLACE = f"train-{uuid.uuid4().hex}"
_opened: list[TrainRun] = []
_journal_names: set[str] = set()


def end_all(status: Status) -> None:
    """Train calls one callback after another. Started together, their waits do not add up."""
    for run in _opened:
        run.is_interrupted |= status == "interrupted"
    for run in _opened:
        run.end(status)


class TrainRun:
    """Should the controller die, the supervisor ends the run as interrupted and delivers it."""

    #: How it ended, once it has.
    status: Status | None = None
    is_interrupted = False

    _endpoint: Endpoint | None = None
    _watching: Watching | None = None
    _watch: Watch | None = None
    _model_outcome = f"{NO_MODEL} until the run is resumed, and finishes"
    _had_workers = _is_closed = _is_reopened = False
    _ended_at = 0.0

    def __init__(
        self,
        training: Training,
        handover: Handover,
        name: str | None,
        settings: Settings,
        *,
        wanted_name: str | None = None,
        share: TrialShare | None = None,
    ) -> None:
        """`name` is the journal's, if this callback has had one before."""
        self._training, self._settings, self._share = training, settings, share
        #: Ctrl-C ends the run from another thread than the one that may be closing it.
        self._ending = threading.Lock()
        # Train adds nothing to a report, so none of its keys is Ray's own.
        router = Router(
            settings.selection, settings.step_key, to_config=(), dropped=(), reserved=()
        )
        self._host = host = RunHost(handover.sinks, settings, router)
        host.journal_name = wanted_name
        self.journal_name = name or host.claim_name(_journal_names)
        home = Source(training.filesystem, training.path)
        host.storage = storage_for(*home, self.journal_name, warn)
        host.fetch(journal := Journal.of(host.storage.root, self.journal_name))
        if host.storage.is_local:
            start_anew_if_copied(journal, as_text(training.name))
        try:
            host.lock(journal, _LOCK_SECONDS)
        except InUseError as error:
            host.session.stop()
            raise InUseError(f"{error}. Give each run a name of its own in RunConfig.") from None

        config = router.config(training.config, lambda key, cause: None)
        info = new_info(as_text(training.name), config=config, origin=handover.origin)
        self._recorder = host.recorder(journal, info, settings.goals)
        self._run = HostedRun(host, self._recorder, home)
        self._run.rank_logged_models(settings.objective)
        self.validations = Validations(self._run, training.prunes, share)
        self._inbox = host.listen(lambda run: self._run.messages)
        score = getattr(training.checkpoint_config, "checkpoint_score_attribute", None)
        goals = [score] if score else []
        place = host.storage.place
        host.monitor.start(
            Subject(self._recorder, "Training run", "controller", place, goals, self._summing_up),
            handover.alerts or settings.alerts,
        )
        if settings.stop_on_nan:
            warn("stop_on_nan stops only Tune's trials. Of a training run's NaN, an alert tells.")

    def open(self, *, new_attempt: bool) -> None:
        host, recorder, config = self._host, self._recorder, self._training.config
        _opened.append(self)
        self._is_reopened = not new_attempt
        host.open(recorder, new_attempt=new_attempt)
        self._run.hide_excluded(config)
        with guarded("no link to the run is shown", warn):
            host.links.at_start(recorder.history.info, host.storage.place)
            host.links.learn_from(recorder.journal)
        if not new_attempt:
            return
        recorder.config(cleaned := host.router.config(config, recorder.drop))
        if self._share:
            self._share.configured(cleaned)
        with guarded("a checkpoint that waits for upload may change", warn):
            self._run.checkpoints.before_restart()
        with guarded("trial_tracker() will log nothing", warn):
            self._endpoint = Endpoint(_PLACE, host.target(recorder.history.info.goals), host.kinds)
            self._endpoint.publish()
            self._training.tell_workers(TRAIN_RUN_VARIABLE, _PLACE)
        if self._settings.capture_output or self._settings.system_metrics:
            with guarded("output and system metrics are not logged", warn):
                from ray_trackers.cluster.watching.watch import Watching

                self._watching = Watching.of(host)
                self._watch = self._watching.watch(recorder)

    def begin_attempt(self, first_worker: Any) -> None:
        if self._had_workers:
            self._recorder.open()
        self._had_workers = True
        if self._watch:
            self._watch.pause()
            self._watch.follow(first_worker)

    def log_validations(self) -> None:
        if not self._ended_at:
            with guarded("what a validation_fn returned may be missing", warn):
                self.validations.log_finished()

    def report(self, metrics: Mapping[str, Any], checkpoint: Any, *, validated: bool) -> None:
        routed, step = self._run.route(metrics)
        self._run.record(routed, step)
        if self._share:
            self._share.reported(routed.flat, step, self._recorder.scrubber)
        if checkpoint is not None and validated:
            self.validations.expect(checkpoint, metrics, routed.axis, step)
        elif checkpoint is not None:
            self._run.checkpoint(checkpoint, self._settings.objective)
        self._host.links.follow_up()

    def wait_for_senders(self) -> None:
        """Take in what the workers have logged, before Train kills them."""
        self._inbox.settle(lambda: self.is_interrupted)

    def failure(self, traceback: str) -> None:
        if self.status is None:
            self._run.fail(traceback)
            self._run.settle_logged_model(finished=False)
            if self._watch:
                self._watch.after_last_line()

    def end(self, status: Status) -> None:
        with self._ending:
            if self.status is not None:
                return
            self._ended_at = time.monotonic()
            with guarded("the workers' last values or lines may be missing", warn):
                self._wait_for_workers(1.0 if self.is_interrupted else limits.STALL_SECONDS)
            with guarded("what a validation_fn returned may be missing", warn):
                self.validations.finish()
            self.status = status
            self._host.expectations.finish()
            self._run.end(status, [self._run.home])
            if status == "finished" and (name := self._settings.register_model):
                self._model_outcome = f"{NO_MODEL}: its checkpoint was not copied in time"
                self._host.background.submit(lambda: self._register(name))

    def close(self) -> None:
        """Wait for delivery, and say what arrived."""
        with self._ending:
            if not self._is_closed:
                self._is_closed = True
                self._host.finish(lambda: self.is_interrupted, self._ended_at, self._sum_up)

    def _sum_up(self) -> None:
        if not self._host.kinds:  # Another callback has its sinks, and says so.
            return
        say(f"training run {self._recorder.history.info.name!r}: {self.status}")
        self._host.links.to_run(self._recorder.journal)
        if self._settings.register_model:
            say(self._model_outcome)

    def _summing_up(self) -> tuple[Status, list[str]] | None:
        if self._is_reopened and self.status == "finished":  # That has been told already.
            return None
        return self.status or "interrupted", self._run.summing_up()

    def _wait_for_workers(self, timeout: float) -> None:
        if self._watching and self._watch:
            self._watch.after_last_line()
            self._watching.close(timeout)
        if self._endpoint:
            self._endpoint.withdraw()
        deadline = time.monotonic() + timeout
        self._inbox.close(lambda: self.is_interrupted and time.monotonic() > deadline)

    def _register(self, name: str) -> None:
        assert self._settings.objective is not None
        self._model_outcome = register(self._run.checkpoints, name, self._settings.objective)
