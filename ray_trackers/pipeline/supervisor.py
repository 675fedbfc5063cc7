"""Starts, restarts and retires logging processes, and finishes up if the user's process dies."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import time
from collections import deque
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil

from ray_trackers.common import limits
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.channel import Channel
from ray_trackers.pipeline.journal import Journal, JournalError
from ray_trackers.pipeline.ownership import end_if_abandoned
from ray_trackers.pipeline.worker import run_logging_process

_TICK_SECONDS = 0.25
#: Processes that start together fight over the CPU, and over a SQLite store's lock.
_STARTING_AT_ONCE = max(2, (os.cpu_count() or 2) // 2)
_STARTING_SECONDS = 0.5


@dataclass
class _Run:
    ready: messages.Ready
    launched: bool = False
    stopped: set[str] = field(default_factory=set)
    crashes: deque[float] = field(default_factory=lambda: deque(maxlen=limits.MAX_CRASHES))
    not_before: float = 0.0


class _Child:
    def __init__(self, run: _Run, setup: messages.Configure) -> None:
        context = multiprocessing.get_context("forkserver")
        self.run = run
        # A killed reader keeps its queue's lock, so each process gets a new queue.
        self.inbox: multiprocessing.Queue[Any] = context.Queue()
        self.inbox.cancel_join_thread()
        self.reports, theirs = context.Pipe(duplex=False)
        ready = replace(run.ready, fresh=run.ready.fresh and not run.launched)
        run.launched = True
        self.process = context.Process(
            target=run_logging_process, args=(ready, setup, self.inbox, theirs)
        )
        with theirs:
            self.process.start()
        self.started = self.active_until = time.monotonic()
        self.making_way = False
        self.last_word: messages.Done | messages.Left | None = None

    def end(self) -> None:
        if self.last_word is None:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(self.process.pid)
                for member in [*process.children(recursive=True), process]:
                    member.kill()
        self.inbox.close()
        self.reports.close()


class Supervisor:
    def __init__(self, channel: Channel, setup: messages.Configure, parent_pid: int) -> None:
        self._channel, self._setup, self._parent_pid = channel, setup, parent_pid
        self._runs: dict[str, _Run] = {}
        self._children: dict[str, _Child] = {}
        #: Runs with something to deliver and no process, oldest first.
        self._waiting: dict[str, _Run] = {}
        self._warned: set[str] = set()

    def serve(self, first: list[Any]) -> None:
        """Work until the user's process is gone and nothing is left, or time is up."""
        for message in first:
            self._on_ready(message)
        while not self._channel.peer_gone and os.getppid() == self._parent_pid:
            self._tick([self._channel])
        for message in self._channel.receive():
            self._on_ready(message)
        self._adopt_runs()
        deadline = time.monotonic() + limits.DRAIN_SECONDS
        while (self._children or self._waiting) and time.monotonic() < deadline:
            self._tick([])

    def _tick(self, also: list[Any]) -> None:
        self._schedule()
        pipes: dict[Connection, _Child] = {c.reports: c for c in self._children.values()}
        for source in wait([*also, *pipes], _TICK_SECONDS):
            if source in pipes:
                self._read_reports(pipes[source])
            else:
                for message in self._channel.receive():
                    self._on_ready(message)
        self._channel.push()

    def _on_ready(self, ready: messages.Ready | messages.Done) -> None:
        if isinstance(ready, messages.Done):  # The run is over, and its writer heard so.
            run = self._runs.get(ready.directory)
            if run and run.ready.ticket == ready.ticket:
                del self._runs[ready.directory]
            return
        run = self._runs.setdefault(ready.directory, _Run(ready))
        if run.ready.live and not ready.live:
            run.not_before = 0.0
        run.ready = replace(ready, fresh=run.ready.fresh)
        if child := self._children.get(ready.directory):
            child.inbox.put(run.ready)
        else:
            self._waiting[ready.directory] = run

    def _adopt_runs(self) -> None:
        for directory, run in list(self._runs.items()):
            with contextlib.suppress(OSError, JournalError):
                # A dead writer's forked children may hold its lock a moment longer.
                end_if_abandoned(Journal(directory), wait_seconds=10 / len(self._runs))
            self._on_ready(replace(run.ready, ticket=run.ready.ticket + 1, live=False))

    def _schedule(self) -> None:
        now = time.monotonic()
        cap = self._setup.max_processes
        due: list[_Run] = []
        for run in self._waiting.values():
            if run.not_before <= now:
                due.append(run)
                if len(due) > cap:
                    break
        starting = sum(
            now - child.started < _STARTING_SECONDS and not child.run.ready.live
            for child in self._children.values()
        )
        while due and len(self._children) < cap and starting < _STARTING_AT_ONCE:
            run = due.pop(0)
            starting += not run.ready.live
            self._launch(run)
        self._make_way(len(due) - (cap - len(self._children)), now)

    def _launch(self, run: _Run) -> None:
        directory = run.ready.directory
        del self._waiting[directory]
        wanted = {*(run.ready.only or (sink[0].id for sink in self._setup.sinks))} - run.stopped
        sinks = [sink for sink in self._setup.sinks if sink[0].id in wanted]
        if not sinks:
            self._channel.send(messages.Done(directory, run.ready.ticket))
            return
        try:
            self._children[directory] = _Child(run, replace(self._setup, sinks=sinks))
        except (OSError, EOFError) as error:
            self._on_crash(run, repr(error))

    def _make_way(self, wanted: int, now: float) -> None:
        wanted -= sum(child.making_way for child in self._children.values())
        for child in list(self._children.values()):  # Oldest first.
            if child.making_way:
                if now > child.active_until + limits.YIELD_SECONDS:
                    child.end()
                    child.last_word = messages.Left(failing=True)
                    self._on_exit(child)
            elif wanted > 0 and now - child.started > limits.TURN_SECONDS:
                wanted -= 1
                child.making_way, child.active_until = True, max(now, child.active_until)
                child.inbox.put(messages.MakeWay())

    def _read_reports(self, child: _Child) -> None:
        try:
            while child.last_word is None and child.reports.poll():
                self._on_report(child, child.reports.recv())
            if child.last_word is None:
                return
        except (EOFError, OSError):
            pass
        child.end()
        self._on_exit(child)

    def _on_report(self, child: _Child, report: object) -> None:
        match report:
            case messages.Done() | messages.Left():
                child.last_word = report
            case messages.Stopped():
                child.run.stopped.add(report.destination_id)
            case messages.Warn():
                self._warn(report.text)
            case messages.Progress():
                child.active_until = max(child.active_until, time.monotonic() + report.busy_seconds)
                self._channel.send(report)
            case _:
                self._channel.send(report)

    def _on_exit(self, child: _Child) -> None:
        run, word = child.run, child.last_word
        del self._children[run.ready.directory]
        if word is None:
            child.process.join(1.0)
            self._on_crash(run, f"exit code {child.process.exitcode}")
            return
        if isinstance(word, messages.Done):
            self._channel.send(word)
            if word.ticket >= run.ready.ticket:
                return
        elif word.failing:
            run.not_before = time.monotonic() + limits.LONGEST_RETRY_SECONDS
        self._waiting[run.ready.directory] = run

    def _on_crash(self, run: _Run, cause: str) -> None:
        now, directory = time.monotonic(), run.ready.directory
        run.crashes.append(now)
        if len(run.crashes) == limits.MAX_CRASHES and (
            now - run.crashes[0] < limits.CRASH_WINDOW_SECONDS
        ):
            run.stopped.update(destination.id for destination, _ in self._setup.sinks)
            self._warn(
                f"a logging process crashed {limits.MAX_CRASHES} times in a row ({cause}), and "
                f"is not started again. Its results stay in the journal."
            )
        else:
            self._warn(f"a logging process died ({cause}), and is started again")
        run.not_before = now + 0.1 * len(run.crashes)
        self._waiting[directory] = run

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._channel.send(messages.Warn(text))
