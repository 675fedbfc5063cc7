"""Keeps supervisors from one test to the next, as a session that stays open would.

Loading the SDKs is most of what a short test costs, so the first supervisor that needs one of
them loads them all.
"""

import contextlib
from collections import OrderedDict
from dataclasses import replace

import pytest

from ray_trackers.pipeline import messages
from ray_trackers.pipeline.client.connection import SupervisorConnection
from ray_trackers.pipeline.client.launching import supervisor_environment
from ray_trackers.sinks import JsonlSink, MLflowSink, TensorBoardSink, WandbSink
from ray_trackers.sinks.destinations import destination_of

_MOST = 6
_join = SupervisorConnection.join


class _IdleSession:
    def __init__(self, like, sinks):
        self.setup = replace(like.setup, sinks=[(destination_of(sink), b"") for sink in sinks])
        self.needs = frozenset(sink.kind for sink in sinks)

    def send_due(self, *_):
        pass

    on_message = on_new_supervisor = on_no_supervisor = send_due


class KeptSupervisors:
    def __init__(self, sqlite_uri):
        self._numbers = OrderedDict()
        self._usual_environment = supervisor_environment()
        self._every_sink = [JsonlSink(), TensorBoardSink(), WandbSink(), MLflowSink(sqlite_uri)]

    def __enter__(self):
        self._patch = pytest.MonkeyPatch()
        self._patch.setattr(SupervisorConnection, "join", self._join)
        self._patch.setattr(SupervisorConnection, "expect", lambda kinds: None)
        return self

    def __exit__(self, *_):
        self._patch.undo()
        self._release()

    @contextlib.contextmanager
    def set_aside(self):
        self.__exit__()
        yield
        self.__enter__()

    def _join(self, session):
        session.needs = frozenset(destination.kind for destination, _ in session.setup.sinks)
        connection, number = _join(session)
        if connection not in self._numbers:
            is_usual = connection._supervisor.is_compatible(self._usual_environment)
            sinks = self._every_sink if is_usual and session.needs & {"mlflow", "wandb"} else []
            with connection.changed:
                self._numbers[connection] = connection._add(_IdleSession(session, sinks))
        self._numbers.move_to_end(connection)
        self._release(but=_MOST)
        return connection, number

    def _release(self, but=0):
        while len(self._numbers) > but:
            connection, number = self._numbers.popitem(last=False)
            connection.leave(number, messages.Stop())
