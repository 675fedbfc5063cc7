"""Connects each session's scheduler to real processes, and finishes up for one that has left."""

from __future__ import annotations

import contextlib
import os
import time
from multiprocessing.connection import wait
from typing import Any

from ray_trackers.common import limits
from ray_trackers.journal.lines import Journal, JournalError
from ray_trackers.journal.ownership import end_if_abandoned
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.message_socket import MessageSocket
from ray_trackers.pipeline.supervisor.children import Child, check_room
from ray_trackers.pipeline.supervisor.fork_server import ForkServer
from ray_trackers.pipeline.supervisor.scheduler import Pool, Scheduler

_TICK_SECONDS = 0.25


class _Session:
    """Sessions share only the fork server and the machine, so none waits for another's tracker."""

    def __init__(
        self, number: int, setup: messages.Configure, channel: MessageSocket, pool: Pool
    ) -> None:
        self.scheduler = Scheduler(setup, self._start, lambda up: channel.send((number, up)), pool)
        self._pool = pool
        self.is_detached = False
        self._children: list[Child] = []

    @property
    def children(self) -> list[Child]:
        self._children = [child for child in self._children if not child.reports.closed]
        return self._children

    @property
    def is_over(self) -> bool:
        is_stalled = time.monotonic() > self.scheduler.progress_at + limits.DRAIN_SECONDS
        return self.is_detached and (is_stalled or not self.scheduler.has_work)

    def detach(self, *, patience: float) -> None:
        """Deliver all that the journals hold, as nobody will tell of them again."""
        self.is_detached = True
        for directory in (directories := self.scheduler.directories):
            with contextlib.suppress(OSError, JournalError):
                end_if_abandoned(Journal(directory), wait_seconds=patience / len(directories))
            self.scheduler.look_again(directory, ended=True)
        self.scheduler.progress_at = time.monotonic()

    def read_reports(self, child: Child) -> None:
        try:
            while not child.reports.closed and child.reports.poll():
                report = child.reports.recv()
                if isinstance(report, messages.Done | messages.Left):
                    child.close()
                elif isinstance(report, messages.OutOfResources):
                    child.kill()
                self.scheduler.on_report(child.directory, report)
        except (EOFError, OSError):
            child.kill()
            self.scheduler.on_crash(child.directory, f"exit code {child.exit_code()}")

    def _start(self, ready: messages.Ready, setup: messages.Configure) -> Child:
        if self._pool.processes:  # The first is tried however little is left.
            check_room()
        self._children.append(Child(ready, setup))
        return self._children[-1]


class Supervisor:
    def __init__(self, channel: MessageSocket, fork_server: ForkServer, parent_pid: int) -> None:
        self._channel, self._fork_server, self._parent_pid = channel, fork_server, parent_pid
        self._sessions: dict[int, _Session] = {}
        self._pool = Pool()
        self._hurry = False

    @property
    def progress_at(self) -> float:
        return max((s.scheduler.progress_at for s in list(self._sessions.values())), default=0.0)

    def serve(self) -> None:
        """Work until the user's process is gone, and nothing is left or nothing moves."""
        while not self._channel.peer_gone and os.getppid() == self._parent_pid:
            self._tick(listening=True)
        self._read_channel()
        for session in self._sessions.values():
            # A dead writer's forked children may hold its lock a moment longer.
            session.detach(patience=10 / len(self._sessions))
        while not all(session.is_over for session in self._sessions.values()):
            self._tick(listening=False)

    def hurry(self, *_: object) -> None:
        """Have all journals read now, as the job is about to be killed. Safe in a handler."""
        self._hurry = True

    def _tick(self, *, listening: bool) -> None:
        hurry, self._hurry = self._hurry, False
        for number, session in list(self._sessions.items()):
            for directory in session.scheduler.directories if hurry else ():
                session.scheduler.look_again(directory, ended=False)
            if session.is_over:
                self._end(number)
        self._pool.tick()
        pipes: dict[Any, tuple[_Session, Child]] = {
            c.reports: (s, c) for s in self._sessions.values() for c in s.children
        }
        sources: list[Any] = [*pipes, self._channel] if listening else [*pipes]
        for source in wait(sources, _TICK_SECONDS):
            if source in pipes:
                session, child = pipes[source]
                session.read_reports(child)
            else:
                self._read_channel()
        self._channel.push()

    def _read_channel(self) -> None:
        for number, message in self._channel.receive():
            match message:
                case messages.Expect():
                    self._fork_server.warm_up(message.kind, {})
                case messages.Configure():
                    for destination, _ in message.sinks:
                        self._fork_server.warm_up(destination.kind, destination.options)
                    self._sessions[number] = _Session(number, message, self._channel, self._pool)
                case messages.Stop():
                    self._end(number)
                case messages.Detach():
                    self._sessions[number].detach(patience=0.0)
                case _:
                    self._fork_server.start_serving()
                    self._sessions[number].scheduler.on_message(message)

    def _end(self, number: int) -> None:
        session = self._sessions.pop(number)
        self._pool.schedulers.remove(session.scheduler)
        for child in session.children:
            child.kill()
