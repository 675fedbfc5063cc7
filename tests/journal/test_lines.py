import json
import math
import shutil
from pathlib import Path

import pytest

from ray_trackers import Tracker
from ray_trackers.events import records
from ray_trackers.journal.lines import Damage, Journal, JournalError
from ray_trackers.sinks import JsonlSink
from tests.support.processes import run_command
from tests.support.trackers import Jsonl, files_in

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "run-v1"
VERSION_2 = VERSION_1.with_name("run-v2")


@pytest.fixture
def journal(tmp_path):
    return Journal.of(shutil.copytree(VERSION_1, tmp_path / "run"), "tracker")


def test_version_1_is_delivered_whole(journal):
    run_command("sync", journal.run_directory)
    run = Jsonl.read(journal.run_directory)
    assert (run.name, run.status, run.config["net"]) == ("run-v1", "finished", {"depth": 2})
    assert (run.series["loss"], run.series["eval/loss"]) == ([(10, 0.5), (10, "NaN")], [(20, 0.25)])
    assert (run.tags, run.summary) == ({"hostname": "node"}, {"best/loss": 0.5})
    assert run.times["loss"] == [1790000001, 1790000004]
    files = files_in(journal.run_directory)
    assert files["artifacts/model/v0/weights.txt"] == b"1 2 3\n"
    assert files[run.values("picture")[0]["path"]].startswith(b"\x89PNG")


def test_version_2_is_delivered_whole_and_is_what_this_release_writes(tmp_path):
    journal = Journal.of(shutil.copytree(VERSION_2, tmp_path / "run"), "tracker")
    copy = Journal(tmp_path / "copy")
    copy.create(journal.info())
    copy.append(*(record for record, _ in journal.read()))
    raised = journal.path.read_bytes().replace(b'"version":2', b'"version":3')
    assert copy.path.read_bytes() == raised
    said = run_command("sync", journal.run_directory).stderr
    assert "jsonl: 1 result and 2 artifacts of 1 run delivered\n" in said
    run, files = Jsonl.read(journal.run_directory), files_in(journal.run_directory)
    assert (run.series["loss"], run.series["system/cpu_cores_used"]) == ([(1, 0.5)], [(2, 1.5)])
    assert files["output.log"].decode() == "épochs: 1\nbye\n"
    assert files["artifacts/registered_model/checkpoint_000000/weights.txt"] == b"1 2 3\n"
    assert json.loads(files["artifacts.jsonl"].splitlines()[0])["metadata"] == {"rows": 3}


def test_version_1s_records_are_written_as_they_were(journal, tmp_path):
    copy = Journal(tmp_path / "copy")
    copy.create(journal.info())
    copy.append(*(record for record, _ in journal.read()))
    expected = journal.path.read_bytes().replace(b'"version":1', b'"version":3')
    assert copy.path.read_bytes() == expected


def test_a_version_1_journal_that_is_continued_rises_to_version_2(journal):
    before = journal.path.read_bytes()
    journal.append(rule := records.ChartRule(time=0, name="loss", options={"summary": "min"}))
    assert journal.path.read_bytes().startswith(before.replace(b'"version":1', b'"version":3'))
    assert (journal.info().name, [*journal.read()][-1][0]) == ("run-v1", rule)


def test_cut_at_any_byte_it_opens_with_all_its_whole_records(journal):
    whole = journal.path.read_bytes()
    expected = [repr(record) for record, _ in journal.read()]
    for length in range(len(whole) + 1):
        journal.path.write_bytes(whole[:length])
        lines = whole[:length].count(b"\n")
        assert (journal.info() is None) == (lines == 0)
        assert [repr(record) for record, _ in journal.read()] == expected[: max(0, lines - 1)]


def test_a_run_continues_after_a_torn_line(journal):
    journal.path.write_bytes(journal.path.read_bytes()[:-10])
    with Tracker(journal.run_directory, [JsonlSink()]) as run:
        run.log({"loss": math.inf})
    assert not [entry for entry, _ in journal.read() if isinstance(entry, Damage)]
    assert Jsonl.read(journal.run_directory).series["loss"][-1] == (11, "Infinity")


def test_damage_is_reported_by_line_and_the_rest_is_delivered(journal):
    journal.path.write_bytes(journal.path.read_bytes().replace(b'"loss":0.5', b'"loss":0.7'))
    assert "line 4 is damaged" in run_command("sync", journal.run_directory).stderr
    assert "line 4 is damaged" in run_command("status", journal.run_directory).stdout
    run = Jsonl.read(journal.run_directory)
    assert (run.values("loss"), run.values("eval/loss"), run.status) == (
        ["NaN"],
        [0.25],
        "finished",
    )


def test_a_newer_version_is_refused_and_left_alone(journal):
    newer = journal.path.read_bytes().replace(b'"version":1', b'"version":4')
    journal.path.write_bytes(newer)
    with pytest.raises(JournalError, match=r"version 4 journal.*Upgrade"):
        Tracker(journal.run_directory)
    assert "Upgrade" in run_command("sync", journal.run_directory, exit_code=1).stderr
    assert "Upgrade" in run_command("status", journal.run_directory, exit_code=2).stderr
    assert journal.path.read_bytes() == newer


def test_sync_uploads_no_file_from_outside_the_journal(journal, tmp_path):
    (private := tmp_path / "private").mkdir()
    (private / "key.txt").write_text("not for upload")
    (journal.directory / "link").symlink_to(private)
    (journal.directory / "folder").mkdir()
    (journal.directory / "folder" / "key.txt").symlink_to(private / "key.txt")
    for number, path in enumerate([str(private), "../../../private", "link", "folder"], 10):
        media = records.Media(kind="text", format="txt", path=f"{path}/key.txt")
        journal.append(
            records.Artifact(time=0, number=number, name="a", type="t", folder="a", path=path),
            records.Result(time=0, number=number, step=0, media={"m": media}),
        )
    run_command("sync", journal.run_directory, "--to", f"jsonl:{tmp_path / 'out'}")
    assert not [data for data in files_in(tmp_path / "out").values() if b"not for upload" in data]
    status = json.loads(run_command("status", journal.run_directory, "--json").stdout)
    dropped = max((each["dropped"] for each in status["runs"][0]["destinations"]), key=len)
    assert sum(count for why, count in dropped.items() if "journal's directory" in why) == 8


def test_sync_imports_no_code_that_a_journal_names(journal, tmp_path):
    (tmp_path / "planted.py").write_text("open('imported', 'w')")
    kinds = ("planted", "planted.Sink", "planted:Sink")
    named = [{"kind": kind, "description": kind, "options": {}} for kind in kinds]
    journal.append(records.Open(time=0, destinations=named), records.End(time=0, status="finished"))
    said = run_command("sync", journal.run_directory, cwd=tmp_path, exit_code=1).stderr
    assert said.count("unknown sink") == 3
    assert not (tmp_path / "imported").exists()
