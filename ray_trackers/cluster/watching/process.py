"""One process of a run that is watched, from the first line that it prints for it to the last."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from concurrent.futures import Future

import ray

from ray_trackers.cluster.watching.node import Fields
from ray_trackers.cluster.watching.output import OutputCapture, RunningBar
from ray_trackers.cluster.watching.sampler import UsageSampler
from ray_trackers.common.compatibility import unsupported
from ray_trackers.common.secrets import Secret, explain

_NO_LOGS = "Ray keeps no log files for a run's process, or names them otherwise. "
_PID, _IP = re.compile(r"\bpid(?:=|: )(\d+)"), re.compile(r"\bip(?:=|: )([\w.:-]+)")


def process_named_in(error: str) -> Fields:
    """Return the `node` and `pid` that one of Ray's errors tells of, or nothing."""
    if (pid := _PID.search(error)) and (ip := _IP.search(error)) and ray.is_initialized():
        for node in ray.nodes():
            if node["Alive"] and node["NodeManagerAddress"] == ip[1]:
                return {"node": node["NodeID"], "pid": int(pid[1])}
    return {}


class WatchedProcess:
    """`process` will say where it runs. With no `capture` or `sampler`, that is not read."""

    def __init__(
        self,
        process: Future[Fields],
        capture: OutputCapture | None,
        sampler: UsageSampler | None,
        warn: Callable[[str], None],
    ) -> None:
        self._introduction, self._process = process, Fields()
        self._capture, self._sampler, self._warn = capture, sampler, warn
        #: When the run stopped working here. The process may still print for it, as it cleans up.
        self._left_at: float | None = None
        #: All that it printed before this time has been read.
        self._read_at = 0.0
        self._has_more = True
        self._bars = RunningBar(), RunningBar()  # Of stdout and of stderr.
        self.is_done = False

    @property
    def is_urgent(self) -> bool:
        return bool(self._process) and not self.is_done and (self._has_more or self.is_awaited)

    @property
    def is_awaited(self) -> bool:
        """Tell whether the run has left, and some of what it printed before that is unread."""
        return not self.is_done and self._left_at is not None and self._read_at < self._left_at

    def leave(self) -> None:
        self._left_at = time.monotonic()
        if self._sampler:
            self._sampler.finish()
        self._sampler = None
        self.is_done |= self._capture is None

    def locate(self) -> str | None:
        if not self._process and self._introduction.done():
            try:
                self._process = self._introduction.result()
            except Exception as error:
                # A process that crashes at once takes its answer along, but not its logs.
                self._process = process_named_in(str(error))
                if not self._process:
                    self.give_up(explain(error))
            for secret in self._process.pop("secrets", ()):
                Secret(secret)  # The trial's environment may hold some that ours lacks.
        return self._process.get("node")

    def question(self) -> Fields | None:
        capture, has_left = self._capture, self._left_at is not None
        output = capture is not None
        usage = self._sampler is not None and self._sampler.is_due
        if not (output or usage):
            return None
        only_end = capture is not None and capture.is_full
        manner = {"is_last": has_left, "only_end": only_end}
        return {"process": self._process, "output": output, "usage": usage, **manner}

    def take(self, answer: Fields, asked_at: float) -> None:
        if self.is_done:
            return
        if "error" in answer:
            self.give_up(answer["error"])
            return
        self._process, pieces = answer["process"], answer["output"]
        if self._sampler and answer["usage"]:
            self._sampler.add(answer["usage"])
        if self._capture and not self._process["logs"]:
            self._warn(
                _NO_LOGS + unsupported("ray", "If RAY_LOG_TO_STDERR is not set, reading them")
            )
            self._capture = None
        if self._capture and pieces:
            self._process["marks"] = [piece["mark"] for piece in pieces]
            for piece, bar in zip(pieces, self._bars, strict=True):
                if piece["has_gap"]:
                    self._capture.add_gap()
                self._capture.add(piece["text"] + bar.line_due(piece["bar"]), piece["skipped"])
            if self._left_at is not None or answer["is_over"]:
                self._capture.write_waiting()
        self._has_more = any(piece["more"] for piece in pieces)
        if not self._has_more:
            self._read_at = asked_at
            if answer["is_over"]:
                self.leave()
                self.is_done = True

    def give_up(self, cause: str) -> None:
        self._warn(cause)
        self.is_done = True
