"""One callback's share of one running sweep: which trials are live, and how it all ends."""

from __future__ import annotations

import atexit
import enum
import functools
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray_trackers.alerts.monitor import Subject
from ray_trackers.channel.inbox import Recipient
from ray_trackers.channel.protocol import Ack
from ray_trackers.cluster.endpoints import Endpoint
from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.events.records import Status
from ray_trackers.ranking.rule import Objective
from ray_trackers.runs.cluster_config import Place
from ray_trackers.runs.host import RunHost
from ray_trackers.tune.best_model import BestModel
from ray_trackers.tune.best_trial import BestTrial
from ray_trackers.tune.ending import SweepEnding
from ray_trackers.tune.journals import SweepJournals
from ray_trackers.tune.run_frame import RunFrame
from ray_trackers.tune.stopping import StopRequests, TrialStop, stop_of, stop_soon, watch_scheduler
from ray_trackers.tune.trial_run import TrialRun
from ray_trackers.tune.trial_setup import prepare_process

if TYPE_CHECKING:
    from ray_trackers.tune.trial_watch import TrialWatches

_PAUSE_CHECK_SECONDS = 0.2
#: A run that was opened again for late values ends once none have come for this long.
_LATE_SECONDS = 2.0
#: While no trial ends, the sweep's run is told of a new leader this often.
_LEADER_SECONDS = 10.0
#: Tune adds these to every result.
_TUNES_KEYS = ("timestamp", "time_this_iter_s", "time_total_s", "time_since_restore")

#: By `SweepJournals.place`.
_unfinished: dict[Path, Sweep] = {}


class _State(enum.Enum):
    LIVE = enum.auto()
    #: It holds neither a file nor a logging process.
    PAUSED = enum.auto()
    #: Tune has ended it. Its last checkpoint, and what its processes have logged, are awaited.
    ENDING = enum.auto()
    #: Tune is done with it. Its last lines and snapshots are awaited.
    CLOSING = enum.auto()


@dataclass
class _Trial:
    run: TrialRun
    state: _State = _State.LIVE
    #: How it ends, unless Tune says otherwise.
    status: Status = "interrupted"
    #: For a run that had ended, and was opened again: when the last values came.
    reopened_at: float | None = None


class Sweep:
    _journals: SweepJournals | None = None
    _endpoint: Endpoint | None = None
    _first_trial: object = None
    _best: BestTrial | None = None
    _watches: TrialWatches | None = None
    _model: BestModel | None = None
    _requests: StopRequests | None = None
    _verdict: tuple[Status, list[str]] | None = None
    _has_run_trials = False

    def __init__(self, host: RunHost, frame: RunFrame, places: Sequence[Place] = ()) -> None:
        """A `TrainCallback` in a trial leaves `places` to the trial's run."""
        self._places = places
        self._host, self._settings, self.warn = host, host.settings, host.warn
        self._is_interrupted, self._ending = frame.interrupted.is_set, SweepEnding(frame)
        self._may_be_restored = frame.may_be_restored
        self._objective = host.settings.objective or frame.objective
        self._required, self._scheduler = frame.required, frame.scheduler
        host.series_names.reserve([*_TUNES_KEYS, *frame.required])
        with guarded("trials that the scheduler stops are not tagged so", self.warn):
            watch_scheduler(frame.scheduler)
        if self._objective is None and host.wants_sweep:
            self.warn("to record the best trial, give Tune a metric and a mode, or pass goals")
        self._trials: dict[str, _Trial] = {}
        #: Tune's own list of all trials, which grows; and those that we have seen in it, by id.
        self._tunes_trials: Sequence[Any] = ()
        self._known: dict[str, Any] = {}
        #: The channel's threads open runs too.
        self._lock = threading.RLock()
        self._inbox = host.listen(self._recipient)
        self._has_ending = self._is_decided = False
        self._next_pause_check = 0.0
        self._next_leader_check = time.monotonic() + _LEADER_SECONDS
        self._pid = os.getpid()
        self._ended_at: float | None = None
        atexit.register(self.abandon)

    def begin(self, trials: Sequence[Any]) -> None:
        """Find the sweep's storage, which Tune tells only through a trial."""
        if len(trials) >= len(self._tunes_trials):
            self._tunes_trials = trials
        if self._journals is not None or not trials:
            return
        host, settings = self._host, self._settings
        journals = SweepJournals(trials[0], host)
        if earlier := _unfinished.get(journals.place):  # Such as in a notebook.
            earlier.abandon()
        _unfinished[journals.place] = self
        journals.open(self._objective, may_be_restored=self._may_be_restored)
        self._journals, self._first_trial = journals, trials[0]
        for trial in trials:
            if trial.status == "TERMINATED":  # Before a restore.
                self._ending.note_ended(trial)
        goals = [*(self._objective or ())[:1], *self._required]
        subject = Subject(journals.recorder, "Sweep", "driver", host.storage.place, goals)
        subject.ending, subject.stops_on_nan = self._sum_up, settings.stop_on_nan
        host.monitor.start(subject, settings.alerts)
        with guarded("no trial can be stopped from outside", self.warn):
            self._requests = StopRequests(host.storage.root, host.storage.remote)
        if self._objective:
            self._best = BestTrial(journals, Objective.of(*self._objective, settings.goals))
        if settings.register_model:
            self._model = BestModel(settings.register_model, self._best, journals, host)
        if journals.recorder.continued:
            host.background.submit(functools.partial(self._catch_up, journals, [*trials]))

        with guarded("no link to the sweep is shown", self.warn):
            host.links.at_start(journals.recorder.history.info, host.storage.place)
        with guarded("trial_tracker() will log nothing", self.warn):
            target = host.target(settings.goals)
            self._endpoint = Endpoint(journals.name, target, host.kinds, self._places)
            self._endpoint.publish()
        if settings.capture_output or settings.system_metrics:
            with guarded("output and system metrics are not logged", self.warn):
                from ray_trackers.tune.trial_watch import TrialWatches

                self._watches = TrialWatches(host)

    def start(self, trial: Any) -> TrialRun:
        with self._lock:
            entry = self._unclosed(trial) or _Trial(self._open(trial))
            self._trials[trial.trial_id] = entry
            entry.state, entry.status, entry.reopened_at = _State.LIVE, "interrupted", None
            entry.run.start()
            self._has_run_trials = True
        with guarded("what trials log as they stop, or through Train, may be missing", self.warn):
            prepare_process(trial)
        if self._watches:
            with guarded("a trial's output and system metrics are not logged", self.warn):
                self._watches.start(trial, entry.run.recorder)
        return entry.run

    def run_of(self, trial: Any) -> TrialRun:
        entry = self._unclosed(trial)
        return entry.run if entry else self.start(trial)

    def failure(self, trial: Any, traceback: str | None = None) -> None:
        self.run_of(trial).failure(traceback)
        if self._watches:
            self._watches.failure(trial)

    def end_soon(self, trial: Any, status: Status) -> None:
        """End the run after this step, or after its last checkpoint if that is still to come."""
        self._ending.note_ended(trial)
        run = self.run_of(trial)
        with guarded("a trial that was stopped is not tagged so", self.warn):
            if status == "finished" and (stop := stop_of(trial, self._scheduler)):
                run.tag_stop(stop)
        entry = self._trials[trial.trial_id]
        entry.state, entry.status, self._has_ending = _State.ENDING, status, True

    def after_step(self) -> None:
        now = time.monotonic()
        if not self._has_ending and now < self._next_pause_check:
            return
        self._has_ending, self._next_pause_check = False, now + _PAUSE_CHECK_SECONDS
        reasons = self._requests.reasons if self._requests else {}
        for entry in list(self._trials.values()):
            trial = entry.run.trial
            if entry.state is _State.LIVE and (why := reasons.get(entry.run.key)):
                stop_soon(trial, TrialStop("person", why))
            if entry.state is _State.ENDING:
                with self._lock:
                    if self._is_complete(entry):
                        self._end(entry)
                    else:
                        self._has_ending = True
            elif entry.state is _State.LIVE and trial.status in ("PAUSED", "PENDING"):
                self._pause(entry)  # Tune has no hook for that.
            elif entry.state is _State.PAUSED:
                entry.run.recorder.close_file()  # Its last values may have come after the pause.
        if now >= self._next_leader_check:
            self._publish_leader()
        self._host.links.follow_up()

    def finish(self, trials: Sequence[Any]) -> None:
        """End every run, wait for delivery, and say what arrived."""
        if self._settings.register_model:  # A restore may have found no trial left to run.
            self.begin(trials)
        try:
            # Tune calls one callback after another. Started together, their waits do not add up.
            for sweep in [self, *_unfinished.values()]:
                if sweep._first_trial is self._first_trial:
                    sweep._note_experiment_end(trials)
                    sweep._end_runs(1.0 if self._is_interrupted() else limits.STALL_SECONDS)
                    sweep._choose_winner()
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
        self._host.close()
        if self._journals and _unfinished.get(self._journals.place) is self:
            del _unfinished[self._journals.place]

    def _note_experiment_end(self, trials: Sequence[Any]) -> None:
        if self._ended_at is not None:
            return
        self._tunes_trials = trials or self._tunes_trials
        with guarded("the error that ended the sweep may not be logged", self.warn):
            self._ending.note_experiment_end()
            culprit, traceback = self._ending.culprit, self._ending.traceback
            if culprit is not None:
                self.failure(culprit, traceback)
                self.end_soon(culprit, "failed")
            elif traceback and self._journals:
                self._journals.recorder.failure(traceback)
                self._host.monitor.failure(self._journals.recorder, traceback)

    def _catch_up(self, journals: SweepJournals, trials: Sequence[Any]) -> None:
        if self._best is None:
            journals.catch_up(trials, lambda history: None)
            return
        for trial in trials:
            self._best.note_searched(trial)
        journals.catch_up(trials, self._best.consider_earlier)
        self._best.note_complete()

    def _publish_leader(self) -> None:
        """Running trials count too, or one that crashed early would be named until they end."""
        self._next_leader_check = time.monotonic() + _LEADER_SECONDS
        if self._best:
            with guarded("the sweep's run may not name the best trial", self.warn):
                for entry in list(self._trials.values()):
                    if entry.state is not _State.PAUSED:
                        self._best.consider(entry.run.recorder.history)
                self._best.publish()

    def _choose_winner(self) -> None:
        if self._is_decided or self._journals is None:
            return
        self._is_decided = True
        if self._best and self._journals.recorder.continued:
            fetch = functools.partial(self._fetch_leaders, self._best, self._journals)
            self._host.background.submit(fetch)
        if self._model:
            is_cut_short = self._is_interrupted() or self._ending.traceback is not None
            self._model.register_soon(is_cut_short=is_cut_short)

    def _fetch_leaders(self, best: BestTrial, journals: SweepJournals) -> None:
        for leader in filter(None, [best.leader, best.leading_checkpoint]):
            journals.take_over(leader.id)

    def _announce_winner(self) -> None:
        if self._best:
            self._best.announce(self._host.links)
        if self._model:
            self._model.announce()

    def _sum_up(self) -> tuple[Status, list[str]] | None:
        if self._verdict is None or not (self._has_run_trials or self._ending.traceback):
            return None  # A restore has found nothing left to do.
        status, lines = self._verdict
        best = self._best.summing_up(self._host.links) if self._best else []
        return status, [*lines, *best, *self._host.links.of_sweep()]

    def _open(self, trial: Any) -> TrialRun:
        self.begin([trial])
        assert self._journals is not None
        dropped: list[tuple[str, str]] = []
        config = self._host.router.config(trial.config, lambda *loss: dropped.append(loss))
        recorder = self._journals.recorder_for(trial, config)
        self._host.links.learn_from(recorder.journal)
        if self._best:
            self._best.note_searched(trial)
        for loss in () if recorder.history.status else dropped:  # Else they were counted before.
            recorder.drop(*loss)
        return TrialRun(trial, self._host, recorder, self._objective)

    def _unclosed(self, trial: Any) -> _Trial | None:
        entry = self._trials.get(trial.trial_id)
        return None if entry is None or entry.state is _State.CLOSING else entry

    def _is_complete(self, entry: _Trial) -> bool:
        trial = entry.run.trial
        if trial.status == "RUNNING" and trial.is_saving:
            return False
        if entry.reopened_at and time.monotonic() < entry.reopened_at + _LATE_SECONDS:
            return False
        return self._inbox.is_settled(trial.trial_id)

    def _pause(self, entry: _Trial) -> None:
        if entry.run.is_early:  # It is about to start.
            return
        run, entry.state = entry.run, _State.PAUSED
        self._consider(run)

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
            run.settle_logged_model(finished=status == "finished")
            self._consider(run)
            self._next_leader_check = 0.0
            run.end_trial(status, with_directory=entry.reopened_at is None)
            run.tasks.after_pending(forget)
            self._host.storage.unwatch(run.recorder.journal, ended=True)

        if self._watches:
            self._watches.end(run.trial, close)
        else:
            close()

    def _consider(self, run: TrialRun) -> None:
        if self._best:
            with guarded("a trial is left out of the choice of the best", self.warn):
                self._best.consider(run.recorder.history)

    def _end_runs(self, timeout: float) -> None:
        if self._ended_at is not None:
            return
        self._ended_at = time.monotonic()
        if self._requests:
            self._requests.close()
        if self._endpoint:
            self._endpoint.withdraw()
        deadline = self._ended_at + timeout
        # After Ctrl-C only briefly, and else for as long as values are arriving.
        self._inbox.close(
            lambda: (not timeout or self._is_interrupted()) and time.monotonic() > deadline
        )
        entries = [e for e in list(self._trials.values()) if e.state is not _State.CLOSING]
        for entry in entries:
            self._end(entry)
        if self._watches:
            self._watches.close(timeout)
        self._publish_leader()
        self._host.expectations.finish()
        if self._journals is not None:
            self._verdict = self._ending.verdict(self._tunes_trials)
            self._journals.recorder.end(self._verdict[0])

    def _recipient(self, trial_id: str) -> Recipient | Ack:
        """Return the open run for what a trial has logged itself. The channel's threads ask."""
        with self._lock:
            entry = self._trials.get(trial_id) or self._open_for_messages(trial_id)
            if entry is None:
                return Ack.ENDED
            if entry.state is _State.CLOSING:  # Once its end is written, it can be opened again.
                return Ack.NOT_NOW
            entry.reopened_at = entry.reopened_at and time.monotonic()
            return entry.run.messages

    def _open_for_messages(self, trial_id: str) -> _Trial | None:
        """A class logs in `setup`, before Tune tells of it; and a task may outlive its trial."""
        if trial_id not in self._known:
            self._known |= {each.trial_id: each for each in self._tunes_trials[len(self._known) :]}
        if (trial := self._known.get(trial_id)) is None:
            return None
        entry = self._trials[trial_id] = _Trial(self._open(trial))
        status = entry.run.recorder.history.status
        if status and trial.status in ("TERMINATED", "ERROR"):
            entry.state, entry.status, entry.reopened_at = _State.ENDING, status, time.monotonic()
            self._has_ending = True
            self._host.open(entry.run.recorder, new_attempt=False)
            entry.run.hide_excluded(trial.config)
        else:
            entry.run.start(is_early=True)
        return entry
