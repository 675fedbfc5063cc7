import os
import shutil
import signal

import pytest

from tests.support.processes import wait_until
from tests.support.trackers import WANDB_KEY, files_in

pytestmark = pytest.mark.system


def interrupt(scene):
    os.killpg(scene.driver.pid, signal.SIGINT)
    scene.driver.wait(20)
    wait_until(lambda: not scene.processes_left())


def assert_second_attempts(scene, **options):
    scene.finish()
    scene.assert_landed_once("finished", **options)
    for tracker in scene.trackers:
        assert [set(run.values("attempt")) for run in tracker.runs()] == [{1, 2}] * 2


def test_a_restore_from_a_moved_directory_after_a_kill_continues_the_runs(scene):
    scene.run_until_reported(20, checkpoints=True)
    scene.kill_everything()
    moved = shutil.move(scene.experiment, scene.home / "moved")
    scene.run_until_reported(restore=str(moved))
    assert_second_attempts(scene, unwitnessed=1)


def test_a_restore_from_another_filesystem_on_another_machine(scene):
    scene.variables["RAY_TRACKERS_SPOOL_DIR"] = str(scene.home / "first")
    scene.run_until_reported(checkpoints=True, remote=str(scene.home / "remote"), storage="bucket")
    interrupt(scene)
    scene.variables["RAY_TRACKERS_SPOOL_DIR"] = str(scene.home / "second")
    scene.run_until_reported(restore="bucket/sweep")
    assert_second_attempts(scene)


@pytest.mark.slow
def test_secrets_are_never_stored_and_a_restore_asks_for_them(scene, clusters_home):
    del scene.variables["WANDB_API_KEY"]
    uri = scene.plan["mlflow"]["tracking_uri"].replace("://", "://me:pa55w0rd@")
    scene.plan["mlflow"] |= {"tracking_uri": uri, "tracking_token": "t0ken"}
    scene.plan["wandb"]["api_key"] = WANDB_KEY
    scene.run_until_reported(checkpoints=True)
    scene.wait_until_delivering()
    ours = [process for process in scene.processes_left() if process.pid != scene.driver.pid]
    commands = " ".join(word for process in ours for word in process.cmdline())
    interrupt(scene)

    for variables, complaint in [
        ({}, "Set MLFLOW_TRACKING_URI"),
        ({"MLFLOW_TRACKING_URI": uri}, "Set MLFLOW_TRACKING_TOKEN"),
        ({"MLFLOW_TRACKING_TOKEN": "t0ken"}, "no W&B API key"),
    ]:
        scene.variables |= variables
        scene.start(restore=str(scene.experiment))
        assert scene.driver.wait(60) == 1
        assert complaint in scene.output()
    scene.variables["WANDB_API_KEY"] = WANDB_KEY
    scene.run_until_reported()
    assert_second_attempts(scene)

    stored = files_in(clusters_home) | files_in(os.environ["HOME"]) | files_in(scene.home)
    stored["ps"] = commands.encode()
    assert "storage/sweep/tuner.pkl" in stored
    secrets = (WANDB_KEY.encode(), b"pa55w0rd", b"t0ken")
    assert [(name, s) for name, data in stored.items() for s in secrets if s in data] == []
