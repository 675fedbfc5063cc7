"""`RunMonitor`: raises the alerts of one host's runs."""

from __future__ import annotations

import contextlib
import math
import re
import shlex
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ray_trackers.alerts.folding import Folding
from ray_trackers.alerts.messenger import Messenger
from ray_trackers.alerts.outages import OutageCheck
from ray_trackers.alerts.urls import restored
from ray_trackers.common import tracebacks
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import say
from ray_trackers.common.secrets import Secret, redact
from ray_trackers.events.records import Alert, AlertKind, AlertLevel, Status
from ray_trackers.events.scrubbing import scrub
from ray_trackers.journal.alerts import SAME_SECONDS, read_alerts
from ray_trackers.journal.lines import Journal, JournalError
from ray_trackers.pipeline.client.session import Session
from ray_trackers.recording.recorder import Recorder

_TICK_SECONDS = 1.0
_OUTAGE_CHECK_SECONDS = 10.0
_LINE_CHARACTERS = 1_000
_LEVELS: dict[Status, AlertLevel] = {
    "finished": "info",
    "interrupted": "warning",
    "failed": "error",
}
_ENDINGS = {"finished": "finished", "interrupted": "was interrupted", "failed": "failed"}

#: Until when the console is spared a line, by its run and topic. Callbacks share it.
_said: dict[tuple[str, str, str], float] = {}
_saying = threading.RLock()
#: Those that have started, and are not closed.
_running: set[RunMonitor] = set()


@dataclass
class Subject:
    """What a host runs."""

    #: Its own run: for a sweep, the one that stands for it.
    recorder: Recorder
    #: Such as "Sweep", and what its process is called, such as "driver".
    noun: str
    process: str
    #: Where it is kept: a path or a URI.
    place: str
    #: The keys that must not turn NaN. With none, those that are named as losses are.
    goals: Sequence[str] = ()
    #: Returns how it ended, with the lines that sum it up; or None if that is no news.
    ending: Callable[[], tuple[Status, list[str]] | None] = lambda: None
    stops_on_nan: bool = False

    def __str__(self) -> str:
        return f"{self.noun} {self.recorder.history.info.name}"


class RunMonitor:
    """It does nothing before `start`. Any thread may call it, and none waits for a receiver."""

    _subject: Subject
    _messenger: Messenger | None = None
    _folding: Folding | None = None
    _newest: Journal | None = None
    _is_running = False

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock, self._closed = threading.RLock(), threading.Event()
        #: The runs that are live, or were at the last look.
        self._watched: dict[Recorder, None] = {}
        self._outages = [OutageCheck(destination) for destination in session.destinations]
        self._next_outage_check = 0.0
        #: Why delivery has stopped, for this callback or for another of its subject's.
        self._causes: list[str] = []
        #: The ids of the runs whose NaN an earlier host has told of; and the failures journalled.
        self._old_nans: set[str] = set()
        self._failures: set[str] = set()
        #: The longest silence that is usual for any run so far.
        self._usual_for_others = 0.0

    def start(self, subject: Subject, urls: Sequence[Secret] | None) -> None:
        self._subject, self._is_running, warn = subject, True, self._session.warn
        _running.add(self)
        with guarded("no alerts are sent", warn):
            if found := list(restored(urls or (), warn)):
                writer = f"{subject}: its {subject.process}"
                self._messenger = Messenger(found, redact(writer), self._last_words(), warn)
                self._folding = Folding(self._send)
        with guarded("a NaN or a stall may go unnoticed", warn):
            if subject.recorder.continued:
                earlier = read_alerts([subject.recorder.journal])
                self._old_nans = {each.run_id for each in earlier if each.kind == "nan"}
            threading.Thread(target=self._keep_looking, name="ray_trackers", daemon=True).start()

    def watch(self, recorder: Recorder) -> None:
        """Look after a run that has just been opened, until it pauses or ends."""
        if self._is_running and (info := recorder.history.info).kind != "sweep":
            recorder.health.goals = [*dict.fromkeys([*info.goals, *self._subject.goals])]
            if info.id in self._old_nans:
                # A restored trial is the same experiment. A person may have mended any other run.
                recorder.health.note_earlier_nan(may_recur=info.kind != "trial")
            self._watched[recorder], self._newest = None, recorder.journal

    def failure(self, recorder: Recorder, traceback: str) -> None:
        if not self._is_running:
            return
        error = tracebacks.error_in(redact(traceback))
        attempt = recorder.history.attempt
        title = f"{self._name(recorder)} failed" + (f" in attempt {attempt}" if attempt > 1 else "")
        topic = _topic_of(error)
        with self._lock:
            alert = _about(recorder, "failure", title, error, "error")
            if topic not in self._failures:  # Each run has its own `failure` record anyway.
                self._failures.add(topic)
                self._subject.recorder.write(alert)
            self._fold(alert, topic)

    def from_user(self, recorder: Recorder, alert: Alert) -> None:
        info = recorder.history.info
        alert.run_id, alert.run_name = info.id, info.name
        scrub(alert, recorder.scrubber)  # Now: a count may be sent long after the run is gone.
        if alert.kind == "wandb" and info.kind == "trial":  # W&B has no run for the sweep.
            recorder.write(replace(alert))
        self._raise(alert, alert.title, f"{self._name(recorder)}: ")

    def look(self) -> None:
        """Raise the alerts that are due."""
        with self._lock:
            for recorder in list(self._watched):
                if not recorder.health.is_live:
                    del self._watched[recorder]
                    if recorder.health.is_live:  # It has resumed meanwhile.
                        self._watched[recorder] = None
                self.look_at(recorder)
            self._look_at_delivery()
            if self._folding:
                self._folding.flush()

    def look_at(self, recorder: Recorder) -> None:
        """Raise those of one run. Call it before the run ends, for its last results."""
        if not self._is_running:
            return
        with self._lock:
            health, name = recorder.health, self._name(recorder)
            if found := health.take_non_finite():
                key, value, step = found
                state = "NaN" if math.isnan(value) else "infinite"
                title = f"{name}: {key} is {state} at step {step}"
                stops = self._subject.stops_on_nan and math.isnan(value)
                text = "It is stopped at its next result, if it has one." if stops else ""
                self._raise(_about(recorder, "nan", title, text), key)
            self._usual_for_others = max(self._usual_for_others, health.usual_silence or 0.0)
            if silence := health.take_stall(self._usual_for_others):
                text = f"It has been silent for {silence:,.0f} s, far longer than is usual."
                self._raise(_about(recorder, "stall", f"{name} seems to have stalled", text))

    def close(self, pending: Iterable[str] = (), *, is_hurried: bool = False) -> None:
        """Send the last counts and the ending. `pending` has lines on what is not delivered."""
        with self._lock:
            if not self._is_running:
                return
            self._closed.set()
            _running.discard(self)
            with guarded("the last alerts may be missing", self._session.warn):
                self.look()
                if self._folding:
                    self._folding.flush(everything=True)
                    self._send_ending([*pending])
            self._is_running, self._folding = False, None
        if self._messenger:
            with guarded("the last alerts may be missing", self._session.warn):
                self._messenger.close(is_hurried=is_hurried)

    def _keep_looking(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            with guarded("an alert may be missing", self._session.warn):
                self.look()

    def _look_at_delivery(self) -> None:
        causes = []
        while self._session.stops:
            causes.append(self._session.stops.pop(0))
        if self._newest and time.monotonic() >= self._next_outage_check:
            self._next_outage_check = time.monotonic() + _OUTAGE_CHECK_SECONDS
            for check in self._outages:
                # The recorder says so, if a journal could not be written.
                with contextlib.suppress(OSError, JournalError):
                    if error := check.new_outage(self._newest):
                        causes.append(f"{check.destination.description} keeps failing: {error}")
        for monitor in {self} | _running:  # Another callback may have the receivers.
            if monitor._subject.place == self._subject.place:
                monitor._causes.extend(causes)
        while self._causes:  # The console has had its warning.
            cause = self._causes.pop(0)
            title = f"{self._subject}: delivery has stopped"
            alert = _about(self._subject.recorder, "delivery", title, cause, "error")
            self._journal(alert)
            self._fold(alert, _topic_of(cause))

    def _raise(self, alert: Alert, topic: str = "", prefix: str = "") -> None:
        with self._lock:
            if not self._is_running:
                return
            self._journal(alert)
            # Each callback of a training run gives it an id of its own.
            is_subject = alert.run_id == self._subject.recorder.history.info.id
            _say_once(self._subject.place if is_subject else alert.run_id, alert, topic, prefix)
            self._fold(alert, topic)

    def _journal(self, alert: Alert) -> None:
        # After its end, a further record would leave the run pending for every destination.
        if self._subject.recorder.history.status is None:
            self._subject.recorder.write(alert)

    def _fold(self, alert: Alert, topic: str) -> None:
        if self._folding:
            self._folding.add(alert, topic)

    def _send(self, alert: Alert) -> None:
        assert self._messenger is not None
        is_of_trial = alert.is_users and alert.run_id != self._subject.recorder.history.info.id
        source = f"{self._subject}, trial {alert.run_name}" if is_of_trial else self._subject
        text = f"{alert.text}\n\n{source}, in {self._subject.place}".lstrip()
        self._messenger.send(replace(alert, text=text))

    def _send_ending(self, pending: list[str]) -> None:
        if ending := self._subject.ending():
            status, lines = ending
            lines += [*pending, self._sync_hint()] if pending else []
            title, level = f"{self._subject} {_ENDINGS[status]}", _LEVELS[status]
            self._send(_about(self._subject.recorder, "end", title, "\n".join(lines), level))

    def _last_words(self) -> str:
        return redact(f"It was killed, or crashed. What it logged is kept.\n{self._sync_hint()}")

    def _sync_hint(self) -> str:
        return f"To deliver what is pending: ray-trackers sync {shlex.quote(self._subject.place)}"

    def _name(self, recorder: Recorder) -> str:
        is_subject = recorder is self._subject.recorder
        return str(self._subject) if is_subject else f"Trial {recorder.history.info.name}"


def _say_once(run: str, alert: Alert, topic: str, prefix: str) -> None:
    now, key = time.monotonic(), (run, alert.kind, topic)
    with _saying:
        while _said and next(iter(_said.values())) <= now:
            del _said[next(iter(_said))]
        if _said.get(key, now) > now:
            return
        _said[key] = now + (alert.wait_seconds if alert.is_users else SAME_SECONDS)
    line = ". ".join(filter(None, [prefix + alert.title, alert.text]))
    say(" ".join(redact(line).split())[:_LINE_CHARACTERS])


def _topic_of(error: str) -> str:
    """Errors that differ in small numbers are alike too, so that fewer messages come."""
    return re.sub(r"\d+", "#", tracebacks.pattern_of(error))


def _about(
    recorder: Recorder, kind: AlertKind, title: str, text: str = "", level: AlertLevel = "warning"
) -> Alert:
    alert = Alert(time=time.time(), kind=kind, title=title, text=text, level=level)
    alert.run_id, alert.run_name = recorder.history.info.id, recorder.history.info.name
    return alert
