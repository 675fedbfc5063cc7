"""`status`, `sync` and `compare` on what a sweep left in remote storage."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from ray_trackers.cli import main
from ray_trackers.common import limits
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.journal.remote.leases import Lease
from ray_trackers.journal.remote.mirror import Mirror
from ray_trackers.journal.remote.stored_snapshots import StoredSnapshots
from ray_trackers.sinks import JsonlSink
from tests.journal.test_lines import VERSION_1
from tests.support.remote_runs import add_artifact, add_result, new_journal
from tests.support.trackers import Jsonl, TensorBoard, files_in
from tests.sync.test_sync import plain_trial

STEPS = list(range(20))


def command(*arguments, exit_code=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == exit_code, done.output
    return done


def states(location):
    runs = json.loads(command("status", location, "--json").stdout)["runs"]
    return [(run["status"], *(each["state"] for each in run["destinations"])) for run in runs]


def put_tree(s3, bucket, prefix, directory):
    for name, content in files_in(directory).items():
        s3.client.put_object(Bucket=bucket, Key=f"{prefix}/{name}", Body=content)


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(limits, "MIRROR_SECONDS", 0.2)
    monkeypatch.setattr(limits, "LEASE_SECONDS", 3.0)


@pytest.fixture
def bucket(s3, tmp_path):
    """Its `sweep` has lost its head node, with 20 results and an artifact undelivered."""
    bucket, spool = s3.new_bucket(), tmp_path / "spool"
    mirror = Mirror(RemoteFolder.from_uri(f"s3://{bucket}/sweep"), spool, "jsonl", pytest.fail)
    new_journal(spool, kind="sweep")
    mirror.run_in(spool).upload()
    journal, run = new_journal(spool / "trial", JsonlSink()), mirror.run_in(spool / "trial")
    add_artifact(journal, JsonlSink())
    StoredSnapshots(run).update(0.0)
    for step in STEPS:
        add_result(journal, step)
        run.upload()
    shutil.rmtree(spool)
    assert any(".from-" in name for name in s3.files(bucket))
    return bucket


def assert_delivered_once(trial):
    run = Jsonl.read(trial)
    assert (run.status, run.values("loss")) == ("interrupted", STEPS)
    assert files_in(trial / "artifacts") == {"m/v0/a.bin": b"a.bin", "m/v0/b.lock": b"b.lock"}
    assert not [name for name in files_in(trial) if ".from-" in name or "snapshots" in name]


def test_sync_delivers_what_a_lost_head_node_left_once(s3, bucket, tmp_path):
    uri = f"s3://keyid:pa55/word@{bucket}/sweep/"
    Lease.of(RemoteFolder.from_uri(uri), "jsonl").renew()
    assert states(uri) == [("running", "pending")]
    assert command("status", uri).stdout.splitlines()[1:] == [
        "  jsonl: 0 results delivered, 20 results and 1 artifact pending",
        "It is still running, and delivers what is pending by itself.",
    ]
    assert "pa55" not in command("sync", uri).output
    stored = s3.files(bucket)
    assert "nothing is pending" in command("sync", uri).output

    assert s3.files(bucket) == stored
    assert states(uri) == [("interrupted", "delivered")]
    assert_delivered_once(s3.download(bucket, "sweep/trial/", tmp_path / "trial"))


def test_a_replay_from_storage_into_storage(s3, bucket, tmp_path):
    plain_trial(tmp_path / "plain", "ab_0", [3, 2])
    put_tree(s3, bucket, "sweep/train_ab_0", tmp_path / "plain")
    targets = ["--to", f"jsonl:s3://{bucket}/lines", "--to", f"tensorboard:{tmp_path}/events"]
    for _ in range(2):
        command("sync", f"s3://{bucket}/sweep", *targets)

    lines = Jsonl(s3.download(bucket, "lines/", tmp_path / "lines"))
    for tracker in (lines, TensorBoard(tmp_path / "events")):
        plain, ours = tracker.runs()
        assert (plain.values("eval/loss"), ours.values("loss")) == ([3, 2], STEPS)
    assert lines.files(lines.runs()[1])["artifacts/m/v0/a.bin"] == b"a.bin"


@pytest.mark.parametrize("path", ["", "/sweep", "/sweep/trial"])
def test_a_live_sweep_is_left_to_its_driver(s3, bucket, tmp_path, path):
    before, folder = s3.files(bucket), RemoteFolder.from_uri(f"s3://{bucket}/sweep")
    driver = Mirror(folder, tmp_path / "spool", "jsonl", pytest.fail)
    driver.lease.renew()
    driver.start()
    try:
        assert states(f"s3://{bucket}{path}") == [("running", "pending")]
        for options in ([], ["--to", f"jsonl:{tmp_path}/lines"]):
            refusal = command("sync", f"s3://{bucket}{path}", *options, exit_code=1)
            assert "left to the process" in refusal.output
    finally:
        driver.stop()
        driver.wait(30)
    assert s3.files(bucket) == before
    assert states(f"s3://{bucket}{path}") == [("abandoned", "pending")]
    advice = command("status", f"s3://keyid:pa55/word@{bucket}{path}").stdout.splitlines()[-1]
    assert advice == f"To deliver what is pending: ray-trackers sync s3://{bucket}{path}"


def test_a_lease_that_is_read_while_it_is_renewed_still_holds(s3):
    lease = Lease.of(RemoteFolder.from_uri(f"s3://{s3.new_bucket()}"), "jsonl")
    lease.renew()
    with ThreadPoolExecutor(1) as pool:
        renewing = pool.submit(lambda: [lease.renew() for _ in range(60)])
        while not renewing.done():  # pytest's timeout bounds this.
            assert lease.renewed() is not None
    renewing.result()


def test_a_downloaded_copy_serves_every_command(s3, bucket, tmp_path):
    sweep = s3.download(bucket, "sweep/", tmp_path / "a sweep")
    before = files_in(sweep)
    assert "20 results and 1 artifact pending" in command("status", sweep.as_uri()).stdout
    table = command("compare", sweep / "trial", sweep / "trial", "--format", "csv").stdout
    assert [line for line in table.splitlines() if "loss" in line and ",19" in line]
    assert files_in(sweep).items() >= before.items()

    command("sync", sweep.as_uri())
    assert_delivered_once(sweep / "trial")


def test_what_the_first_release_stored_is_delivered(s3, tmp_path):
    put_tree(s3, bucket := s3.new_bucket(), "run", VERSION_1)
    command("sync", f"s3://{bucket}/run")
    command("sync", local := shutil.copytree(VERSION_1, tmp_path / "local"))

    assert states(f"s3://{bucket}/run") == [("finished", "delivered")]
    stored = s3.download(bucket, "run/", tmp_path / "stored")
    outputs = [
        {name: data for name, data in files_in(root).items() if not name.startswith(".")}
        for root in (stored, local)
    ]
    assert "metrics.jsonl" in outputs[0]
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("name", ["status", "sync"])
def test_bad_uris_exit_2_and_show_no_secret(s3, name):
    def complaint(uri):
        output = command(name, uri.replace("://", "://id:pa55/word@"), exit_code=2).output
        assert "pa55" not in output
        return output

    bucket = s3.new_bucket()
    assert f"s3://{bucket}: there is no journal" in complaint(f"s3://{bucket}")
    assert "none: it does not exist" in complaint(f"s3://{bucket}/none")
    assert "does not exist" in complaint("s3://missing/sweep")
    assert "Unrecognized filesystem" in complaint("s4://bucket/sweep")
    with s3.refusing_keys():
        assert "AWS_ACCESS_KEY_ID" in complaint(f"s3://{bucket}/sweep")
