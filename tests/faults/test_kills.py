import os
import signal
import time

import pytest

from tests.support.processes import logging_processes, supervisors, wait_until

pytestmark = pytest.mark.system


@pytest.mark.timed
def test_ctrl_c_returns_soon_and_all_lands(scene):
    scene.run_until_reported()
    os.killpg(scene.driver.pid, signal.SIGINT)
    scene.driver.wait(10)
    wait_until(lambda: not scene.processes_left())
    scene.assert_landed_once("interrupted")


@pytest.mark.timed
@pytest.mark.parametrize("presses", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_ctrl_c_does_not_wait_for_a_silent_server(scene, presses):
    scene.run_until_reported()
    scene.network("silent")
    for _ in range(presses):
        os.killpg(scene.driver.pid, signal.SIGINT)
        time.sleep(1.5)
    scene.driver.wait(8.5 if presses == 1 else 1.5)
    scene.network("open")
    wait_until(lambda: not scene.processes_left())
    scene.assert_landed_once("interrupted")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_all_lands_after_the_driver_is_killed(scene, number):
    scene.run_until_reported()
    scene.driver.send_signal(number)
    wait_until(lambda: not scene.processes_left(), timeout=60)
    scene.assert_landed_once("interrupted", unwitnessed=1)


@pytest.mark.slow
def test_no_process_outlives_a_killed_driver_by_a_minute_with_the_server_silent(scene):
    scene.run_until_reported()
    scene.network("silent")
    scene.driver.kill()
    wait_until(lambda: not scene.processes_left(), timeout=60)
    scene.network("open")
    scene.command("sync", scene.experiment)
    scene.assert_landed_once("interrupted", unwitnessed=1)


def test_each_of_our_processes_is_started_again(scene):
    def cores(supervisor):
        return [
            each for each in supervisor.children(recursive=True) if each.name().startswith("wandb")
        ]

    scene.run_until_reported()
    for choose, least in ((cores, 2), (logging_processes, 2), (lambda supervisor: [supervisor], 1)):
        newest = time.time()
        for tracker in scene.trackers:  # Delivery has picked up again.
            wait_until(lambda t=tracker, after=newest: caught_up(t, after), interval=0.5)
        victims = [victim for each in supervisors(scene.driver.pid) for victim in choose(each)]
        assert len(victims) >= least
        for victim in victims:
            victim.kill()
    scene.wait_for_more()
    scene.finish()
    scene.assert_landed_once("finished")
    assert "a logging process died" in scene.output()
    assert "the supervisor died" in scene.output()
    wait_until(lambda: not scene.processes_left(), timeout=10)


def caught_up(tracker, time):
    return sum(max(run.values("unique"), default=0) > time for run in tracker.runs()) == 2


def test_sync_delivers_all_after_everything_is_killed(scene):
    scene.run_until_reported()
    scene.wait_until_delivering()
    assert "still writing" in scene.command("sync", scene.experiment, exit_code=1).stderr
    scene.kill_everything()
    scene.command("sync", scene.experiment)
    assert "nothing is pending" in scene.command("sync", scene.experiment).stderr
    scene.assert_landed_once("interrupted", unwitnessed=1)
