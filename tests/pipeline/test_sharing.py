"""Sessions that run at the same time share one supervisor, and nothing else."""

import contextlib
import os
import sqlite3
import time

import pytest

from ray_trackers import Tracker
from ray_trackers.pipeline.client.session import Session
from ray_trackers.sinks import JsonlSink, MLflowSink, Sink
from ray_trackers.sinks.destinations import prepare_sinks
from tests.support.processes import logging_processes, run_python, supervisors, wait_until
from tests.support.sessions import log_a_run
from tests.support.trackers import Jsonl

pytestmark = pytest.mark.own_supervisor


@pytest.fixture
def ours():
    before = set(supervisors(os.getpid()))
    return lambda: [each for each in supervisors(os.getpid()) if each not in before]


def test_one_that_hangs_holds_up_no_other_and_is_stopped_alone(tmp_path, ours):
    class Hangs(Sink):
        def write(self, records):
            time.sleep(600)

    stuck, well = Session([Hangs()], max_processes=1), Session(prepare_sinks([JsonlSink()]), 1)
    for name in "ab":
        log_a_run(stuck, tmp_path / f"stuck-{name}")
        log_a_run(well, tmp_path / name)
    assert (well.wait(20), stuck.runs_left) == (True, 2)
    [supervisor] = ours()
    stuck.stop()
    wait_until(lambda: not logging_processes(supervisor))
    log_a_run(well, tmp_path / "c")
    assert well.wait(20)
    well.stop()
    assert [Jsonl.read(tmp_path / name).values("loss") for name in "abc"] == [[1]] * 3
    wait_until(lambda: not ours())


def test_one_that_has_detached_is_delivered_after_the_last_has_stopped(tmp_path, ours):
    class Late(JsonlSink):
        def open(self):
            time.sleep(1)
            super().open()

    leaves, stays = (Session(prepare_sinks([sink()])) for sink in (Late, JsonlSink))
    log_a_run(leaves, tmp_path)
    leaves.detach()
    stays.stop()
    wait_until(lambda: not ours())
    assert Jsonl.read(tmp_path).values("loss") == [1]


def test_each_has_its_own_environment_and_warnings(tmp_path, ours, monkeypatch, warnings_shown):
    class Tells(Sink):
        def write(self, records):
            self.run.warn(f"{self.run.info.name} sees {os.environ.get('TOKEN')}")

    monkeypatch.setenv("TOKEN", "the first's")
    with Tracker(tmp_path / "first", [Tells()]) as first:
        monkeypatch.delenv("TOKEN")
        with Tracker(tmp_path / "second", [Tells()]) as second:
            first.log({"loss": 1}), second.log({"loss": 1})
            assert len(ours()) == 1
    seen = sorted(text.removeprefix("ray_trackers: ") for text in warnings_shown())
    assert seen == ["first sees the first's", "second sees None"]


def test_all_go_on_after_their_supervisor_dies(tmp_path, ours):
    with Tracker(tmp_path / "a", [JsonlSink()]) as a, Tracker(tmp_path / "b", [JsonlSink()]) as b:
        for step in range(2):
            a.log({"loss": step}), b.log({"loss": step})
            assert (a.flush(), b.flush()) == (True, True)
            [supervisor] = ours()
            supervisor.kill()
    assert [Jsonl.read(tmp_path / name).values("loss") for name in "ab"] == [[0, 1]] * 2


def test_a_supervisor_that_lacks_an_sdk_is_not_joined(tmp_path, ours, tensorboard):
    with Tracker(tmp_path / "a", [JsonlSink()]), Tracker(tmp_path / "b", [tensorboard.sink()]):
        assert len(ours()) == 2


@pytest.fixture
def own_store(tmp_path, mlflow_store):
    with contextlib.closing(sqlite3.connect(tmp_path / "own.db")) as copy:
        with contextlib.closing(sqlite3.connect(mlflow_store.removeprefix("sqlite:///"))) as store:
            store.backup(copy)
        yield f"sqlite:///{tmp_path}/own.db", copy


def test_a_locked_store_holds_up_no_other_tracker(tmp_path, own_store):
    uri, connection = own_store
    connection.execute("BEGIN EXCLUSIVE")
    locked, well = (Session(prepare_sinks([sink])) for sink in (MLflowSink(uri), JsonlSink()))
    log_a_run(well, tmp_path / "run")
    assert well.wait(18)  # MLflow itself would wait for 20 s.
    locked.stop(), well.stop()


def test_the_fork_server_loads_mlflow_without_the_heavy_libraries(mlflow_store):
    script = f"""
        import sys, threading
        from ray_trackers.sinks.mlflow.preload import warm_up

        warm_up({mlflow_store!r})
        print(threading.active_count(), *({{"numpy", "pandas", "pyarrow"}} & sys.modules.keys()))
    """
    assert run_python(script).stdout.split() == ["1"]
