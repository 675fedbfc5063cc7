"""Destinations that take one writer at a time."""

import contextlib
import fcntl

import pytest

from ray_trackers import Tracker
from ray_trackers.events.records import Result
from ray_trackers.sinks import Sink
from ray_trackers.sinks.mlflow.write_queue import WriteQueue
from tests.support.processes import wait_until


def test_what_is_logged_during_the_wait_for_the_lock_joins_the_batch(tmp_path):
    class OneAtATime(Sink):
        @contextlib.contextmanager
        def write_lock(self):
            (tmp_path / "waiting").touch()
            wait_until((tmp_path / "free").exists)
            yield

        def write(self, records):
            if steps := [each.step for each in records if isinstance(each, Result)]:
                with (tmp_path / "batches").open("a") as file:
                    print(steps, file=file)

    with Tracker(tmp_path / "run", [OneAtATime()]) as tracker:
        tracker.log({"loss": 2}, step=0)
        wait_until((tmp_path / "waiting").exists)
        tracker.log({"loss": 1}, step=1)
        (tmp_path / "free").touch()
    assert (tmp_path / "batches").read_text() == "[0, 1]\n"


def test_each_write_holds_the_lock_also_after_an_error_and_in_a_continued_run(tmp_path):
    class Checking(Sink):
        is_locked = False

        @contextlib.contextmanager
        def write_lock(self):
            if not (tmp_path / "failed").exists():
                (tmp_path / "failed").touch()
                raise OSError("the lock's server is away")
            self.is_locked = True
            yield
            self.is_locked = False

        def write(self, records):
            with (tmp_path / "writes").open("a") as file:
                for each in records:
                    if isinstance(each, Result):
                        print(each.step, self.is_locked, file=file)

    for step in range(2):
        with Tracker(tmp_path / "run", [Checking()]) as tracker:
            tracker.log({"loss": 1}, step=step)
    assert (tmp_path / "writes").read_text() == "0 True\n1 True\n"


def test_a_turn_at_a_sqlite_store_ends_with_its_first_request_or_an_error(tmp_path):
    queue = WriteQueue(f"sqlite:///{tmp_path}/mlflow.db")

    def is_free():
        with (tmp_path / ".mlflow.db.queue").open() as file, contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    with queue.turn():
        assert not is_free()
        for _ in range(2):
            with queue.turn():
                assert not is_free()
            assert is_free()
    with pytest.raises(ZeroDivisionError), queue.turn():
        _ = 1 / 0
    assert is_free()
