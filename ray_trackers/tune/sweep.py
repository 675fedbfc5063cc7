"""One callback's share of one running sweep: which trials are live, and how it all ends."""

from __future__ import annotations

import atexit
import enum
import functools
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray_trackers.cluster.collector import Collector
from ray_trackers.common import limits
from ray_trackers.common.notices import say
from ray_trackers.common.secrets import explain
from ray_trackers.events.expectations import Expectations
from ray_trackers.events.records import Status
from ray_trackers.events.routing import Router
from ray_trackers.journal.attachments import SnapshotBudget
from ray_trackers.pipeline.client.finishing import Outcome, drain, report
from ray_trackers.pipeline.client.session import Session
from ray_trackers.recording.background import Background
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.link_printer import LinkPrinter
from ray_trackers.runs.message_handler import MessageHandler
from ray_trackers.runs.messages import Message
from ray_trackers.runs.settings import Settings
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.tune.best_model import BestModel
from ray_trackers.tune.best_trial import BestTrial, tune_objective
from ray_trackers.tune.experiment import SweepJournals
from ray_trackers.tune.trial_run import TrialRun

if TYPE_CHECKING:
    from ray_trackers.tune.trial_watch import TrialWatches

_PAUSE_CHECK_SECONDS = 0.2

#: By the directory of their own journal.
_unfinished: dict[Path, Sweep] = {}


class _State(enum.Enum):
    LIVE = enum.auto()
    #: It holds neither a file nor a logging process.
    PAUSED = enum.auto()
    #: Tune has ended it, and may still be saving its last checkpoint.
    ENDING = enum.auto()
    #: Tune is done with it. Its last messages and snapshots are awaited.
    CLOSING = enum.auto()


@dataclass
class _Trial:
    run: TrialRun
    state: _State = _State.LIVE
    #: How it ends, unless Tune says otherwise.
    status: Status = "interrupted"


class Sweep:
    _experiment: SweepJournals | None = None
    _collector: Collector | None = None
    _first_trial: object = None
    _best: BestTrial | None = None
    _watches: TrialWatches | None = None
    _model: BestModel | None = None

    def __init__(self, sinks: list[Sink], settings: Settings, router: Router) -> None:
        self._settings, self._router = settings, router
        self._budget = SnapshotBudget()
        self._session = Session(sinks, settings.max_processes)
        self.warn = self._session.warn
        self._background = Background(self.warn)
        self._expectations = Expectations(settings.goals, router.selection, self.warn)
        self._wants_directories = any(sink.wants_trial_directory for sink in sinks)
        self._objective = next(iter(settings.goals.items()), None) or tune_objective()
        if self._objective is None and any(sink.wants_sweep for sink in sinks):
            self.warn("to record the best trial, give Tune a metric and a mode, or pass goals")
        self._trials: dict[str, _Trial] = {}
        self._has_ending = self._is_decided = False
        self._next_pause_check = 0.0
        self._pid = os.getpid()
        self._ended_at: float | None = None
        atexit.register(self.abandon)

    def begin(self, trials: Sequence[Any]) -> None:
        """Find the sweep's storage, which Tune tells only through a trial."""
        if self._experiment is not None or not trials:
            return
        self._tune_sigint_handler = signal.getsignal(signal.SIGINT)
        experiment = SweepJournals(trials[0], self._session)
        if earlier := _unfinished.get(experiment.journal.directory):  # Such as in a notebook.
            earlier.abandon()
        _unfinished[experiment.journal.directory] = self
        experiment.open(self._objective)
        self._experiment, self._first_trial = experiment, trials[0]
        info, place = experiment.recorder.history.info, experiment.storage.place
        self._links = LinkPrinter(self._session.destinations, info, place)
        self._links.at_start()
        if self._objective:
            self._best = BestTrial(
                experiment,
                self._objective,
                self._router.selection,
                is_goal=bool(self._settings.goals),
            )
        if name := self._settings.register_model:
            self._model = BestModel(name, self._best, experiment, self._background, self.warn)
        if experiment.recorder.continued:
            ended = [trial for trial in trials if trial.status in ("TERMINATED", "ERROR")]
            self._background.submit(functools.partial(experiment.deliver_leftovers, ended))
        try:
            excludes = self._settings.excludes
            kinds = [destination.kind for destination in self._session.destinations]
            self._collector = Collector(experiment.name, excludes, kinds, self._deliver, self.warn)
        except Exception as error:
            self.warn(f"trial_tracker() will log nothing: {explain(error)}")
        if self._settings.capture_output or self._settings.system_metrics:
            from ray_trackers.tune.trial_watch import TrialWatches

            self._watches = TrialWatches(self._settings, self._router, self.warn)

    def start(self, trial: Any) -> TrialRun:
        entry = self._unclosed(trial) or _Trial(self._open(trial))
        assert self._experiment is not None
        entry.state, entry.status = _State.LIVE, "interrupted"
        self._experiment.storage.watch(entry.run.recorder.journal)
        entry.run.start()
        self._trials[trial.trial_id] = entry
        if self._watches:
            self._watches.start(trial, entry.run.recorder)
        return entry.run

    def run_of(self, trial: Any) -> TrialRun:
        entry = self._unclosed(trial)
        return entry.run if entry else self.start(trial)

    def result(self, trial: Any, result: Mapping[str, Any]) -> None:
        run = self.run_of(trial)
        if (trains_checkpoint := run.result(result)) and self._model:
            self._model.offer(trial, run.recorder, trains_checkpoint, run.last_result)

    def checkpoint(self, trial: Any, checkpoint: Any) -> None:
        run = self.run_of(trial)
        run.checkpoint(checkpoint)
        if self._model:
            self._model.offer(trial, run.recorder, checkpoint, run.last_result)

    def failure(self, trial: Any) -> None:
        self.run_of(trial).failure()
        if self._watches:
            self._watches.failure(trial)

    def end_soon(self, trial: Any, status: Status) -> None:
        """End the run after this step, or after its last checkpoint if that is still to come."""
        self.run_of(trial)
        entry = self._trials[trial.trial_id]
        entry.state, entry.status, self._has_ending = _State.ENDING, status, True

    def after_step(self) -> None:
        now = time.monotonic()
        if not self._has_ending and now < self._next_pause_check:
            return
        self._has_ending, self._next_pause_check = False, now + _PAUSE_CHECK_SECONDS
        for entry in list(self._trials.values()):
            trial = entry.run.trial
            if entry.state is _State.ENDING:
                if trial.status == "RUNNING" and trial.is_saving:
                    self._has_ending = True
                else:
                    self._end(entry)
            elif entry.state is _State.LIVE and trial.status in ("PAUSED", "PENDING"):
                self._pause(entry)  # Tune has no hook for that.
        if self._experiment is not None:
            self._links.follow_up()

    def finish(self, trials: Sequence[Any]) -> None:
        """End every run, wait for delivery, and say what arrived."""
        if self._settings.register_model:  # A restore may have found no trial left to run.
            self.begin(trials)
        experiment, outcome = self._experiment, Outcome.DETACHED
        try:
            # Tune calls one callback after another. Started together, their waits do not add up.
            for sweep in [self, *_unfinished.values()]:
                if sweep._first_trial is self._first_trial:
                    sweep._end_runs(1.0 if self._is_interrupted() else limits.STALL_SECONDS)
                    sweep._choose_winner(trials)
            outcome = drain(
                self._session,
                self._settings.upload_timeout,
                self._is_interrupted,
                background=self._background,
                since=self._ended_at,
            )
        finally:
            self.abandon()
        if experiment is not None:
            delivered = report(
                self._session, experiment.journals(), experiment.storage.root, outcome
            )
            if self._best:
                self._best.announce(self._links)
            if self._model:
                say(self._model.outcome)
            experiment.storage.finish(interrupted=self._is_interrupted(), delivered=delivered)

    def abandon(self) -> None:
        """Let go without waiting. The supervisor goes on delivering while that makes progress."""
        if os.getpid() != self._pid:
            return
        atexit.unregister(self.abandon)
        self._end_runs(0.0)
        if self._collector:
            self._collector.close(0.0)
        self._background.wait(0.3)
        self._background.close()
        if self._experiment is not None:
            self._experiment.close()
            if _unfinished.get(self._experiment.journal.directory) is self:
                del _unfinished[self._experiment.journal.directory]
        if not self._session.over:
            self._session.detach()

    def _choose_winner(self, trials: Sequence[Any]) -> None:
        if self._is_decided or self._experiment is None:
            return
        self._is_decided = True
        if self._best and self._experiment.recorder.continued:
            self._background.submit(functools.partial(self._best.reconsider, trials))
        if self._model:
            self._model.register_soon(trials, interrupted=self._is_interrupted())

    def _is_interrupted(self) -> bool:
        # Tune tells callbacks nothing of Ctrl-C, but its handler steps aside after the first.
        handler = signal.getsignal(signal.SIGINT)
        return self._experiment is not None and handler != self._tune_sigint_handler

    def _open(self, trial: Any) -> TrialRun:
        self.begin([trial])
        assert self._experiment is not None
        dropped: list[tuple[str, str]] = []
        config = self._router.config(trial.config, lambda *loss: dropped.append(loss))
        recorder = self._experiment.recorder_for(trial, config, self._settings.goals)
        self._links.learn_from(recorder.journal)
        for loss in dropped:
            recorder.drop(*loss)
        return TrialRun(
            trial,
            recorder,
            self._router,
            self._settings,
            self._expectations,
            self._background,
            self._budget,
        )

    def _unclosed(self, trial: Any) -> _Trial | None:
        entry = self._trials.get(trial.trial_id)
        return None if entry is None or entry.state is _State.CLOSING else entry

    def _pause(self, entry: _Trial) -> None:
        assert self._experiment is not None
        run, entry.state = entry.run, _State.PAUSED

        def let_go() -> None:
            if entry.state is not _State.LIVE:  # It may have resumed while its snapshot was taken.
                run.recorder.pause()

        if self._watches:
            self._watches.pause(run.trial)
        run.snapshots.after_pending(let_go)
        self._experiment.storage.unwatch(run.recorder.journal)

    def _end(self, entry: _Trial) -> None:
        experiment, run, status = self._experiment, entry.run, entry.status
        assert experiment is not None
        entry.state, trial_id = _State.CLOSING, run.trial.trial_id

        def forget() -> None:
            if self._trials.get(trial_id) is entry:
                del self._trials[trial_id]

        def close() -> None:
            if self._best:
                beaten = self._best.consider(run.trial, run.recorder, run.last_values)
                if self._model and status != "interrupted":
                    self._model.rule_out(filter(self._is_over, beaten))
            run.end(status, with_directory=self._wants_directories and status != "interrupted")
            run.snapshots.after_pending(forget)
            experiment.storage.unwatch(run.recorder.journal, ended=True)

        after_messages = functools.partial(self._after_last_message, trial_id, close)
        if self._watches:
            self._watches.end(run.trial, after_messages)
        else:
            after_messages()

    def _is_over(self, trial_id: str) -> bool:
        entry = self._trials.get(trial_id)
        return entry is None or entry.state is _State.CLOSING

    def _after_last_message(self, trial_id: str, task: Callable[[], None]) -> None:
        if self._collector:
            self._collector.after_last_message(trial_id, task)
        else:
            task()

    def _end_runs(self, timeout: float) -> None:
        if self._ended_at is not None:
            return
        self._ended_at = time.monotonic()
        entries = [e for e in list(self._trials.values()) if e.state is not _State.CLOSING]
        cut_short = any(entry.state is not _State.ENDING for entry in entries)
        for entry in entries:
            self._end(entry)
        if self._watches:
            self._watches.close(timeout)
        if self._collector:
            self._collector.close(timeout)
        self._expectations.finish()
        if self._experiment is not None:
            self._experiment.recorder.end("interrupted" if cut_short else "finished")

    def _deliver(self, trial_id: str, messages: list[Message]) -> bool:
        """Take what a trial logged itself. The collector's thread calls this."""
        assert self._experiment is not None
        if entry := self._trials.get(trial_id):
            for message in messages:
                entry.run.messages.read(message)
            if entry.state is not _State.LIVE:
                entry.run.recorder.close_file()
        elif (recorder := self._experiment.ended_recorder(trial_id)) is not None:
            self._add_to_ended_run(recorder, messages)
        return bool(entry or recorder)

    def _add_to_ended_run(self, recorder: Recorder, messages: list[Message]) -> None:
        status = recorder.history.status or "finished"
        recorder.open(new_attempt=False)
        reader = MessageHandler(recorder, self._router.selection, self._budget, self._expectations)
        for message in messages:
            reader.read(message)
        reader.finish()
        recorder.end(status)
