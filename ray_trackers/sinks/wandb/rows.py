"""Which of a run's rows the server holds, given that its answers may fail or trail its writes."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from ray_trackers.sinks.api import FatalError, Run, TransientError, explain
from ray_trackers.sinks.wandb.server import LastRow, Server

#: The most that the server's answers are taken to trail its writes.
TRAIL_SECONDS = 90.0
#: Rows that a server which answers has not shown after this long are taken as lost.
_OVERDUE_SECONDS = 600.0
_ASK_SECONDS = 3.0
#: A core that dies may have a request under way.
_IN_FLIGHT_SECONDS = 2.0


class Rows:
    """Compares the rows that were sent with those that the server shows.

    For the next process, `state["sent"]` keeps the last row's `step`, the time `at` which it was
    sent, and the `lag` with which the server has shown rows.
    """

    def __init__(self, server: Server, run: Run, address: Callable[[], Mapping[str, Any]]) -> None:
        self._server, self._run, self._address = server, run, address
        self.held = LastRow()
        self.log_lines = 0
        #: The last row that this copy of the sink sent.
        self.sent = 0
        #: The oldest batch that has not shown yet: its last step, and when it was sent.
        self._awaited: tuple[int, float] | None = None
        self._failures = 0
        self._was_seen = False
        self._next_question_at = 0.0
        self._verdict: Exception | None = None
        self._lock = threading.RLock()

    @property
    def are_held(self) -> bool:
        return self.held.step >= self.sent

    @property
    def seconds_awaited(self) -> float:
        return time.time() - self._awaited[1] if self._awaited else 0.0

    def note_sending(self, step: int) -> None:
        """Call it before the rows up to `step` go to the core."""
        now = time.time()
        self.sent, self._awaited = step, self._awaited or (step, now)
        sent = self._run.state.setdefault("sent", {"lag": 0.0})
        sent |= {"step": step, "at": now}
        self._run.save_state()

    def settle(self) -> None:
        """Before a run is opened: wait until rows from an earlier core have shown, or are lost."""
        self.ask()
        sent = self._run.state.get("sent")
        while sent and self.held.step < sent["step"]:
            patience = min(TRAIL_SECONDS, 2 * sent["lag"] + _IN_FLIGHT_SECONDS)
            if not 0 <= time.time() - sent["at"] < patience:
                return
            if self.try_asking():
                self._run.progress()

    def look_for_run(self) -> None:
        """Ask for a new run. Once it has been seen, its absence means that it was deleted."""
        if not self._was_seen:
            self.try_asking()

    def wait_for(self, step: int, since: float) -> bool:
        """Tell whether row `step`, which was sent at `since`, shows within the longest trail."""
        while self.held.step < step:
            is_last_try = time.time() > since + TRAIL_SECONDS
            if self.try_asking():
                if is_last_try:
                    break
                self._run.progress()  # What a server has taken and not shown yet is no stall.
        return self.held.step >= step

    def ask_aside(self) -> None:
        """Ask now and then in another thread, so that no row waits for an answer."""

        def ask() -> None:
            try:
                if self.try_asking() and self.seconds_awaited > _OVERDUE_SECONDS:
                    raise TransientError("the server has stopped taking rows")
            except Exception as error:
                self._verdict = error
            self._next_question_at = time.monotonic() + _ASK_SECONDS

        if self._verdict:
            raise self._verdict
        if time.monotonic() >= self._next_question_at:
            self._next_question_at = math.inf
            threading.Thread(target=ask, daemon=True).start()

    def try_asking(self) -> bool:
        """Ask, and tell whether an answer came. A failure is shown, and restarts nothing."""
        try:
            self.ask()
        except TransientError as error:
            self._failures += 1
            if self._failures == 2:
                self._run.failing(explain(error))
            return False
        if self._failures >= 2:
            self._run.failing(None)
        self._failures = 0
        return True

    def ask(self) -> None:
        row = self._server.last_row(self._address())
        if row is None and self._was_seen:  # One replica may be behind the others.
            row = self._server.last_row(self._address())
        with self._lock:
            if row is None:
                self._note_absence()
            else:
                self._was_seen, self.log_lines = True, row.log_lines
                self._note_row(row)

    def _note_row(self, row: LastRow) -> None:
        if row.step > self.held.step:
            self.held = row
            if self.sent:
                self._run.progress()
        if self._awaited is None:
            return
        sent = self._run.state["sent"]
        if self.held.step >= self._awaited[0]:
            sent["lag"] = min(sent["lag"], self.seconds_awaited)
            self._awaited = None if self.are_held else (self.sent, sent["at"])
        elif self.seconds_awaited > sent["lag"] + _IN_FLIGHT_SECONDS:
            sent["lag"] = self.seconds_awaited
            self._run.save_state()

    def _note_absence(self) -> None:
        state = self._run.state
        if "entity" not in state:  # It was never created.
            return
        if self._was_seen or time.time() > state.get("created", 0.0) + TRAIL_SECONDS:
            raise FatalError(f"the run {self._run.info.name!r} was deleted")
        self._note_row(LastRow())
