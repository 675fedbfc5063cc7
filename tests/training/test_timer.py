import time

import pytest

from ray_trackers.training import Timer


def test_blocks_add_up_and_the_time_between_them_does_not(clock):
    timer = Timer(clock=clock)
    for seconds in (2, 3):
        with timer:
            clock.advance(seconds)
        clock.advance(100)
    assert timer.seconds == 5
    assert timer.lap() == 5
    assert timer.seconds == 0


def test_a_lap_inside_a_block_loses_no_time(clock):
    with Timer(clock=clock) as timer:
        clock.advance(2)
        assert timer.seconds == 2
        assert timer.lap() == 2
        clock.advance(3)
    assert timer.seconds == 3


def test_the_default_clock_is_real():
    with Timer() as timer:
        time.sleep(0.01)
    assert 0.009 < timer.seconds < 60


def test_background_work_counts_for_the_block_that_launched_it(clock):
    queued = [100]

    def synchronize():
        clock.advance(queued.pop())

    with Timer(synchronize=synchronize, clock=clock) as timer:
        queued.append(4)
    assert timer.seconds == 4


def test_iterate_times_the_wait_and_not_the_loop(clock):
    def batches():
        for batch in "ab":
            clock.advance(1)
            yield batch

    timer = Timer(clock=clock)
    seen = []
    for batch in timer.iterate(batches()):
        clock.advance(100)
        seen.append((batch, timer.lap()))
    assert seen == [("a", 1), ("b", 1)]


def test_an_exception_stops_the_timer(clock):
    def fail_slowly():
        clock.advance(1)
        raise OSError("no batch")

    timer = Timer(clock=clock)
    with pytest.raises(OSError, match="no batch"), timer:
        fail_slowly()
    clock.advance(100)
    assert timer.seconds == 1


def test_nesting_is_refused():
    with Timer() as timer, pytest.raises(RuntimeError, match="already running"), timer:
        pass
