"""The driver's machine is gone, and its disk with it. All that is left is on S3."""

import json
import shutil

import pytest

from tests.support.processes import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def test_sync_delivers_from_storage_what_the_trackers_never_got(scene, s3):
    bucket = s3.new_bucket()
    sweep = f"s3://{bucket}/sweep"

    def pending_results():
        runs = json.loads(scene.command("status", sweep, "--json").stdout)["runs"]
        assert {run["status"] for run in runs} == {"running"}
        return [each["pending"]["results"] for run in runs for each in run["destinations"]]

    def journals():
        return [name for name in s3.files(bucket) if name.endswith("journal.jsonl")]

    scene.variables["RAY_TRACKERS_SPOOL_DIR"] = str(scene.home / "spool")
    scene.network("down")
    # The cluster is older than S3, so its workers learn of it from the URI alone.
    login, address = f"{s3.key_id}:{s3.secret_key}", s3.url.removeprefix("http://")
    options = f"endpoint_override={address}&scheme=http&region={s3.region}"
    scene.run_until_reported(storage=f"s3://{login}@{bucket}?{options}")
    wait_until(lambda: len(journals()) == 6, interval=1)
    wait_until(lambda: all(pending_results()), interval=1)
    least = min(pending_results())
    assert "left to the process" in scene.command("sync", sweep, exit_code=1).stderr

    scene.kill_everything()
    shutil.rmtree(scene.home / "spool")
    scene.network("open")
    scene.command("sync", sweep, timeout=200)
    assert "nothing is pending" in scene.command("sync", sweep).stderr

    reported = scene.reported()
    for tracker in scene.trackers:
        runs = tracker.runs()
        assert [(run.name, run.status) for run in runs] == [
            (name, "interrupted") for name in sorted(reported)
        ]
        for run in runs:
            landed = run.values("unique")[:-1]  # The witness may have missed the last.
            assert landed == reported[run.name][: len(landed)]
            assert len(landed) + 1 >= least
