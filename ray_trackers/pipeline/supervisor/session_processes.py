"""One session's logging processes. One that has finished a run is kept for the next."""

from __future__ import annotations

import time
from dataclasses import replace

from ray_trackers.common import limits
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.supervisor.logging_process import LoggingProcess, check_room
from ray_trackers.pipeline.supervisor.priority import StarvationWatch
from ray_trackers.pipeline.supervisor.scheduler import Pool, Scheduler


class SessionProcesses:
    def __init__(self, setup: messages.Configure, pool: Pool) -> None:
        self._setup, self._pool = setup, pool
        self._starvation = StarvationWatch()
        self._all: list[LoggingProcess] = []
        #: Since when each has had no run. The last is taken first, so that a surplus runs out.
        self._idle: dict[LoggingProcess, float] = {}

    @property
    def all(self) -> list[LoggingProcess]:
        self._all = [process for process in self._all if not process.reports.closed]
        return self._all

    def start(self, begin: messages.Begin) -> LoggingProcess:
        if self._idle:
            process, _ = self._idle.popitem()
            process.begin(begin)
            return process
        if self._pool.processes:  # The first is tried however little is left.
            check_room()
        self._all.append(LoggingProcess(self._setup, begin))
        return self._all[-1]

    def read_reports(self, process: LoggingProcess, scheduler: Scheduler) -> None:
        try:
            while not process.reports.closed and process.reports.poll():
                report = process.reports.recv()
                if isinstance(report, messages.Done | messages.Yielded):
                    self._release(process, is_reusable=report.is_reusable)
                elif isinstance(report, messages.OutOfResources):
                    process.kill()
                scheduler.on_report(process.directory, report)
        except (EOFError, OSError):
            process.kill()
            if self._idle.pop(process, None) is None:
                scheduler.on_crash(process.directory, f"exit code {process.exit_code()}")

    def tend(self, scheduler: Scheduler) -> None:
        """End the processes that no run wants, and replace those that get no CPU time."""
        patience = 0.0 if self._pool.is_short else limits.IDLE_SECONDS
        for process, since in list(self._idle.items()):
            if time.monotonic() >= since + patience or process.niceness > self._setup.niceness:
                del self._idle[process]
                process.kill()
        is_suspect = self._setup.niceness and scheduler.is_behind
        working = [each for each in self.all if each not in self._idle] if is_suspect else []
        if self._starvation.are_starving([process.pid for process in working]):
            # Only root may raise a process's priority again. The runs go on from their cursors.
            self._setup = replace(self._setup, niceness=0)
            for process in working:
                process.kill()
                scheduler.on_report(process.directory, messages.Yielded(failing=False))

    def _release(self, process: LoggingProcess, *, is_reusable: bool) -> None:
        if is_reusable:
            self._idle[process] = time.monotonic()
        else:
            process.close()  # It ends by itself.
