"""Decides which runs have a logging process. It does no I/O of its own."""

from __future__ import annotations

import enum
import itertools
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from ray_trackers.common import limits
from ray_trackers.common.crashes import Crashes
from ray_trackers.common.shortages import is_shortage
from ray_trackers.pipeline import messages

#: A new run waits this long for its process. One that ends sooner is delivered in one go.
_NEW_RUN_SECONDS = 1.0
#: Behind a backlog it waits longer. Runs are short then, and Tune's own pauses last a second.
_NEW_RUN_SECONDS_BEHIND_BACKLOG = 2.0
#: A backlog gets another process only if each of its runs has taken longer than this,
_QUICK_SECONDS = 0.25
#: and is waiting for its destination. Past their turn, this many may be computing instead.
_COMPUTING_AT_ONCE = max(2, (os.cpu_count() or 2) // 2)
#: One look may catch a busy process between two threads, or just done. This many in a row count.
_LOOKS_TO_BE_SURE = 3
#: A batch that takes longer than this would soon keep results from view.
_BEHIND_SECONDS = 1.0
#: The most processes for runs that have ended or paused. A tracker that is down makes many such.
_BACKLOG_PROCESSES = 16
#: After a shortage, the number of processes is held down for this long. Then more are tried.
_SHORTAGE_SECONDS = 10.0


class ProcessHandle(Protocol):
    def send(self, message: messages.Ready | messages.MakeWay) -> None: ...

    def wants_cpu(self, *, or_disk: bool) -> bool: ...

    def kill(self) -> None: ...


class _RunState(enum.Enum):
    #: Nothing to deliver, and no process.
    IDLE = enum.auto()
    #: A live run with something to deliver, and no process.
    WAITING = enum.auto()
    #: The same, but it has ended or paused.
    BACKLOG = enum.auto()
    WORKING = enum.auto()
    #: Its process was told to make way.
    MAKING_WAY = enum.auto()


@dataclass
class _ScheduledRun:
    ready: messages.Ready
    state: _RunState = _RunState.IDLE
    process: ProcessHandle | None = None
    #: When it came into its state, or while it makes way, when it last made progress.
    since: float = 0.0
    not_before: float = 0.0
    #: Since when its process has had something to write.
    asked_at: float = math.inf
    stopped: set[str] = field(default_factory=set)
    crashes: Crashes = field(default_factory=Crashes)


class Pool:
    """The schedulers of one supervisor. When the machine runs short, all their runs take turns."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.schedulers: list[Scheduler] = []
        self._limit, self._limited_until = 0, -math.inf

    @property
    def processes(self) -> int:
        return sum(each.count(_RunState.WORKING, _RunState.MAKING_WAY) for each in self.schedulers)

    @property
    def is_short(self) -> bool:
        return self.clock() < self._limited_until

    def on_shortage(self) -> None:
        """For a while, allow no more processes than are running now."""
        self._limit = max(1, self.processes)
        if (now := self.clock()) >= self._limited_until:
            self._limited_until = now + _SHORTAGE_SECONDS

    def tick(self) -> None:
        """Start the runs that have waited longest, and make room for those that still wait."""
        due = [(run, each) for each in self.schedulers for run in each.startable()]
        waiting = 0
        for run, scheduler in sorted(due, key=lambda pair: pair[0].since):
            if self._room() > 0:
                scheduler.start(run)
            else:
                waiting += 1
        for scheduler in self.schedulers:
            scheduler.make_room()
        if waiting:
            making_way = sum(each.count(_RunState.MAKING_WAY) for each in self.schedulers)
            working = [(run, each) for each in self.schedulers for run in each.working]
            working.sort(key=lambda pair: pair[0].since)
            for run, scheduler in working[: max(0, waiting - making_way)]:
                scheduler.make_way(run)

    def _room(self) -> float:
        return self._limit - self.processes if self.is_short else math.inf


class Scheduler:
    """One session's runs. Its `Pool` starts them."""

    def __init__(
        self,
        setup: messages.Configure,
        start: Callable[[messages.Begin], ProcessHandle],
        send: Callable[[object], None],
        pool: Pool,
    ) -> None:
        self._setup, self._start_process, self._send = setup, start, send
        self._pool, self._clock = pool, pool.clock
        self._runs: dict[str, _ScheduledRun] = {}
        #: The runs in each state, in the order in which they came into it.
        self._in: dict[_RunState, dict[str, _ScheduledRun]] = {state: {} for state in _RunState}
        self._topics: set[str] = set()
        self._has_had_run = False
        self._looks_at_waiting = 0
        self.progress_at = self._clock()
        pool.schedulers.append(self)

    @property
    def directories(self) -> list[str]:
        return list(self._runs)

    @property
    def has_work(self) -> bool:
        return len(self._in[_RunState.IDLE]) < len(self._runs)

    @property
    def has_backlog(self) -> bool:
        return bool(self._in[_RunState.BACKLOG])

    @property
    def working(self) -> list[_ScheduledRun]:
        return list(self._in[_RunState.WORKING].values())

    @property
    def is_behind(self) -> bool:
        """Tell whether a process has long had something to write."""
        runs = [*self._in[_RunState.WORKING].values(), *self._in[_RunState.MAKING_WAY].values()]
        oldest = min((run.asked_at for run in runs), default=math.inf)
        return self._clock() > oldest + _BEHIND_SECONDS

    def count(self, *states: _RunState) -> int:
        return sum(len(self._in[state]) for state in states)

    def on_message(self, message: messages.Ready | messages.Forget) -> None:
        """Take a message from the user's process."""
        directory = message.directory
        if isinstance(message, messages.Forget):
            if self._in[_RunState.IDLE].pop(directory, None):
                del self._runs[directory]
            return
        if (run := self._runs.get(directory)) is None:
            is_one_of_many = message.fresh and message.live and self._has_had_run
            wait = _NEW_RUN_SECONDS_BEHIND_BACKLOG if self.has_backlog else _NEW_RUN_SECONDS
            not_before = self._clock() + wait * is_one_of_many
            run = self._runs[directory] = _ScheduledRun(message, not_before=not_before)
            self._has_had_run = True
        if run.ready.live and not message.live:
            run.not_before = 0.0
        run.ready = replace(message, fresh=run.ready.fresh)
        if run.process:
            run.process.send(run.ready)
            run.asked_at = min(run.asked_at, self._clock())
        elif run.state is not _queue_for(run):
            self._move(run, _queue_for(run))

    def recheck(self, directory: str, *, ended: bool) -> None:
        """Have a journal read now, although no `Ready` has come for it."""
        ready = self._runs[directory].ready
        if ended:
            self.on_message(replace(ready, ticket=ready.ticket + 1, live=False))
        elif ready.live:
            self.on_message(ready)

    def on_report(self, directory: str, report: object) -> None:
        """Take a message from a run's logging process.

        `Done`, `Yielded` or `OutOfResources` is its last.
        """
        run = self._runs[directory]
        match report:
            case messages.Warn():
                self._warn(report)
            case messages.Stopped():
                run.stopped.add(report.destination_id)
            case messages.MadeProgress():
                self.progress_at = self._clock()
                if run.state is _RunState.MAKING_WAY:
                    run.since = self.progress_at
                self._send(report)
            case messages.Written():
                is_all = report.ticket >= run.ready.ticket and run.ready.live
                run.asked_at = math.inf if is_all else run.asked_at
                self._send(replace(report, whole=report.whole and not run.stopped))
            case messages.Done():
                self._send(replace(report, whole=report.whole and not run.stopped))
                self._move(
                    run, _RunState.IDLE if report.ticket >= run.ready.ticket else _queue_for(run)
                )
            case messages.Yielded():
                run.not_before = self._clock() + limits.LONGEST_RETRY_SECONDS * report.failing
                self._move(run, _queue_for(run))
            case messages.OutOfResources():
                self._move(run, _queue_for(run))
                self._on_shortage(run, report.cause)

    def on_crash(self, directory: str, cause: str) -> None:
        run, now = self._runs[directory], self._clock()
        if is_last := run.crashes.is_one_too_many(now):
            run.stopped.update(destination.id for destination, _ in self._setup.sinks)
            text = (
                f"a logging process crashed {limits.MAX_CRASHES} times in a row ({cause}), and "
                f"is not started again. Its results stay in the journal."
            )
        else:
            text = f"a logging process died ({cause}), and is started again"
        self._warn(messages.Warn(text, is_stop=is_last))
        run.not_before = now + 0.1 * len(run.crashes)
        self._move(run, _queue_for(run))

    def startable(self) -> list[_ScheduledRun]:
        """Return the runs that the session's own limits allow to start now."""
        now, cap = self._clock(), self._setup.max_processes
        for run in list(self._in[_RunState.MAKING_WAY].values()):
            if now > run.since + limits.STALL_SECONDS and run.process:
                run.process.kill()
                self.on_report(run.ready.directory, messages.Yielded(failing=True))
        working, making_way = self._in[_RunState.WORKING], self._in[_RunState.MAKING_WAY]
        due = self._due(_RunState.WAITING, cap, now)
        if backlog := self._due(_RunState.BACKLOG, 1, now):
            draining = [r for r in [*working.values(), *making_way.values()] if not r.ready.live]
            due += backlog if self._could_use_another(draining, now) else []
        due.sort(key=lambda run: run.since)
        return due[: max(0, cap - len(working) - len(making_way))]

    def make_room(self) -> None:
        """Have processes make way for the runs that the session's own limits hold back."""
        now, cap, working = self._clock(), self._setup.max_processes, self._in[_RunState.WORKING]
        draining = [run for run in working.values() if not run.ready.live]
        backlog = len(self._due(_RunState.BACKLOG, _BACKLOG_PROCESSES, now))
        for run in draining[: max(0, len(draining) + backlog - _BACKLOG_PROCESSES)]:
            self.make_way(run)
        wanted = len(self._due(_RunState.WAITING, cap, now))
        wanted += max(0, min(backlog, _BACKLOG_PROCESSES - len(draining)))
        for run in self.working[: max(0, len(working) + wanted - cap)]:
            self.make_way(run)

    def make_way(self, run: _ScheduledRun) -> None:
        """Have a run's process make way, if it has had its turn."""
        if self._clock() - run.since > limits.TURN_SECONDS and run.process:
            run.process.send(messages.MakeWay())
            self._move(run, _RunState.MAKING_WAY, run.process)

    def start(self, run: _ScheduledRun) -> None:
        ready = run.ready
        ids = frozenset(destination.id for destination, _ in self._setup.sinks)
        wanted = ids.intersection(ready.only or ids) - run.stopped
        if not wanted:
            self.on_report(ready.directory, messages.Done(ready.directory, ready.ticket))
            return
        run.ready = replace(ready, fresh=False)
        try:
            process = self._start_process(messages.Begin(ready, wanted))
            self._move(run, _RunState.WORKING, process)
            run.asked_at = run.since
        except (OSError, EOFError, RuntimeError) as error:
            # A fork server that cannot fork dies, and all that shows of it is a closed pipe.
            is_lost = isinstance(error, EOFError | ConnectionError) and self._pool.processes > 0
            if is_shortage(error) or is_lost:
                self._on_shortage(run, str(error))  # It keeps its place in the queue.
            else:
                self.on_crash(ready.directory, repr(error))

    def _could_use_another(self, draining: list[_ScheduledRun], now: float) -> bool:
        """More processes help where a tracker is far or slow, and not where the CPU is short."""
        ages = [now - run.since for run in draining if run.state is _RunState.WORKING]
        youngest = min(ages, default=math.inf)
        if len(draining) >= _BACKLOG_PROCESSES or youngest < _QUICK_SECONDS:
            return False
        is_overdue = youngest > limits.TURN_SECONDS
        if is_overdue and len(draining) < _COMPUTING_AT_ONCE:
            return True
        # Nor do they help with a busy disk. But a mount that hangs looks the same, and lasts.
        processes = (run.process for run in draining if run.process)
        is_busy = any(process.wants_cpu(or_disk=not is_overdue) for process in processes)
        self._looks_at_waiting = 0 if is_busy else self._looks_at_waiting + 1
        return self._looks_at_waiting >= _LOOKS_TO_BE_SURE

    def _on_shortage(self, run: _ScheduledRun, cause: str) -> None:
        self._pool.on_shortage()
        run.not_before = self._clock() + limits.FIRST_RETRY_SECONDS
        if not self._pool.processes:  # None of ours can make way.
            text = (
                f"no logging process can run ({cause}). Results wait in the journal until one can."
            )
            self._warn(messages.Warn(text, topic="shortage"))

    def _due(self, state: _RunState, most: int, now: float) -> list[_ScheduledRun]:
        due = (run for run in self._in[state].values() if run.not_before <= now)
        return list(itertools.islice(due, max(0, most)))

    def _move(
        self, run: _ScheduledRun, state: _RunState, process: ProcessHandle | None = None
    ) -> None:
        self._in[run.state].pop(run.ready.directory, None)
        self._in[state][run.ready.directory] = run
        run.state, run.process, run.since = state, process, self._clock()

    def _warn(self, warning: messages.Warn) -> None:
        if (topic := warning.topic or warning.text) not in self._topics:
            self._topics.add(topic)
            self._send(warning)


def _queue_for(run: _ScheduledRun) -> _RunState:
    return _RunState.WAITING if run.ready.live else _RunState.BACKLOG
