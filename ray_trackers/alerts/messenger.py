"""The way from a host to the receivers of `alerts=`."""

from __future__ import annotations

import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable

from ray_trackers.alerts.sink import AlertSink
from ray_trackers.common import limits
from ray_trackers.common.secrets import Secret
from ray_trackers.events.records import Alert, RunInfo
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.ownership import writer_lock
from ray_trackers.journal.status import delivery_status
from ray_trackers.pipeline.client.session import Session
from ray_trackers.recording.recorder import Recorder


class Messenger:
    """Messages have a temporary journal and a session of their own.

    So the run never waits for a receiver, and a restore or a `sync` finds no old news to send.
    """

    def __init__(
        self, urls: Iterable[Secret], writer: str, last_words: str, warn: Callable[[str], None]
    ) -> None:
        """If this process dies, the receivers hear that `writer` has, and the `last_words`."""
        self._warn = warn
        self._journal = Journal(tempfile.mkdtemp(prefix="ray_trackers-alerts-"))
        self._lock = writer_lock(self._journal)
        self._lock.acquire()
        sinks = [AlertSink(url, number, writer, last_words) for number, url in enumerate(urls)]
        self._session = Session(sinks)
        # As a sweep's own run does, it holds a logging process only while it has something to send.
        info = RunInfo(key=uuid.uuid4().hex, id="", name="", started=time.time(), kind="sweep")
        self._recorder = Recorder(self._journal, info, self._session)
        self._recorder.open()

    def send(self, alert: Alert) -> None:
        self._recorder.write(alert)

    def close(self, *, is_hurried: bool) -> None:
        """Return at once. Only the exit of the process waits, briefly, for the last messages."""
        self._recorder.end("finished")
        self._lock.release()
        if is_hurried:
            self._session.detach()
        elif threading.main_thread().is_alive():
            threading.Thread(target=self._see_off, name="ray_trackers", daemon=False).start()
        else:  # Python is exiting already.
            self._see_off()

    def _see_off(self) -> None:
        if self._session.wait(limits.ALERT_EXIT_SECONDS):
            self._session.stop()
            attachments.discard(self._journal.directory)
            return
        self._session.detach()
        for destination in self._session.destinations:
            if delivery_status(self._journal, destination).pending:
                self._warn(
                    f"{destination.description} has not taken every alert yet. They are tried "
                    f"for another {limits.DRAIN_SECONDS:.0f} s, in the background."
                )
