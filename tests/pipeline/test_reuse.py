"""A logging process takes one run after another, and nothing of one reaches the next."""

import contextlib
import glob
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

import psutil
import pytest

from ray_trackers import Tracker
from ray_trackers.common import limits
from ray_trackers.journal.lines import Journal
from ray_trackers.pipeline.client.session import Session
from ray_trackers.pipeline.supervisor.priority import wants_cpu
from ray_trackers.sinks import FatalError, JsonlSink, TransientError
from ray_trackers.sinks.destinations import prepare_sinks
from tests.support.processes import wait_until
from tests.support.sessions import log_a_run
from tests.support.trackers import Jsonl

on_linux = pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="it reads /proc")


def telling(base=JsonlSink, act=lambda sink: None, **attributes):
    """Return a kind of sink that notes what its process is like, and then calls `act`."""

    def close(self, status):
        cores = [each.pid for each in psutil.Process().children() if "wandb" in each.name()]
        seen = {"pid": os.getpid(), "cwd": os.getcwd(), "left": os.environ.get("LEFT")}
        seen |= {"niceness": os.nice(0), "cores": cores}
        (self.run.directory / "seen.json").write_text(json.dumps(seen))
        act(self)
        base.close(self, status)

    return type("Telling", (base,), {"close": close, **attributes})


@pytest.fixture
def one_by_one(tmp_path):
    """Return what delivers a run to a sink, and returns what its process was like."""
    with contextlib.ExitStack() as stack:

        def start(sink):
            session = Session(prepare_sinks([sink]))
            stack.callback(session.stop)

            def deliver(name, **facts):
                log_a_run(session, tmp_path / name, **facts)
                assert session.wait(120)
                return json.loads((tmp_path / name / "seen.json").read_text())

            return deliver

        yield start


def test_what_a_run_did_to_its_process_is_undone(one_by_one, tmp_path, warnings_shown):
    def litter(sink):
        def linger():
            wait_until((tmp_path / "b" / "run.json").exists)
            sink.run.failing("too late")
            (tmp_path / "lingered").touch()

        if sink.run.info.name == "a":
            os.environ["LEFT"] = "behind"
            os.chdir("/")
            threading.Thread(target=linger).start()
        else:
            wait_until((tmp_path / "lingered").exists)

    deliver = one_by_one(telling(act=litter)())
    assert deliver("a") == deliver("b")
    assert warnings_shown() == []
    [cursor] = tmp_path.glob("a/.ray_trackers/*/cursors/*.json")
    assert json.loads(cursor.read_text())["error"] is None


def grow(sink):
    sys.leaked = b"1" * (limits.REUSE_GROWTH_BYTES + (10 << 20))


def leave_files_open(sink):
    for _ in range(limits.REUSE_DESCRIPTORS):
        os.open(os.devnull, os.O_RDONLY)


def leave_threads(sink):
    for _ in range(limits.REUSE_THREADS):
        threading.Thread(target=time.sleep, args=[600]).start()


def fail_once(sink):
    if not (failed := sink.run.directory / "failed").exists():
        failed.touch()
        raise TransientError("not now")


@pytest.mark.parametrize("act", [grow, leave_files_open, leave_threads, fail_once, None])
def test_a_process_that_has_grown_or_failed_is_replaced(one_by_one, tmp_path, act):
    deliver = one_by_one((telling(act=act) if act else telling(reuses_process=False))())
    first, second = deliver("a")["pid"], deliver("b")["pid"]
    assert first != second
    assert [Jsonl.read(tmp_path / name).values("loss") for name in "ab"] == [[1], [1]]
    wait_until(lambda: not psutil.pid_exists(first))


def test_an_idle_process_ends_and_its_death_is_no_crash(one_by_one, warnings_shown):
    deliver = one_by_one(telling()())
    os.kill(first := deliver("a")["pid"], signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(first))
    second = deliver("b")["pid"]
    wait_until(lambda: not psutil.pid_exists(second))
    assert warnings_shown() == []


@pytest.mark.parametrize("name", ["mlflow_sqlite", "mlflow_http", "wandb_offline", "wandb_online"])
def test_the_runs_of_one_process_keep_apart(name, request, one_by_one, warnings_shown):
    tracker = request.getfixturevalue(name)
    deliver = one_by_one(tracker.sink(telling(type(tracker.sink()))))
    statuses = {"a": "failed", "b": "finished", "c": "interrupted"}
    trial = {"kind": "trial", "sweep": "one"}
    seen = [
        deliver(name, values={name: 1}, status=status, config={name: 2}, **trial)
        for name, status in statuses.items()
    ]
    [pid] = {each["pid"] for each in seen}
    assert not glob.glob(f"{tempfile.gettempdir()}/wandb-{pid}-*")
    assert sorted(run.name for run in tracker.runs()) == [*statuses]
    for run in tracker.runs():
        assert run.status == statuses[run.name]
        assert [(key, run.values(key)) for key in "abc" if run.values(key)] == [(run.name, [1])]
        assert [key for key in "abc" if key in run.config] == [run.name]
    assert warnings_shown() == []


def test_a_core_that_dies_between_two_runs_costs_nothing(one_by_one, wandb_offline, warnings_shown):
    deliver = one_by_one(wandb_offline.sink(telling(type(wandb_offline.sink()))))
    [pid] = deliver("a")["cores"]
    with contextlib.suppress(psutil.NoSuchProcess):  # An old SDK has ended it.
        (core := psutil.Process(pid)).kill()
        wait_until(lambda: core.status() == psutil.STATUS_ZOMBIE)
    deliver("b")
    assert [run.values("loss") for run in wandb_offline.runs()] == [[1], [1]]
    assert warnings_shown() == []


def test_runs_that_end_before_their_first_turn_are_answered_for_truly(tmp_path):
    class RefusesOddRuns(JsonlSink):
        def write(self, batch):
            if int(self.run.info.name) % 2:
                raise FatalError("not this one")
            super().write(batch)

    session = Session(prepare_sinks([RefusesOddRuns()]))
    try:
        for number in range(8):
            log_a_run(session, tmp_path / str(number))
        assert session.wait(120)
    finally:
        session.stop()
    journals = (Journal.of(tmp_path / str(number), "tracker") for number in range(8))
    assert [session.flush(journal, 0) for journal in journals] == [True, False] * 4


def test_what_is_logged_while_a_run_is_created_joins_its_first_batch(tmp_path):
    class SlowToOpen(JsonlSink):
        def open(self):
            (tmp_path / "opening").touch()
            wait_until((tmp_path / "logged").exists)
            super().open()

        def write(self, batch):
            with (tmp_path / "batches").open("a") as file:
                print(*(type(record).__name__ for record in batch), file=file)
            super().write(batch)

    with Tracker(tmp_path / "run", [SlowToOpen()]) as run:
        wait_until((tmp_path / "opening").exists)
        run.log({"loss": 1})
        (tmp_path / "logged").touch()
    assert "Result" in (tmp_path / "batches").read_text().splitlines()[0]


def test_a_process_gives_way_to_the_work_that_is_tracked(one_by_one):
    assert one_by_one(telling()())("a")["niceness"] == min(19, os.nice(0) + 4)


@on_linux
@pytest.mark.slow
def test_a_process_that_gets_no_cpu_is_replaced_at_normal_priority(one_by_one, tmp_path):
    """A neighbour of higher priority has the one core that it may use."""
    core, normal = {min(os.sched_getaffinity(0))}, os.nice(0)

    def starve(sink):
        if os.nice(0) > normal:
            os.sched_setaffinity(0, core)
            spin = f"import os\nwhile os.path.exists('/proc/{os.getpid()}'): pass"
            subprocess.call(["sh", "-c", '"$0" -c "$1" &', sys.executable, spin])
            os.nice(19)
            while True:
                pass

    assert one_by_one(telling(act=starve)())("a")["niceness"] == normal
    assert Jsonl.read(tmp_path / "a").values("loss") == [1]


@on_linux
def test_waiting_is_told_from_computing():
    for script, is_busy in (("print(); input()", False), ("print()\nwhile True: pass", True)):
        command = ["sh", "-c", '"$0" -uc "$1"; true', sys.executable, script]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
            shell.stdout.readline()
            try:
                wait_until(lambda: wants_cpu(shell.pid) == is_busy)  # noqa: B023
            finally:
                psutil.Process(shell.pid).children()[0].kill()
