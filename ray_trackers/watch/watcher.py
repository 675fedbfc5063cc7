"""`SweepWatcher`: the state of a sweep now, from the same code as `report`."""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from ray_trackers.events.records import Alert, Status
from ray_trackers.journal.alerts import distinct
from ray_trackers.journal.lines import JournalError
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.readers.entries import is_being_written
from ray_trackers.readers.errors import ReadError
from ray_trackers.readers.runs import Direction
from ray_trackers.report.building import NoTrialsError, opened_repeatedly, report_of
from ray_trackers.report.model import ACTIVE, Importance, Parameter, Report, Trial
from ray_trackers.watch.caching import CachingLoader
from ray_trackers.watch.followers import Backlog, JournalFollower

#: "waiting" has no trial yet, "delivering" has ended but its process still sends, and "died" was
#: never ended by its process.
State = Literal["waiting", "running", "delivering", "died"] | Status
ONGOING: tuple[State, ...] = ("waiting", "running", "delivering")
Weigh = Callable[[list[Trial], list[Parameter]], Importance]


@dataclass(frozen=True)
class Snapshot:
    place: str
    time: float
    state: State
    #: None while there is no trial.
    report: Report | None = None
    #: Oldest first.
    alerts: list[Alert] = field(default_factory=list)
    #: One for each run and destination.
    backlogs: list[Backlog] = field(default_factory=list)
    #: Why this could not be refreshed, and is therefore as it was at `time`.
    problem: str | None = None


class SweepWatcher:
    """Building one reads everything, and raises `ReadError` for bad input. For one thread."""

    def __init__(
        self,
        look: Callable[[], Checkout],
        metric: str | None,
        mode: Direction | None,
        importance: Weigh,
    ) -> None:
        self._look, self._metric, self._mode = look, metric, mode
        self._loader = CachingLoader(importance)
        self.is_remote = False
        self.snapshot = self._take()

    def refresh(self) -> Snapshot:
        """Storage may be out of reach for a while, so an error only marks the last snapshot."""
        try:
            self.snapshot = self._take()
        except ReadError as error:
            self.snapshot = replace(self.snapshot, problem=str(error))
        return self.snapshot

    def _take(self) -> Snapshot:
        place, loader = self._look(), self._loader
        self.is_remote = place.uri is not None
        loader.begin_refresh()
        try:
            report = report_of(place, self._metric, self._mode, None, loader)
            followed = list(self._followed())
        except NoTrialsError:
            return Snapshot(place.name, time.time(), "waiting")
        except (OSError, JournalError) as error:
            raise ReadError(place.shown(error)) from None
        backlogs = [one for each, its in followed if _is_under(each, place) for one in its]
        alerts = _alerts([follower for follower, _ in followed], place)
        state, now = self._state(report, place), time.time()
        is_owing = state not in ONGOING and any(each.is_pending for each in backlogs)
        if is_owing and any(is_being_written(entry, place, loader) for entry in loader.entries):
            state = "delivering"
        return Snapshot(place.name, now, state, replace(report, now=now), alerts, backlogs)

    def _followed(self) -> Iterator[tuple[JournalFollower, list[Backlog]]]:
        entries = self._loader.entries
        holders = {entry.sweep.directory: entry.sweep.journals for entry in entries}
        holders |= {entry.directory: entry.journals for entry in entries}
        for directory, names in holders.items():
            yield from (self._loader.follow(directory, name) for name in names)

    def _state(self, report: Report, place: Checkout) -> State:
        statuses = {trial.status for trial in report.trials}
        if not statuses.isdisjoint(ACTIVE):
            return "running"
        entries = self._loader.entries
        sweeps = {entry.sweep.directory: entry.sweep for entry in entries if entry.sweep.journals}
        # A sweep lives on between two trials. Where there is none, the runs themselves tell.
        owners = [sweep for path, sweep in sweeps.items() if path.is_relative_to(place.root)]
        endings: set[Status | None] = set()
        for owner in owners or entries:
            if names := sorted(owner.journals, key=lambda name: owner.journals[name].started):
                endings.add(self._loader.follow(owner.directory, names[-1])[0].status)
        if None in endings:
            return (
                "running" if owners and any(sweep.is_live for sweep in sweeps.values()) else "died"
            )
        if "interrupted" in (endings or statuses):
            return "interrupted"
        return "failed" if (endings or statuses) == {"failed"} else "finished"


def _alerts(followers: list[JournalFollower], place: Checkout) -> list[Alert]:
    """A sweep's journal has its trials' alerts, also where only one trial is watched."""
    ids = {each.info.id for each in followers if each.info.kind != "sweep"}
    return distinct(
        alert
        for follower in followers
        for alert in follower.alerts
        if follower.info.kind != "trial" and (alert.run_id in ids or _is_under(follower, place))
    )


def _is_under(follower: JournalFollower, place: Checkout) -> bool:
    return follower.info.kind != "sweep" or follower.journal.directory.is_relative_to(place.root)


@contextlib.contextmanager
def watching(
    location: str,
    metric: str | None = None,
    mode: Direction | None = None,
    importance: Weigh = lambda *_: Importance({}),
) -> Iterator[SweepWatcher]:
    with opened_repeatedly(location, cursors=True) as look:
        watcher = SweepWatcher(look, metric, mode, importance)
        gc.freeze()  # Else collecting goes through every point of every curve, again and again.
        try:
            yield watcher
        finally:
            gc.unfreeze()
