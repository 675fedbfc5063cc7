"""Connects each session's scheduler to real processes, and delivers for detached sessions."""

from __future__ import annotations

import contextlib
import os
import time
from multiprocessing.connection import wait
from typing import Any

from ray_trackers.common import limits
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.message_socket import MessageSocket
from ray_trackers.pipeline.supervisor.fork_server import ForkServer
from ray_trackers.pipeline.supervisor.logging_process import LoggingProcess
from ray_trackers.pipeline.supervisor.priority import GroupPriority
from ray_trackers.pipeline.supervisor.scheduler import Pool, Scheduler
from ray_trackers.pipeline.supervisor.session_processes import SessionProcesses

_TICK_SECONDS = 0.25


class _ServedSession:
    """Sessions share only the fork server and the machine, so none waits for another's tracker."""

    def __init__(
        self, number: int, setup: messages.Configure, channel: MessageSocket, pool: Pool
    ) -> None:
        self.processes = SessionProcesses(setup, pool)
        self.scheduler = Scheduler(
            setup, self.processes.start, lambda up: channel.put((number, up)), pool
        )
        self.is_detached = False

    @property
    def is_over(self) -> bool:
        is_stalled = time.monotonic() > self.scheduler.progress_at + limits.DRAIN_SECONDS
        return self.is_detached and (is_stalled or not self.scheduler.has_work)

    def detach(self, *, lock_timeout: float) -> None:
        """Deliver all that the journals hold, as no more `Ready` messages will come."""
        self.is_detached = True
        for directory in (directories := self.scheduler.directories):
            with contextlib.suppress(OSError):
                _end_if_abandoned(directory, lock_timeout / len(directories))
            self.scheduler.recheck(directory, ended=True)
        self.scheduler.progress_at = time.monotonic()


def _end_if_abandoned(directory: str, wait_seconds: float) -> None:
    # These are a quarter of the supervisor's memory, and a sweep that ends well needs neither.
    from ray_trackers.journal.lines import Journal, JournalError
    from ray_trackers.journal.ownership import end_if_abandoned

    with contextlib.suppress(JournalError):
        end_if_abandoned(Journal(directory), wait_seconds)


class Supervisor:
    def __init__(self, channel: MessageSocket, fork_server: ForkServer, parent_pid: int) -> None:
        self._channel, self._fork_server, self._parent_pid = channel, fork_server, parent_pid
        self._sessions: dict[int, _ServedSession] = {}
        self._pool = Pool()
        self._priority = GroupPriority()
        self._flush_requested = False
        #: After a new run, messages gather for a tick. Short runs are cheaper back to back.
        self._listen_at = 0.0
        self._push_at = 0.0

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
            session.detach(lock_timeout=10 / len(self._sessions))
        while not all(session.is_over for session in self._sessions.values()):
            self._tick(listening=False)

    def flush_all(self, *_: object) -> None:
        """Have all journals read now, as the job is about to be killed. Safe in a handler."""
        self._flush_requested = True

    def _tick(self, *, listening: bool) -> None:
        must_flush, self._flush_requested = self._flush_requested, False
        for number, session in list(self._sessions.items()):
            for directory in session.scheduler.directories if must_flush else ():
                session.scheduler.recheck(directory, ended=False)
            if session.is_over:
                self._end(number)
            else:
                session.processes.tend(session.scheduler)
        self._pool.tick()
        if self._pool.processes:  # No sooner, as the first waits for the SDKs to load.
            self._priority.adjust(is_behind=any(each.is_behind for each in self._pool.schedulers))
        pipes: dict[Any, tuple[_ServedSession, LoggingProcess]] = {
            c.reports: (s, c) for s in self._sessions.values() for c in s.processes.all
        }
        pause = self._listen_at - time.monotonic()
        sources: list[Any] = [*pipes, self._channel] if listening and pause <= 0 else [*pipes]
        for source in wait(sources, pause if pause > 0 else _TICK_SECONDS):
            if source in pipes:
                session, process = pipes[source]
                session.processes.read_reports(process, session.scheduler)
            else:
                self._read_channel()
        self._push_reports()

    def _push_reports(self) -> None:
        """Each push interrupts the user's process. So a backlog's reports gather for a tick."""
        now = time.monotonic()
        if now >= self._push_at or not any(each.has_backlog for each in self._pool.schedulers):
            self._push_at = now + _TICK_SECONDS
            self._channel.push()

    def _read_channel(self) -> None:
        for number, message in self._channel.receive():
            match message:
                case messages.Preload():
                    self._fork_server.warm_up(message.kind, {})
                case messages.Configure():
                    for destination, _ in message.sinks:
                        self._fork_server.warm_up(destination.kind, destination.options)
                    self._sessions[number] = _ServedSession(
                        number, message, self._channel, self._pool
                    )
                case messages.Stop():
                    self._end(number)
                case messages.Detach():
                    self._sessions[number].detach(lock_timeout=0.0)
                case _:
                    self._fork_server.start_serving()
                    self._sessions[number].scheduler.on_message(message)
                    if isinstance(message, messages.Ready) and message.fresh:
                        self._listen_at = time.monotonic() + _TICK_SECONDS

    def _end(self, number: int) -> None:
        session = self._sessions.pop(number)
        self._pool.schedulers.remove(session.scheduler)
        for process in session.processes.all:
            process.kill()
