"""Connects a scheduler to real processes, and finishes up if the user's process dies."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import time
from multiprocessing.connection import wait
from typing import Any

import psutil

from ray_trackers.common import limits
from ray_trackers.journal.lines import Journal, JournalError
from ray_trackers.journal.ownership import end_if_abandoned
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.channel import Channel
from ray_trackers.pipeline.entry import run_logging_process
from ray_trackers.pipeline.supervisor.scheduler import Scheduler

_TICK_SECONDS = 0.25


class _Child:
    def __init__(self, ready: messages.Ready, setup: messages.Configure) -> None:
        context = multiprocessing.get_context("forkserver")
        self.directory = ready.directory
        # A killed reader keeps its queue's lock, so each process gets a new queue.
        self._inbox: multiprocessing.Queue[Any] = context.Queue()
        self._inbox.cancel_join_thread()
        self.reports, theirs = context.Pipe(duplex=False)
        self._process = context.Process(
            target=run_logging_process, args=(ready, setup, self._inbox, theirs)
        )
        with theirs:
            self._process.start()

    def tell(self, message: object) -> None:
        self._inbox.put(message)

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            for member in [*process.children(recursive=True), process]:
                member.kill()
        self.close()

    def close(self) -> None:
        self._inbox.close()
        self.reports.close()

    def exit_code(self) -> int | None:
        self._process.join(1.0)
        return self._process.exitcode


class Supervisor:
    def __init__(self, channel: Channel, setup: messages.Configure, parent_pid: int) -> None:
        self._channel, self._parent_pid = channel, parent_pid
        self.scheduler = Scheduler(setup, self._start, channel.send)
        self._children: list[_Child] = []
        self._hurry = False

    def serve(self, first: list[Any]) -> None:
        """Work until the user's process is gone, and nothing is left or nothing moves."""
        scheduler = self.scheduler
        for message in first:
            scheduler.on_message(message)
        while not self._channel.peer_gone and os.getppid() == self._parent_pid:
            self._tick([self._channel])
        self._read_channel()
        for directory in (directories := scheduler.directories):
            with contextlib.suppress(OSError, JournalError):
                # A dead writer's forked children may hold its lock a moment longer.
                end_if_abandoned(Journal(directory), wait_seconds=10 / len(directories))
            scheduler.look_again(directory, ended=True)
        scheduler.progress_at = time.monotonic()
        while (
            scheduler.has_work and time.monotonic() < scheduler.progress_at + limits.DRAIN_SECONDS
        ):
            self._tick([])

    def hurry(self, *_: object) -> None:
        """Have all journals read now, as the job is about to be killed. Safe in a handler."""
        self._hurry = True

    def _start(self, ready: messages.Ready, setup: messages.Configure) -> _Child:
        self._children.append(_Child(ready, setup))
        return self._children[-1]

    def _tick(self, also: list[Any]) -> None:
        if self._hurry:
            self._hurry = False
            for directory in self.scheduler.directories:
                self.scheduler.look_again(directory, ended=False)
        self.scheduler.tick()
        self._children = [child for child in self._children if not child.reports.closed]
        pipes = {child.reports: child for child in self._children}
        for source in wait([*also, *pipes], _TICK_SECONDS):
            if source in pipes:
                self._read_reports(pipes[source])
            else:
                self._read_channel()
        self._channel.push()

    def _read_channel(self) -> None:
        for message in self._channel.receive():
            self.scheduler.on_message(message)

    def _read_reports(self, child: _Child) -> None:
        try:
            while not child.reports.closed and child.reports.poll():
                report = child.reports.recv()
                if isinstance(report, messages.Done | messages.Left):
                    child.close()
                self.scheduler.on_report(child.directory, report)
        except (EOFError, OSError):
            child.kill()
            self.scheduler.on_crash(child.directory, f"exit code {child.exit_code()}")
