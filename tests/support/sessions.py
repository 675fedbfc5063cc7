"""Runs that go through a real session, with no `Tracker` or callback around it."""

import time
import uuid

from ray_trackers.events.flattening import Flat
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.lines import Journal
from ray_trackers.recording.recorder import Recorder


def log_a_run(session, directory, values=None, status="finished", **facts):
    key = uuid.uuid4().hex
    info = RunInfo(key=key, id=key[:8], name=directory.name, started=time.time(), **facts)
    recorder = Recorder(Journal.of(directory, "tracker"), info, session)
    recorder.open()
    recorder.result(Flat(values or {"loss": 1}, {}), 0)
    recorder.end(status)
