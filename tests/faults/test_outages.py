import json
import re
import shlex
import time

import pytest

from tests.support.processes import wait_until

pytestmark = pytest.mark.system


@pytest.mark.timed
def test_twenty_seconds_down_slows_no_trial_and_loses_nothing(scene):
    scene.run_until_reported()
    scene.wait_until_delivering()
    scene.network("down")
    down_at = time.time()
    time.sleep(20)
    scene.network("open")
    scene.finish()

    for times in scene.reported().values():  # Trials report ten times a second.
        assert sum(down_at < at < down_at + 20 for at in times) > 150
    scene.assert_landed_once("finished")


@pytest.mark.parametrize(
    ("from_start", "mode"),
    [
        (True, "down"),
        pytest.param(False, "silent", marks=pytest.mark.slow),
        pytest.param(True, "silent", marks=pytest.mark.slow),
        pytest.param(False, "down", marks=pytest.mark.slow),
    ],
)
def test_a_server_that_stays_away_ends_in_a_sync_command(scene, from_start, mode):
    scene.network(mode if from_start else "open")
    scene.run_until_reported()
    if not from_start:
        scene.wait_until_delivering()
        scene.network(mode)
        scene.wait_for_more()
    stopped_at = time.monotonic()
    scene.finish()

    assert time.monotonic() - stopped_at < 30 + 5  # Tune and Python need a moment to exit.
    wait_until(lambda: not scene.processes_left(), timeout=10)
    assert len(re.findall(r"ray_trackers: (?:mlflow|wandb).* results pending", scene.output())) == 2
    scene.network("open")
    [command] = set(re.findall(r"ray-trackers (sync .*)", scene.output()))
    scene.command(*shlex.split(command))
    scene.assert_landed_once("finished")


def states(scene):
    runs = json.loads(scene.command("status", scene.experiment, "--json").stdout)["runs"]
    return sorted(
        (run["name"], *(d[k] for k in ("kind", "state")))
        for run in runs
        for d in run["destinations"]
    )


def test_a_deleted_run_stops_alone(scene):
    mlflow, wandb = scene.trackers
    scene.run_until_reported()
    scene.wait_until_delivering()
    first, second = mlflow.runs()
    mlflow.client.delete_run(first.raw.info.run_id)
    del wandb.server.runs[wandb.runs()[0].raw.id]
    wait_until(lambda: scene.output().count(" stopped: ") == 2)
    scene.finish()

    assert len(re.findall(" stopped: .*deleted", scene.output())) == 2
    for tracker in scene.trackers:
        kept = tracker.runs()[-1]
        assert (kept.status, kept.values("unique")) == ("finished", scene.reported()[second.name])
    expected = [(first.name, "stopped"), (second.name, "delivered")]
    assert states(scene) == [
        (n, kind, state) for n, state in expected for kind in ("mlflow", "wandb")
    ]


def test_a_revoked_key_stops_the_sink_until_sync_has_a_good_one(scene):
    scene.run_until_reported()
    scene.wait_until_delivering()
    scene.network("unauthorized")
    wait_until(lambda: scene.output().count(" stopped: ") == 2)
    scene.wait_for_more()
    scene.finish()

    assert len(re.findall(" stopped: the server refuses", scene.output())) == 2
    assert {state for *_, state in states(scene)} == {"stopped"}
    scene.command("sync", scene.experiment, exit_code=1)
    scene.network("open")
    scene.command("sync", scene.experiment)
    scene.assert_landed_once("finished")
