"""One callback's share of one running sweep: which trials are live, and how it all ends."""

from __future__ import annotations

import atexit
import enum
import functools
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray_trackers.cluster.collector import Collector
from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import say
from ray_trackers.events.records import Status
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.host import RunHost
from ray_trackers.runs.hosted_run import HostedRun
from ray_trackers.runs.messages import Message
from ray_trackers.tune.best_model import BestModel
from ray_trackers.tune.best_trial import BestTrial
from ray_trackers.tune.inner_train import equip
from ray_trackers.tune.journals import SweepJournals
from ray_trackers.tune.run_frame import RunFrame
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
    _journals: SweepJournals | None = None
    _collector: Collector | None = None
    _first_trial: object = None
    _best: BestTrial | None = None
    _watches: TrialWatches | None = None
    _model: BestModel | None = None

    def __init__(self, host: RunHost, frame: RunFrame) -> None:
        self._host, self._settings, self.warn = host, host.settings, host.warn
        self._is_interrupted = frame.interrupted.is_set
        self._objective = host.settings.objective or frame.objective
        if self._objective is None and host.wants_sweep:
            self.warn("to record the best trial, give Tune a metric and a mode, or pass goals")
        self._trials: dict[str, _Trial] = {}
        self._has_ending = self._is_decided = False
        self._next_pause_check = 0.0
        self._pid = os.getpid()
        self._ended_at: float | None = None
        atexit.register(self.abandon)

    def begin(self, trials: Sequence[Any]) -> None:
        """Find the sweep's storage, which Tune tells only through a trial."""
        if self._journals is not None or not trials:
            return
        host, settings = self._host, self._settings
        journals = SweepJournals(trials[0], host)
        if earlier := _unfinished.get(journals.journal.directory):  # Such as in a notebook.
            earlier.abandon()
        _unfinished[journals.journal.directory] = self
        journals.open(self._objective)
        self._journals, self._first_trial = journals, trials[0]
        if self._objective:
            selection, is_goal = host.router.selection, bool(settings.goals)
            self._best = BestTrial(journals, self._objective, selection, is_goal=is_goal)
        if settings.register_model:
            self._model = BestModel(settings.register_model, self._best, journals, host)
        if journals.recorder.continued:
            ended = [trial for trial in trials if trial.status in ("TERMINATED", "ERROR")]
            host.background.submit(functools.partial(journals.deliver_leftovers, ended))

        with guarded("no link to the sweep is shown", self.warn):
            host.links.at_start(journals.recorder.history.info, host.storage.place)
        with guarded("trial_tracker() will log nothing", self.warn):
            excludes = settings.excludes
            self._collector = Collector(
                journals.name, excludes, host.kinds, self._deliver, self.warn
            )
        if settings.capture_output or settings.system_metrics:
            with guarded("output and system metrics are not logged", self.warn):
                from ray_trackers.tune.trial_watch import TrialWatches

                self._watches = TrialWatches(host)

    def start(self, trial: Any) -> TrialRun:
        entry = self._trials[trial.trial_id] = self._unclosed(trial) or _Trial(self._open(trial))
        entry.state, entry.status = _State.LIVE, "interrupted"
        entry.run.start()
        with guarded("Ray Train inside a trial cannot log to its run", self.warn):
            equip(trial)
        if self._watches:
            with guarded("a trial's output and system metrics are not logged", self.warn):
                self._watches.start(trial, entry.run.recorder)
        return entry.run

    def run_of(self, trial: Any) -> TrialRun:
        entry = self._unclosed(trial)
        return entry.run if entry else self.start(trial)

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
        self._host.links.follow_up()

    def finish(self, trials: Sequence[Any]) -> None:
        """End every run, wait for delivery, and say what arrived."""
        if self._settings.register_model:  # A restore may have found no trial left to run.
            self.begin(trials)
        try:
            # Tune calls one callback after another. Started together, their waits do not add up.
            for sweep in [self, *_unfinished.values()]:
                if sweep._first_trial is self._first_trial:
                    sweep._end_runs(1.0 if self._is_interrupted() else limits.STALL_SECONDS)
                    sweep._choose_winner(trials)
            if self._journals is None:
                self._host.session.stop()
            else:
                self._host.finish(self._is_interrupted, self._ended_at, self._announce_winner)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Let go without waiting. The supervisor goes on delivering while that makes progress."""
        if os.getpid() != self._pid:
            return
        atexit.unregister(self.abandon)
        self._end_runs(0.0)
        if self._collector:
            self._collector.close(0.0)
        self._host.close()
        if self._journals and _unfinished.get(self._journals.journal.directory) is self:
            del _unfinished[self._journals.journal.directory]

    def _choose_winner(self, trials: Sequence[Any]) -> None:
        if self._is_decided or self._journals is None:
            return
        self._is_decided = True
        if self._best and self._journals.recorder.continued:
            self._host.background.submit(functools.partial(self._best.reconsider, trials))
        if self._model:
            self._model.register_soon(trials, interrupted=self._is_interrupted())

    def _announce_winner(self) -> None:
        if self._best:
            self._best.announce(self._host.links)
        if self._model:
            say(self._model.outcome)

    def _open(self, trial: Any) -> TrialRun:
        self.begin([trial])
        assert self._journals is not None
        dropped: list[tuple[str, str]] = []
        config = self._host.router.config(trial.config, lambda *loss: dropped.append(loss))
        recorder = self._journals.recorder_for(trial, config)
        self._host.links.learn_from(recorder.journal)
        for loss in dropped:
            recorder.drop(*loss)
        return TrialRun(trial, self._host, recorder, self._objective)

    def _unclosed(self, trial: Any) -> _Trial | None:
        entry = self._trials.get(trial.trial_id)
        return None if entry is None or entry.state is _State.CLOSING else entry

    def _pause(self, entry: _Trial) -> None:
        run, entry.state = entry.run, _State.PAUSED

        def let_go() -> None:
            if entry.state is not _State.LIVE:  # It may have resumed while its snapshot was taken.
                run.recorder.pause()

        if self._watches:
            self._watches.pause(run.trial)
        run.tasks.after_pending(let_go)
        self._host.storage.unwatch(run.recorder.journal)

    def _end(self, entry: _Trial) -> None:
        run, status = entry.run, entry.status
        entry.state, trial_id = _State.CLOSING, run.trial.trial_id

        def forget() -> None:
            if self._trials.get(trial_id) is entry:
                del self._trials[trial_id]

        def close() -> None:
            with guarded("a trial is left out of the choice of the best", self.warn):
                if self._best:
                    beaten = self._best.consider(run.trial, run.recorder, run.last_values)
                    if self._model and status != "interrupted":
                        self._model.rule_out(filter(self._is_over, beaten))
            run.end_trial(status)
            run.tasks.after_pending(forget)
            self._host.storage.unwatch(run.recorder.journal, ended=True)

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
        self._host.expectations.finish()
        if self._journals is not None:
            self._journals.recorder.end("interrupted" if cut_short else "finished")

    def _deliver(self, trial_id: str, messages: list[Message]) -> bool:
        """Take what a trial logged itself. The collector's thread calls this."""
        assert self._journals is not None
        if entry := self._trials.get(trial_id):
            for message in messages:
                entry.run.messages.read(message)
            if entry.state is not _State.LIVE:
                entry.run.recorder.close_file()
        elif (recorder := self._journals.ended_recorder(trial_id)) is not None:
            self._add_to_ended_run(recorder, messages)
        return bool(entry or recorder)

    def _add_to_ended_run(self, recorder: Recorder, messages: list[Message]) -> None:
        status = recorder.history.status or "finished"
        recorder.open(new_attempt=False)
        reader = HostedRun(self._host, recorder).messages
        for message in messages:
            reader.read(message)
        reader.finish()
        recorder.end(status)
