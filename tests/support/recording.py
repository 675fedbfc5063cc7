"""A recorder whose journal nobody delivers."""

import time

from ray_trackers.events.records import RunInfo
from ray_trackers.journal.lines import Journal
from ray_trackers.recording.recorder import Recorder


class _NoSubscriber:
    destinations, unrecorded = (), 0

    def destinations_of(self, info):
        return []

    def warn(self, text):
        raise AssertionError(text)

    def touch(self, journal, *args, **kwargs):
        pass

    announce = touch


def recorder_in(directory):
    info = RunInfo(key="key", id="id", name="run", started=time.time())
    recorder = Recorder(Journal.of(directory, "tracker"), info, _NoSubscriber())
    recorder.open()
    return recorder


def journalled(recorder, kind):
    return [record for record, _ in recorder.journal.read(only=kind)]
