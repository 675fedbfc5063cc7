"""`ray-trackers clean`. It deletes users' data, so most of this is about what must stay."""

import shutil

import numpy
import pytest

import ray_trackers
from ray_trackers import Image, Tracker
from ray_trackers.common import limits
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.events import records
from ray_trackers.journal.cursor import Cursor, CursorFile
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.ownership import writer_lock
from ray_trackers.journal.remote.leases import Lease
from ray_trackers.journal.remote.stored_run import StoredRun
from ray_trackers.journal.remote.stored_snapshots import StoredSnapshots
from ray_trackers.runs.storage import spool_of
from ray_trackers.sinks import CometSink, JsonlSink, Sink, TrackioSink, WandbSink, registry
from ray_trackers.sinks.destinations import destination_of
from tests.support.remote_runs import add_artifact, add_result, new_journal
from tests.support.trackers import Jsonl, files_in
from tests.sync.test_remote import command

PIXELS = numpy.zeros((8, 8, 3), "uint8")
SINK = JsonlSink()


class Archive(Sink):
    def write(self, records):
        pass


def contents(directory):
    return {name: data for name, data in files_in(directory).items() if not name.endswith(".lock")}


def add_media(journal, path="media/1-0.txt", **fields):
    (journal.directory / "media").mkdir(exist_ok=True)
    (journal.directory / "media/1-0.txt").write_text("x" * 1000)
    media = {"note": records.Media(kind="text", format="txt", path=path, **fields)}
    journal.append(records.Result(time=2.0, number=1, step=0, values={"loss": 1}, media=media))


def deliver(journal, sink=SINK, **fields):
    """End the run, and leave the cursor of a delivery that was killed before it had tidied up."""
    journal.append(records.End(time=4.0, status="finished"))
    journal.close()
    destination, [*_, (_, end)] = destination_of(sink), journal.read()
    file = CursorFile(journal, destination.id)
    file.path.parent.mkdir(exist_ok=True)
    whole = {"offset": end.offset, "line": end.line, "status": "finished", "closed": True}
    file.save(Cursor(vars(destination), last_artifact=1, **whole | fields))
    return file


def run_with_files(directory, *sinks, kind="run"):
    journal = new_journal(directory, *sinks or [SINK], kind=kind)
    add_media(journal)
    add_artifact(journal, SINK)
    return journal


def test_a_cleaned_run_still_reports_goes_on_and_replays(tmp_path, mlflow_sqlite, jsonl):
    directory, sinks = tmp_path / "run", [mlflow_sqlite.sink(), jsonl.sink()]
    with Tracker(directory, sinks, goals={"loss": "min"}) as run:
        run.log({"loss": 2.0, "sample": Image(PIXELS)})
        run.log_rows("answers", [{"text": "first"}])
        assert run.flush()
        assert "left, as a process is still at work" in command("clean", directory).stdout
    [image] = (home := Journal.of(directory, "tracker").directory).glob("media/1-0.*")
    before, history = contents(tmp_path), ray_trackers.load(directory).history
    size = f"{image.stat().st_size} bytes"

    shown = command("clean", directory, "--dry-run").stdout
    assert f"run: 1 media file, {size}\nWould free {size}." in shown
    assert contents(tmp_path) == before
    assert f"Freed {size}." in command("clean", directory).stdout
    del before[image.relative_to(tmp_path).as_posix()]
    assert contents(tmp_path) == before | {f"{home.relative_to(tmp_path)}/cleaned": b""}
    assert command("clean", directory).stdout == "Nothing to free.\n"
    assert ray_trackers.load(directory).history.equals(history)

    with Tracker(directory, sinks) as run:
        run.log({"loss": 1.0, "sample": Image(PIXELS)})
        run.log_rows("answers", [{"text": "second"}])
    assert "dropped" not in command("status", directory).stdout
    files = mlflow_sqlite.files(mlflow_sqlite.only_run())
    tables = b"".join(data for name, data in files.items() if "answers" in name)
    assert b"first" in tables
    assert b"second" in tables

    command("sync", directory, "--to", f"jsonl:{tmp_path}/later")
    later = Jsonl(tmp_path / "later").only_run()
    assert (later.values("loss"), len(later.values("sample"))) == ([2.0, 1.0], 1)
    assert "`ray-trackers clean` has cleaned" in command("status", directory).stdout
    assert "run: 1 media file" in command("clean", directory).stdout


def test_only_bytes_that_come_free_are_counted(tmp_path):
    deliver(journal := run_with_files(tmp_path / "run"))
    (tmp_path / "checkpoint").hardlink_to(journal.directory / "snapshots/abc/a.bin")
    (journal.directory / "media/1-0.txt").write_text("x" * 100)
    assert "run: 1 media file, 1 snapshot, 106 bytes" in command("clean", tmp_path).stdout
    assert not any((journal.directory / "snapshots").iterdir())
    assert (tmp_path / "checkpoint").read_text() == "a.bin"


def abandoned(directory):
    run_with_files(directory).close()


def owed_to_a_second_sink(directory):
    deliver(run_with_files(directory, SINK, JsonlSink(directory / "other")))


def owed_to_a_sync(directory):
    journal = run_with_files(directory)
    deliver(journal, JsonlSink(directory / "other"), offset=0, line=0)
    deliver(journal)


def in_an_outbox(directory):
    file = deliver(run_with_files(directory))
    file.outbox_path.write_text(
        '{"key":"k","owe":{"record":"result","time":2.0,"number":1,"step":0}}\n'
    )


def refused(directory):
    deliver(run_with_files(directory), dropped={"'note': too large": 1})


def sent_nowhere(directory):
    sink = WandbSink("project", mode="disabled")
    deliver(run_with_files(directory, sink), sink)


def sent_to_an_unknown_sink(directory):
    deliver(run_with_files(directory, Archive()), Archive())


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (abandoned, "pending"),
        (owed_to_a_second_sink, "pending"),
        (owed_to_a_sync, "pending"),
        (in_an_outbox, "pending"),
        (refused, "dropped some"),
        (sent_nowhere, "no destination is known to keep"),
        (sent_to_an_unknown_sink, "no destination is known to keep"),
    ],
)
def test_a_run_that_a_destination_lacks_stays_whole(tmp_path, make, reason):
    make(tmp_path / "run")
    before = contents(tmp_path)
    shown = command("clean", tmp_path).stdout
    assert reason in shown.splitlines()[0]
    assert ("ray-trackers sync" in shown) == (reason == "pending")
    assert contents(tmp_path) == before


def test_a_sink_says_whether_it_keeps_files(tmp_path, monkeypatch):
    monkeypatch.setitem(registry._BUILT_IN, Archive.kind, Archive)
    for sink in (Archive(), CometSink(), TrackioSink("project", directory=tmp_path / "store")):
        deliver(run_with_files(tmp_path / sink.kind, sink), sink)
    assert "no destination is known to keep" in command("clean", tmp_path / "Archive").stdout
    monkeypatch.setattr(Archive, "keeps_files", lambda self: True)
    assert command("clean", tmp_path).stdout.count("1 media file") == 3


def test_an_ended_trial_stays_while_its_sweep_runs_or_is_synced(tmp_path):
    sweep = new_journal(tmp_path / "sweep", kind="sweep")
    cursor = deliver(run_with_files(tmp_path / "sweep/trial", kind="trial"))
    before = contents(tmp_path)
    for lock in (writer_lock(sweep), cursor.lock()):
        with lock:
            assert "still at work" in command("clean", tmp_path / "sweep/trial").stdout
    assert contents(tmp_path) == before


def test_what_has_no_other_copy_stays(tmp_path):
    journal = new_journal(tmp_path / "run", SINK, kind="run")
    add_media(journal, optional=True)
    for name in ("nominee/1.0/weights", "snapshots/model/MLmodel"):
        (journal.directory / name).parent.mkdir(parents=True)
        (journal.directory / name).write_text(name)
    model = {"source": records.REGISTERED_MODEL, "metadata": {records.LOGGED_MODEL: {}}}
    names = {"name": "m", "type": "model", "folder": "m", "path": "snapshots/model"}
    journal.append(records.Artifact(time=3.0, number=1, **names, **model))
    deliver(journal)
    before = contents(tmp_path)
    assert command("clean", tmp_path).stdout == "Nothing to free.\n"
    assert contents(tmp_path) == before


def test_nothing_outside_is_deleted_whatever_a_journal_names(tmp_path):
    journal = new_journal(tmp_path / "run", SINK, kind="run")
    (data := tmp_path / "data/abc").mkdir(parents=True)
    (data / "kept").write_text("kept")
    (journal.directory / "snapshots").symlink_to(data.parent)
    for path in (str(data), "media/..", "media/../journal.jsonl", "cursors", "snapshots/abc"):
        add_media(journal, path)
    deliver(journal)
    before = contents(tmp_path)
    assert command("clean", tmp_path).stdout == "Nothing to free.\n"
    assert contents(tmp_path) == before


def test_bad_input_is_named_and_other_runs_are_cleaned(tmp_path):
    assert "does not exist" in command("clean", tmp_path / "gone", exit_code=2).stderr
    assert "no journal" in command("clean", tmp_path, exit_code=2).stderr
    deliver(run_with_files(tmp_path / "good"))
    deliver(newer := run_with_files(tmp_path / "newer"))
    newer.path.write_text(newer.path.read_text().replace('"version":', '"version":9', 1))
    done = command("clean", tmp_path, exit_code=2)
    assert "good: 1 media file" in done.stdout
    assert "Upgrade ray_trackers" in done.stderr
    assert (newer.directory / "media/1-0.txt").exists()


def test_remote_storage_and_its_spool(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TRACKERS_SPOOL_DIR", str(tmp_path / "spool"))
    monkeypatch.setattr(limits, "MIRROR_SECONDS", 0.2)
    uri = f"s3://{s3.new_bucket()}/sweep"
    folder = RemoteFolder.from_uri(uri)
    spool = spool_of(folder.filesystem, folder.path, "jsonl")
    new_journal(spool, kind="sweep").close()
    trial = run_with_files(spool / "trial", kind="trial")
    for name in ("", "trial"):
        (stored := StoredRun(folder, spool, name)).upload()
    StoredSnapshots(stored).update(0.0)

    def cleaned(*options):
        return command("clean", uri, *options).stdout

    before = set(folder.files())
    assert f"the spool {spool}: left, as its delivery is pending" in cleaned()
    assert set(folder.files()) == before
    command("sync", uri)
    before = set(folder.files())
    (lease := Lease.of(folder, "jsonl")).renew()
    assert cleaned().count("still at work") == 2
    lease.release()

    (trial.directory / "nominee/1.0").mkdir(parents=True)
    assert "left, as it holds something that storage lacks" in cleaned("--dry-run")
    shutil.rmtree(trial.directory / "nominee")
    journalled = trial.path.read_bytes()
    add_result(trial, 1)
    assert "left, as it holds something that storage lacks" in cleaned("--dry-run")
    trial.path.write_bytes(journalled)
    trial.append(records.End(time=9.0, status="interrupted"))  # As a dead driver's supervisor does.
    trial.close()
    assert "left" not in cleaned("--dry-run")
    assert (set(folder.files()), spool.exists()) == (before, True)

    assert "trial: 1 media file, 1.0 kB" in command("clean", uri.removesuffix("/sweep")).stdout
    home = "trial/.ray_trackers/jsonl"
    assert set(folder.files()) ^ before == {f"{home}/media/1-0.txt", f"{home}/cleaned"}
    assert not spool.exists()
    assert ray_trackers.load(uri, "loss", "min").best.value == 1
    command("sync", uri, "--to", f"jsonl:{tmp_path}/later")
    assert "`ray-trackers clean` has cleaned" in command("status", uri).stdout
