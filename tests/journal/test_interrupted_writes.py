"""A kill or an error at any step of a write leaves what was stored before readable."""

import contextlib
import copy
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from pyarrow import fs

from ray_trackers.common import backups, segments
from ray_trackers.common.files import CHUNK_BYTES
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.common.segments import SegmentedFile
from ray_trackers.events.records import Output
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.remote.layout import mend_download
from ray_trackers.journal.remote.leases import Lease
from ray_trackers.journal.remote.stored_run import StoredRun
from ray_trackers.journal.remote.stored_snapshots import StoredSnapshots
from ray_trackers.sinks import JsonlSink
from tests.journal.test_mirror import grow, whole
from tests.sinks.test_remote_folders import END, opened, write_results
from tests.support.faulty_store import FaultyStore, Killed
from tests.support.remote import remote_filesystem
from tests.support.remote_runs import add_artifact, new_journal
from tests.support.trackers import Jsonl, files_in
from tests.sync.test_remote import command

each_fault = pytest.mark.parametrize("error", [Killed, OSError])


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(segments, "_WRITES_PER_SEGMENT", 2)


@pytest.fixture
def new_store(tmp_path, monkeypatch):
    """Return a function that makes an empty store, which every URI then leads to."""
    numbers = itertools.count()

    def new():
        store = FaultyStore(fs.LocalFileSystem(), f"{tmp_path}/store-{next(numbers)}")
        monkeypatch.setattr(RemoteFolder, "from_uri", lambda uri: store.folder())
        return store

    return new


def each_step(new_store):
    """Yield a step's number and an empty store, until a step is past the last one."""
    for step in itertools.count():
        yield step, (store := new_store())
        if not store.has_failed:
            assert step > 3
            return


def read_both_ways(store, tmp_path):
    """Return each file's content, which must be the same from storage and from a download."""
    folder, download = store.folder(), store.download(tmp_path / "download")
    files = SegmentedFile.all_of(folder, folder.files())
    stored = {name: b"".join(file.chunks()) for name, file in files.items()}
    assert {name: whole(download / name) for name in stored} == stored
    return stored


@each_fault
def test_a_replaced_file_is_whole_at_every_step_of_two_faults_in_a_row(new_store, tmp_path, error):
    for step, store in each_step(new_store):
        (folder := store.folder()).write("run.json", [b"first"])
        store.fail_at(step, error)
        with contextlib.suppress(error):
            folder.replace("run.json", [b"the ", b"second"])
        [before] = read_both_ways(store, tmp_path).values()
        assert before == b"the second" or (store.has_failed and before == b"first")

        seen = []
        store.on_step = lambda: seen.extend(read_both_ways(store, tmp_path).values())  # noqa: B023
        (store.folder() if error is Killed else folder).replace("run.json", [b"3rd"])
        assert [content for content, _ in itertools.groupby(seen)] == [before, b"3rd"]
        assert files_in(tmp_path / "download") == {"run.json": b"3rd"}


@each_fault
def test_a_run_keeps_its_journal_and_cursor(new_store, tmp_path, error):
    for step, store in each_step(new_store):
        shutil.rmtree(spool := tmp_path / "spool", ignore_errors=True)
        run, journal = StoredRun(store.folder(), spool, "trial"), new_journal(spool / "trial")
        for number in range(3):
            grow(journal, number)
            run.upload()
        before = read_both_ways(store, tmp_path)
        store.fail_at(step, error)
        with contextlib.suppress(error):
            grow(journal, 3)
            run.upload()
            run.merge()

        for name, content in read_both_ways(store, tmp_path).items():
            if not name.endswith(".json"):
                assert content.startswith(before[name])
                assert (spool / name).read_bytes().startswith(content)
        downloaded = Journal.of(tmp_path / "download/trial", "jsonl")
        cursor = CursorFile(downloaded, "x").load()
        assert downloaded.info() == journal.info()
        assert cursor.results in (3, 4)
        assert cursor.offset <= len(whole(downloaded.path))
        expected = read_both_ways(store, tmp_path)
        mend_download(tmp_path / "download")
        assert files_in(tmp_path / "download") == expected

        store.on_step = lambda: None
        run = StoredRun(store.folder(), spool, "trial") if error is Killed else run
        grow(journal, 4)
        run.upload()
        assert read_both_ways(store, tmp_path) == files_in(spool)
        run.merge()
        assert files_in(store.download(tmp_path / "download")) == files_in(spool)


def test_a_journal_whose_version_rises_keeps_its_records(new_store, tmp_path):
    store, counts = new_store(), []
    run = StoredRun(store.folder(), tmp_path / "spool", "trial")
    journal = new_journal(run.directory)
    for number in range(5):
        grow(journal, number)
        run.upload()

    def count():
        download = store.download(tmp_path / "download")
        counts.append(len(list(Journal.of(download / "trial", "jsonl").read())))

    store.on_step = count
    journal.append(Output(time=0, text="hello\n"))
    run.upload()
    assert [number for number, _ in itertools.groupby(counts)] == [6, 7]


@each_fault
def test_a_sink_goes_on_from_its_cursor_in_its_own_folder(new_store, tmp_path, error):
    for step, store in each_step(new_store):
        sink, state = JsonlSink("abfs://store"), {}
        first = opened(sink, state)
        write_results(first, range(3))
        first.close(None)
        saved = copy.deepcopy(state)
        store.fail_at(step, error)
        with contextlib.suppress(error):
            second = opened(sink, state)
            write_results(second, range(3, 5))
            second.write([END])
            second.close("finished")

        stored = read_both_ways(store, tmp_path)
        assert stored["run/metrics.jsonl"].count(b"\n") >= 3
        assert json.loads(stored["run/run.json"])["name"] == "run"
        store.on_step = lambda: None
        third = opened(sink, saved)
        write_results(third, range(3, 5))
        third.write([END])
        third.close("finished")
        run = Jsonl(store.download(tmp_path / "download")).only_run()
        assert (run.status, run.values("loss")) == ("finished", list(range(5)))
        assert not list((tmp_path / "download").rglob("*.rt-backup"))


def test_a_claim_that_was_cut_short_is_taken_up_again(new_store, tmp_path):
    for step, store in each_step(new_store):
        store.fail_at(step, Killed)
        with contextlib.suppress(Killed):
            opened(JsonlSink("abfs://store"), {})
        store.on_step = lambda: None
        write_results(opened(JsonlSink("abfs://store"), {}), [1])
        assert os.listdir(store.download(tmp_path / "download")) == ["run"]


def test_a_lease_holds_at_every_step_of_its_renewal(new_store):
    store, seen = new_store(), []
    (lease := Lease.of(store.folder(), "jsonl")).renew()

    def look():
        folder = store.folder()
        seen.append([bool(each.renewed()) for each in Lease.among(folder, folder.files())])
        seen.append([bool(Lease.of(folder, "jsonl").renewed())])

    store.on_step = look
    lease.renew()
    assert seen == [[True]] * len(seen) != []


def test_a_reader_that_listed_a_file_before_it_was_emptied_gets_all_of_it(new_store):
    store, seen = new_store(), set()
    store.folder().write("log", [b"one\n"])
    reader = store.folder()
    [file] = SegmentedFile.all_of(reader, reader.files()).values()
    store.on_step = lambda: seen.add(b"".join(file.chunks()))
    store.folder().replace("log", [b"one\ntwo\n"])
    assert seen == {b"one\n", b"one\ntwo\n"}


def test_a_snapshot_that_is_in_storage_is_not_written_again(new_store, tmp_path):
    store = new_store()
    add_artifact(new_journal(tmp_path / "spool/trial"), JsonlSink())
    for _ in range(2):  # The second is a driver that was restored from its spool.
        StoredSnapshots(StoredRun(store.folder(), tmp_path / "spool", "trial")).update(0.0)
        store.fail_at(0, Killed)
    assert len(store.folder().files()) == 3


def test_sync_of_a_released_copy_may_be_killed_while_the_journal_is_empty(new_store, tmp_path):
    store, downloads = new_store(), []
    for name, content in files_in(Path(__file__).parents[1] / "fixtures/segments-v2").items():
        store.folder().write(name, [content])
    path = f"{store.path}/trial/.ray_trackers/jsonl/journal.jsonl"

    def keep_if_emptied():
        if not downloads and not store.get_file_info(path).size:
            downloads.append(store.download(tmp_path / "killed"))

    store.on_step = keep_if_emptied
    command("sync", "abfs://store")
    [killed] = downloads
    assert "20 results pending" in command("status", killed).stdout
    assert Jsonl.read(store.download(tmp_path / "download") / "trial").values("loss") == [
        *range(20)
    ]

    store = new_store()
    for name, content in files_in(killed).items():
        if ".lease" not in name:
            store.folder().write(name, [content])
    assert "20 results pending" in command("status", "abfs://store").stdout
    command("sync", "abfs://store")
    trial = store.download(tmp_path / "again") / "trial"
    assert Jsonl.read(trial).values("loss") == [*range(20)]
    assert not [*trial.rglob("*.rt-backup"), *trial.rglob("*.from-*")]


@pytest.mark.parametrize("size", [10, 2 * CHUNK_BYTES])
@pytest.mark.parametrize("kind", ["s3", "fsspec"])
def test_a_source_that_fails_halfway_changes_nothing(s3, tmp_path, kind, size):
    def failing():
        yield b"x" * size
        raise OSError("the disk has gone")

    folder = RemoteFolder(remote_filesystem(tmp_path / "store"), "run")
    folder = RemoteFolder.from_uri(f"s3://{s3.new_bucket()}") if kind == "s3" else folder
    folder.write("log", [b"good"])
    with pytest.raises(OSError, match="has gone"):
        folder.replace("log", failing())
    assert folder.read("log") == b"good"
    folder.replace("log", [b"y" * size])
    assert {name: info.size for name, info in folder.at(".").files().items()} == {"log": size}


@pytest.mark.parametrize("name", ["a/events.out.tfevents.1", "50%25 é", ".hidden", "tf%65vents"])
def test_a_backups_name_leads_back_to_its_file_and_escapes_tensorboard(name):
    backup = backups.backup_name(name)
    assert (backups.original_name(backup), "tfevents" in backup) == (name, False)


@pytest.mark.parametrize(
    "name", ["log", "....rt-backup", ".%2E%2E%2Fx.rt-backup", ".%2Fx.rt-backup"]
)
def test_no_backups_name_leads_out_of_its_directory(name):
    assert backups.original_name(f"run/{name}") is None
