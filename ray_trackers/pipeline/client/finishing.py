"""The wait at the end of a sweep, a `Tracker` or a `sync`, and the lines that sum it up."""

from __future__ import annotations

import contextlib
import enum
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ray_trackers.common import limits
from ray_trackers.common.notices import counted, say
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal, JournalError
from ray_trackers.journal.status import DeliveryStatus, delivery_status
from ray_trackers.pipeline.client.session import Session
from ray_trackers.recording.background import Background

_PROGRESS_SECONDS = 5.0


class Outcome(enum.Enum):
    DONE = enum.auto()
    STALLED = enum.auto()
    TIMED_OUT = enum.auto()
    #: The wait was cut short, and delivery goes on in the background.
    DETACHED = enum.auto()


def drain(
    session: Session,
    timeout: float,
    interrupted: Callable[[], bool] = lambda: False,
    on_tick: Callable[[], None] | None = None,
    background: Background | None = None,
    since: float | None = None,
) -> Outcome:
    """Wait for delivery for as long as it makes progress, then end the session.

    Time counts from `since`, if that is given.
    """
    # In this order, because background work gives the session more to do.
    parts: list[Background | Session] = [background, session] if background else [session]
    shown = time.monotonic()
    start = shown if since is None else since
    outcome = Outcome.DETACHED
    try:
        while not all(part.wait(0.1) for part in parts):
            now = time.monotonic()
            if now - start > limits.INTERRUPT_SECONDS and interrupted():
                return outcome
            if now - start > timeout:
                return (outcome := Outcome.TIMED_OUT)
            if now - max(start, *(part.active_until for part in parts)) > limits.STALL_SECONDS:
                return (outcome := Outcome.STALLED)
            if on_tick:
                on_tick()
            elif now - shown > _PROGRESS_SECONDS:
                shown = now
                say(f"after {now - start:.0f} s, {counted(session.runs_left, 'run')} to deliver")
        return (outcome := Outcome.DONE)
    finally:
        # A KeyboardInterrupt leaves it DETACHED too.
        (session.detach if outcome is Outcome.DETACHED else session.stop)()


@dataclass
class DeliveryTotals:
    """One destination's share of many runs."""

    runs: int = 0
    results: int = 0
    artifacts: int = 0
    pending_runs: int = 0
    pending_results: int = 0
    pending_artifacts: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    error: str | None = None
    models: list[tuple[str, str]] = field(default_factory=list)

    def add(self, delivery: DeliveryStatus, *, is_sweep: bool = False) -> None:
        self.runs += not is_sweep
        self.results += delivery.cursor.results
        self.artifacts += delivery.cursor.artifacts
        self.pending_runs += delivery.pending
        self.pending_results += delivery.pending_results
        self.pending_artifacts += delivery.pending_artifacts
        self.dropped += delivery.dropped
        self.models += delivery.models.items()
        if delivery.pending:
            self.error = self.error or delivery.cursor.error

    def announce_models(self, destination: Destination) -> None:
        for name, outcome in self.models:
            say(f"{destination.kind}: model {name}: {outcome}")

    def __str__(self) -> str:
        parts = [f"{amount(self.results, self.artifacts)} of {counted(self.runs, 'run')} delivered"]
        if self.pending_runs:
            left = amount(self.pending_results, self.pending_artifacts)
            if not self.pending_results and not self.pending_artifacts:
                left = f"the final state of {counted(self.pending_runs, 'run')}"
            parts.append(f"{left} pending" + (f" ({self.error})" if self.error else ""))
        if self.dropped:
            parts.append(f"{self.dropped.total():,} dropped")
        return "; ".join(parts)


def total_for(
    journals: Iterable[Journal], destination: Destination, session: Session
) -> DeliveryTotals:
    total = DeliveryTotals()
    for journal in journals:
        with contextlib.suppress(OSError, JournalError):  # Said when it could not be written.
            info = journal.info()
            if info is not None and destination in session.destinations_of(info):
                total.add(delivery_status(journal, destination), is_sweep=info.kind == "sweep")
    return total


def report(
    session: Session, journals: list[Journal], root: Path, outcome: Outcome
) -> list[DeliveryTotals]:
    """Print one line for each destination, and return their figures."""
    totals = [total_for(journals, destination, session) for destination in session.destinations]
    lost = f"; {session.unrecorded:,} lost, as the journal could not be written"
    for destination, total in zip(session.destinations, totals, strict=True):
        say(f"{destination.description}: {total}{lost if session.unrecorded else ''}")
    path = shlex.quote(str(root))
    if any(total.pending_runs for total in totals):
        why = {
            Outcome.DONE: "The rest is on disk.",
            Outcome.STALLED: f"No progress for {limits.STALL_SECONDS:.0f} s. The rest is on disk.",
            Outcome.TIMED_OUT: "upload_timeout has passed. The rest is on disk.",
            Outcome.DETACHED: "Delivery goes on in the background while it makes progress.",
        }[outcome]
        say(f"{why} To deliver what is pending: ray-trackers sync {path}")
    if any(total.dropped for total in totals):
        say(f"To see what was dropped, and why: ray-trackers status {path}")
    return totals


def amount(results: int, artifacts: int) -> str:
    return counted(results, "result") + (
        f" and {counted(artifacts, 'artifact')}" if artifacts else ""
    )
