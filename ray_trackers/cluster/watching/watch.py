"""`capture_output` and `system_metrics`: from a run's processes into its journal.

No call waits, apart from `close`. The work is done in the watcher's thread.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ray_trackers.cluster.watching.node import Fields, introduce
from ray_trackers.cluster.watching.output import OutputCapture
from ray_trackers.cluster.watching.process import WatchedProcess
from ray_trackers.cluster.watching.sampler import UsageSampler
from ray_trackers.cluster.watching.watcher import Watcher
from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.common.secrets import VARIABLES
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.host import RunHost

#: A run's end waits this long for its last lines. Any that come later are still added.
_LAST_LINES_SECONDS = limits.STALL_SECONDS - 5.0


class Watching:
    """One callback's share of the watcher."""

    def __init__(
        self,
        warn: Callable[[str], None],
        *,
        output: bool,
        usage: bool,
        excluded: Callable[[str], bool] = lambda key: False,
    ) -> None:
        self.warn, self.output, self.usage, self.excluded = warn, output, usage, excluded
        #: Those with a process that may still print, or with a task that waits for its lines.
        self.busy: set[Watch] = set()
        self.pids_met: set[int] = set()
        self.is_closed = self._has_complained = False
        self._settled: threading.Event | None = None
        self.watcher = Watcher.join(self._after_round)

    @classmethod
    def of(cls, host: RunHost) -> Watching:
        output, usage = host.settings.capture_output, host.settings.system_metrics
        return cls(host.warn, output=output, usage=usage, excluded=host.router.selection.excluded)

    def watch(self, recorder: Recorder) -> Watch:
        return Watch(self, recorder, OutputCapture(recorder, self.warn) if self.output else None)

    def meet(self, process: Future[Fields]) -> None:
        if process.exception() is None:
            self.pids_met.add(process.result()["pid"])
        self.watcher.wake()

    def complain(self, cause: str) -> None:
        if not self._has_complained:  # Each cause names another process.
            self._has_complained = True
            self.warn(f"some output or system metrics are missing: {cause}")

    def close(self, timeout: float) -> None:
        """Wait a while for the last lines, and run the tasks that are left."""
        if self.is_closed:
            return
        settled = threading.Event()

        def look_once_more() -> None:
            for watch in list(self.busy):
                watch.leave_all()
            self._settled = settled

        self.watcher.soon(look_once_more)
        settled.wait(timeout if self.watcher.is_running else 0.0)
        self.is_closed = True
        self.watcher.leave(self._after_round)
        for watch in list(self.busy):
            watch.close()

    def _after_round(self) -> None:
        for watch in list(self.busy):
            watch.after_round()
        if self._settled and not any(watch.is_awaited for watch in list(self.busy)):
            self._settled.set()


class Watch:
    """One run's processes. A run may have several, at once or one after another."""

    def __init__(self, owner: Watching, recorder: Recorder, capture: OutputCapture | None) -> None:
        self._owner, self._recorder, self._capture = owner, recorder, capture
        self._watched: list[WatchedProcess] = []
        #: What waits for the last lines, once `leave_all` was called for it.
        self._tasks: deque[Callable[[], object]] = deque()
        self._deadline: float | None = None
        self._has_ended = False
        self.is_following = False

    @property
    def is_awaited(self) -> bool:
        return any(watched.is_awaited for watched in self._watched)

    def follow(self, actor: Any, prefix: str = "") -> None:
        """Watch a Ray actor, from its first line. Its keys are `system/<prefix><name>`."""
        call = actor.__ray_call__.remote(introduce, self._owner.output, list(VARIABLES))
        self._begin(call.future(), prefix)

    def follow_pid(self, node_id: str, pid: int, prefix: str = "") -> None:
        """Watch a Ray worker that cannot be called. Its output is read even if it has died.

        One that was followed before is passed over: by now it may be another run's.
        """
        if pid in self._owner.pids_met:
            return
        process: Future[Fields] = Future()
        process.set_result({"node": node_id, "pid": pid})
        self._begin(process, prefix)

    def pause(self) -> None:
        """Stop measuring the processes followed so far. What they still print is read."""
        self.is_following = False
        self._owner.watcher.soon(self.leave_all)

    def after_last_line(self, task: Callable[[], object] = lambda: None) -> None:
        """Like `pause`, for a failure or the end: run `task` once all output is journalled."""
        self.is_following = False
        if self._owner.is_closed:
            task()
            return

        def begin_waiting() -> None:
            self.leave_all()
            self._has_ended, self._deadline = True, time.monotonic() + _LAST_LINES_SECONDS
            self._owner.busy.add(self)

        self._tasks.append(task)
        self._owner.busy.add(self)
        self._owner.watcher.soon(begin_waiting)

    def leave_all(self) -> None:
        for watched in self._watched:
            watched.leave()

    def after_round(self) -> None:
        self._watched = [watched for watched in self._watched if not watched.is_done]
        if self._deadline and (not self.is_awaited or time.monotonic() > self._deadline):
            self._deadline = None
            self._finish()
        if not self.is_following:
            self._recorder.close_file()
        if not self._watched and not self._deadline:
            if self._has_ended and self._capture:
                self._capture.write_end()
            if not self._tasks:
                self._owner.busy.discard(self)

    def close(self) -> None:
        if self.is_awaited and self._capture:
            self._owner.complain("a node did not answer before the run was over")
        for watched in self._watched:
            watched.is_done = True
        self._finish()

    def _begin(self, process: Future[Fields], prefix: str) -> None:
        owner = self._owner
        sampler = (
            UsageSampler(self._recorder, owner.excluded, prefix, owner.warn)
            if owner.usage
            else None
        )
        watched = WatchedProcess(process, self._capture, sampler, owner.complain)

        def begin() -> None:
            self._watched.append(watched)
            self._has_ended = False
            owner.busy.add(self)
            owner.watcher.add(watched)

        self.is_following = True
        owner.watcher.soon(begin)
        process.add_done_callback(owner.meet)

    def _finish(self) -> None:
        if self._capture:
            self._capture.write_end()
        with contextlib.suppress(IndexError):  # `close` may be taking them too.
            while True:
                task = self._tasks.popleft()
                with guarded("cannot end a run", self._owner.warn):
                    task()
