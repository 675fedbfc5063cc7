"""Copying a spool to storage, and fetching it back."""

import contextlib
import itertools
import json
import os
import shutil
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import fs

from ray_trackers.common import limits, remote
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.common.segments import open_whole
from ray_trackers.events.records import Output
from ray_trackers.journal.cleanup import discard_snapshot
from ray_trackers.journal.cursor import Cursor, CursorFile
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.remote.layout import mend_download
from ray_trackers.journal.remote.stored_run import StoredRun
from ray_trackers.runs.storage import SpooledStorage
from ray_trackers.sinks import JsonlSink
from tests.support.processes import wait_until
from tests.support.remote import count_traffic
from tests.support.remote_runs import add_artifact, add_result, new_journal
from tests.support.trackers import files_in


def stored_run(home):
    return StoredRun(RemoteFolder(fs.LocalFileSystem(), f"{home}/stored"), home / "spool", "trial")


def whole(path):
    with open_whole(path) as file:
        return file.read()


def grow(journal, step):
    """Append to each kind of file that grows, as a round of delivery does."""
    add_result(journal, step)
    for path in (journal.run_directory / "metrics.jsonl", journal.directory / "cursors/x.files"):
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            print(f"{step:0100}", file=file)
    CursorFile(journal, "x").save(Cursor(offset=journal.size(), results=step + 1))


def test_storage_learns_that_a_journals_version_has_risen(tmp_path):
    journal, stored = new_journal(tmp_path / "spool" / "trial"), stored_run(tmp_path)
    for step in range(20):
        add_result(journal, step)
        stored.upload()
    journal.append(Output(time=0, text="hello\n"))
    stored.upload()
    copy = tmp_path / "stored" / journal.path.relative_to(tmp_path / "spool")
    assert whole(copy) == journal.path.read_bytes()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Return a function that gives a driver's storage, on the machine of that name."""
    monkeypatch.setattr(limits, "MIRROR_SECONDS", 0.05)
    monkeypatch.setattr(limits, "WAITING_SECONDS", 0.2)

    def storage(name):
        monkeypatch.setenv("RAY_TRACKERS_SPOOL_DIR", str(tmp_path / name))
        return SpooledStorage(fs.LocalFileSystem(), f"{tmp_path}/stored", "jsonl", pytest.fail)

    return storage


def finish(storage, delivered=False):
    storage.close()
    storage.finish(interrupted=False, delivered=delivered)


@pytest.fixture(params=[1, 2], ids=["like S3", "with backups"])
def writes_per_file(request, monkeypatch):
    """A store that does not replace a file in one step is sent a backup first."""
    monkeypatch.setattr(remote, "_ATOMIC", ("local",) if request.param == 1 else ())
    return request.param


@pytest.mark.parametrize("rounds", [360, pytest.param(3600, marks=pytest.mark.slow)])
def test_traffic_is_linear_in_the_length_of_a_run(tmp_path, monkeypatch, rounds, writes_per_file):
    run, traffic = stored_run(tmp_path), count_traffic(monkeypatch)
    journal = new_journal(run.directory)
    for step in range(rounds):
        grow(journal, step)
        run.upload()
    run.merge()

    files = files_in(tmp_path / "spool")
    assert files_in(tmp_path / "stored") == files
    cursors = rounds * CursorFile(journal, "x").path.stat().st_size
    stored = sum(map(len, files.values()))
    print(f"sent {sum(traffic):,} bytes to store {stored:,}")
    assert sum(traffic) < writes_per_file * (6 * stored + cursors)


@given(st.lists(st.tuples(st.integers(0, 60), st.binary(max_size=4), st.booleans()), max_size=40))
def test_storage_follows_a_file_that_is_cut_back(tmp_path_factory, changes):
    home = tmp_path_factory.mktemp("cut")
    run, content = stored_run(home), b""
    run.directory.mkdir(parents=True)
    for tick, (keep, added, merge) in enumerate(changes):
        content = content[:keep] + added
        (run.directory / "events").write_bytes(content)
        os.utime(run.directory / "events", (tick, tick))
        run.upload()
        if merge and keep % 5 == 0:
            run.merge()
        assert whole(home / "stored/trial/events") == content


def test_wherever_copying_fails_no_cursor_is_ahead_of_its_files(
    tmp_path, monkeypatch, writes_per_file
):
    run, write, calls = stored_run(tmp_path), RemoteFolder.write, itertools.count()
    journal, stored = new_journal(run.directory), Journal.of(tmp_path / "stored/trial", "jsonl")
    grow(journal, 0)
    run.upload()

    def troubled(folder, name, chunks):
        turn = next(calls) % (13 if writes_per_file == 1 else 29)
        if turn != 3:
            write(folder, name, chunks)
        if turn in (3, 9 * writes_per_file):  # Refused; and stored, with the reply lost.
            raise OSError("trouble")

    monkeypatch.setattr(RemoteFolder, "write", troubled)
    for step in range(1, 100):
        grow(journal, step)
        with contextlib.suppress(OSError):
            run.upload()
        cursor = CursorFile(stored, "x").load()
        assert journal.path.read_bytes().startswith(whole(stored.path))
        assert cursor.offset <= len(whole(stored.path))
        for path in (stored.run_directory / "metrics.jsonl", stored.directory / "cursors/x.files"):
            assert cursor.results <= whole(path).count(b"\n")
    assert cursor.results > 90


def test_a_waiting_snapshot_is_in_storage_until_it_is_delivered(machine, tmp_path):
    storage = machine("head")
    journal = new_journal(storage.root / "trial")
    snapshot = add_artifact(journal, JsonlSink())
    storage.watch(journal)
    storage.open()
    stored = tmp_path / "stored/trial/.ray_trackers/jsonl/snapshots"

    wait_until(lambda: {path.name for path in stored.glob("*")} == {"abc", "abc.owed"})
    assert files_in(stored) == files_in(snapshot.parent)
    discard_snapshot(snapshot)
    wait_until(lambda: not list(stored.iterdir()))
    finish(storage, delivered=True)
    assert not storage.root.exists()
    assert list(files_in(tmp_path / "stored")) == ["trial/.ray_trackers/jsonl/journal.jsonl"]


def test_a_slow_snapshot_holds_up_no_journal_and_half_of_one_is_not_used(
    machine, tmp_path, monkeypatch
):
    stuck, go_on, upload = threading.Event(), threading.Event(), RemoteFolder.upload

    def slow(folder, name, source):
        upload(folder, name, source)
        stuck.set()
        assert go_on.wait(60)

    monkeypatch.setattr(RemoteFolder, "upload", slow)
    storage = machine("head")
    journal = new_journal(storage.root / "trial")
    add_artifact(journal, JsonlSink())
    storage.watch(journal)
    storage.open()
    assert stuck.wait(60)
    add_result(journal, 0)
    stored = Journal.of(tmp_path / "stored/trial", "jsonl")
    wait_until(lambda: whole(stored.path) == journal.path.read_bytes())

    other = machine("other")
    other.fetch(Journal.of(other.root / "trial", "jsonl"))
    mend_download(shutil.copytree(tmp_path / "stored", tmp_path / "download"))
    go_on.set()
    finish(storage)
    for root in (other.root, tmp_path / "download"):
        assert list(files_in(root / "trial")) == [".ray_trackers/jsonl/journal.jsonl"]


def test_a_restore_takes_whichever_of_spool_and_storage_is_ahead(machine, tmp_path):
    def drive(name, steps, *, killed=False):
        storage = machine(name)
        storage.fetch(Journal.of(storage.root, "jsonl"))
        storage.fetch(journal := Journal.of(storage.root / "trial", "jsonl"))
        if not journal.path.exists():
            new_journal(journal.run_directory)
        for step in steps:
            add_result(journal, step)
        if not killed:
            storage.open()
            finish(storage)

    drive("first", [0])
    drive("second", [1])
    drive("first", [2], killed=True)
    drive("first", [3])
    lines = Journal.of(tmp_path / "stored/trial", "jsonl").path.read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines[2:]] == [0, 1, 2, 3]


@pytest.mark.parametrize("wanted", [False, True])
def test_an_ended_trial_is_fetched_only_if_its_records_are_wanted(machine, tmp_path, wanted):
    stored = new_journal(tmp_path / "stored/trial")
    add_artifact(stored, JsonlSink())
    (stored.run_directory / "result.json").write_text("Ray's own")
    storage = machine("other")
    storage.fetch(Journal.of(storage.root / "trial", "jsonl"), lambda seen: seen.info() and wanted)

    ours = {n: data for n, data in files_in(tmp_path / "stored").items() if "result" not in n}
    assert files_in(storage.root) == (ours if wanted else {})
