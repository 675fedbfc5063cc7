"""One callback's share of a training run: what it journals, and how it ends."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ray_trackers.cluster.collector import Collector
from ray_trackers.common import limits
from ray_trackers.common.notices import say
from ray_trackers.common.secrets import explain
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.expectations import Expectations
from ray_trackers.events.records import RunInfo, Status
from ray_trackers.events.routing import Router
from ray_trackers.events.selection import Selection
from ray_trackers.journal.attachments import SnapshotBudget
from ray_trackers.pipeline.client.finishing import Outcome, drain, report
from ray_trackers.pipeline.client.session import Session
from ray_trackers.ray_train.handover import Handover
from ray_trackers.ray_train.home import Home
from ray_trackers.ray_train.hooks import Training, warn
from ray_trackers.recording.background import Background
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.best_checkpoint import NO_MODEL, BestCheckpoint
from ray_trackers.runs.link_printer import LinkPrinter
from ray_trackers.runs.messages import Message
from ray_trackers.runs.reported_run import ReportedRun
from ray_trackers.runs.settings import Settings
from ray_trackers.tune.context import TRAIN_RUN_VARIABLE

if TYPE_CHECKING:
    from ray_trackers.cluster.watching.watch import Watch, Watching

# A controller's process serves one training run, so these two are that run's.
#: Not its name: a controller that died leaves its sign behind, and two runs may share a name.
_PLACE = f"train-{uuid.uuid4().hex}"
_opened: list[TrainRun] = []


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

    _collector: Collector | None = None
    _watching: Watching | None = None
    _watch: Watch | None = None
    _model_outcome = f"{NO_MODEL} until the run is resumed, and finishes"
    _had_workers = _is_closed = False
    _ended_at = 0.0

    def __init__(
        self, training: Training, handover: Handover, name: str, settings: Settings
    ) -> None:
        self._training, self._settings = training, settings
        self._wants_directory = any(sink.wants_trial_directory for sink in handover.sinks)
        self._home = Home(training, name)
        self._session = Session(handover.sinks, settings.max_processes)
        self._background = Background(warn)
        #: Ctrl-C ends the run from another thread than the one that may be closing it.
        self._ending = threading.Lock()
        selection = Selection(settings.includes, settings.excludes)
        self._expectations = Expectations(settings.goals, selection, warn)
        # Train adds nothing to a report, so none of its keys is Ray's own.
        self._router = Router(selection, settings.step_key, to_config=(), dropped=(), reserved=())
        key = uuid.uuid4().hex
        info = RunInfo(key=key, id=key[:8], name=as_text(training.name), started=time.time())
        info.config = self._router.config(training.config, lambda key, cause: None)
        info.goals, info.origin = settings.goals, handover.origin
        self._recorder = recorder = Recorder(self._home.journal, info, self._session)
        info = recorder.history.info  # A resumed run has its first one.
        info.goals = settings.goals or info.goals
        self._run = ReportedRun(
            recorder, self._router, settings, self._expectations, self._background, SnapshotBudget()
        )
        self._nominees = BestCheckpoint(
            recorder, self._background, training.filesystem, training.path
        )
        self._links = LinkPrinter(self._session.destinations, info, self._home.storage.place)

    def open(self, *, new_attempt: bool) -> None:
        settings, recorder, config = self._settings, self._recorder, self._training.config
        _opened.append(self)
        recorder.open(new_attempt=new_attempt)
        self._home.open()
        if not new_attempt:
            return
        recorder.config(self._router.config(config, recorder.drop))
        self._links.at_start()
        self._links.learn_from(recorder.journal)
        try:
            kinds = [destination.kind for destination in self._session.destinations]
            self._collector = Collector(_PLACE, settings.excludes, kinds, self._deliver, warn)
            self._training.tell_workers(TRAIN_RUN_VARIABLE, _PLACE)
        except Exception as error:
            warn(f"trial_tracker() will log nothing: {explain(error)}")
        if settings.capture_output or settings.system_metrics:
            from ray_trackers.cluster.watching.watch import Watching
            from ray_trackers.tune.trial_watch import hidden_texts

            wanted = {"output": settings.capture_output, "usage": settings.system_metrics}
            self._watching = Watching(warn, excluded=self._router.selection.excluded, **wanted)
            self._watch = self._watching.watch(recorder, hidden_texts(config, self._router))

    def begin_attempt(self, first_worker: Any) -> None:
        if self._had_workers:
            self._recorder.open()
        self._had_workers = True
        if self._watch:
            self._watch.pause()
            self._watch.follow(first_worker)

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        self._run.report(metrics)
        if checkpoint is not None:
            self._run.checkpoint(checkpoint)
            if self._settings.register_model:
                goal, may_vanish = next(iter(self._settings.goals.items())), self._training.prunes
                self._nominees.offer(checkpoint, self._run.last_result, goal, may_vanish=may_vanish)
        self._links.follow_up()

    def failure(self, traceback: str) -> None:
        if self.status is None:
            self._recorder.failure(traceback)
            if self._watch:
                self._watch.after_last_line()

    def end(self, status: Status) -> None:
        with self._ending:
            if self.status is not None:
                return
            self._ended_at = time.monotonic()
            self._await_last_words(1.0 if self.is_interrupted else limits.STALL_SECONDS)
            self.status = status
            self._expectations.finish()
            with_directory = self._wants_directory and status != "interrupted"
            sources = [(self._training.filesystem, self._training.path)]
            self._run.end_with(status, sources if with_directory else [])
            if status == "finished" and (name := self._settings.register_model):
                self._model_outcome = f"{NO_MODEL}: its checkpoint was not copied in time"
                self._background.submit(lambda: self._register(name))

    def close(self) -> None:
        """Wait for delivery, and say what arrived."""
        with self._ending:
            if self._is_closed:
                return
            self._is_closed, outcome, storage = True, Outcome.DETACHED, self._home.storage
            try:
                outcome = drain(
                    self._session,
                    self._settings.upload_timeout,
                    lambda: self.is_interrupted,
                    background=self._background,
                    since=self._ended_at,
                )
            finally:
                self._background.close()
                self._home.close()
            delivered = report(self._session, [self._home.journal], storage.root, outcome)
            say(f"training run {self._recorder.history.info.name!r}: {self.status}")
            self._links.to_run(self._home.journal)
            if self._settings.register_model:
                say(self._model_outcome)
            storage.finish(interrupted=self.is_interrupted, delivered=delivered)

    def _await_last_words(self, timeout: float) -> None:
        if self._watching and self._watch:
            self._watch.after_last_line()
            self._watching.close(timeout)
        if self._collector:
            self._collector.after_last_message(self._training.sender, lambda: None)
            self._collector.close(timeout)

    def _register(self, name: str) -> None:
        self._model_outcome = self._nominees.register(name)

    def _deliver(self, sender: str, messages: list[Message]) -> bool:
        """Take what rank 0 logged itself. The collector's thread calls this."""
        for message in messages if self.status is None else ():
            self._run.messages.read(message)
        return True
