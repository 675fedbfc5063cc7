"""JsonlSink and TensorBoardSink in remote storage, and their uploads."""

import copy
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from ray_trackers import Image, Tracker
from ray_trackers.common.segments import open_whole
from ray_trackers.events import records
from ray_trackers.sinks import BadValueError, FatalError, JsonlSink, Run, TensorBoardSink
from ray_trackers.sinks.destinations import destination_of, sink_for
from tests.support import trackers
from tests.support.remote import count_traffic
from tests.support.trackers import files_in

READERS = {JsonlSink: trackers.Jsonl, TensorBoardSink: trackers.TensorBoard}
END = records.End(time=9.0, status="finished")
each_sink = pytest.mark.parametrize("cls", READERS)


def opened(sink, state, key="key", **hooks):
    sink = copy.copy(sink)
    info = records.RunInfo(key=key, id="id", name="run", started=1.0)
    quiet = {"save_state": lambda: None, "drop": pytest.fail, "warn": pytest.fail}
    sink.run = Run(info=info, directory=Path.cwd(), resumed=True, state=state, **quiet | hooks)
    sink.open()
    return sink


def write_results(sink, steps):
    for step in steps:
        sink.write([records.Result(time=2.0, number=step + 1, step=step, values={"loss": step})])


def artifact(directory, *names):
    directory.mkdir()
    for name in names:
        (directory / name).write_bytes(os.fsencode(name))
    return records.Artifact(time=2.0, name="m", type="model", folder="m/v0", path=str(directory))


def test_a_tracker_logs_to_storage_with_the_keys_in_its_uris(s3, tmp_path, monkeypatch, capfd):
    bucket = s3.new_bucket()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    uri = f"s3://keyid:pass/w0rd+@{bucket}/my runs"
    sinks = [JsonlSink(f"{uri}/lines"), TensorBoardSink(f"{uri}/tb/")]
    (tmp_path / "weights.bin").write_bytes(b"weights")
    with Tracker(tmp_path / "run", sinks) as tracker:
        tracker.log({"loss": 1, "sample": Image(np.zeros((4, 4), np.uint8))})
        tracker.log_artifact(tmp_path / "weights.bin", name="model")

    stored = s3.download(bucket, "my runs/", tmp_path / "stored")
    lines, events = trackers.Jsonl(stored / "lines"), trackers.TensorBoard(stored / "tb")
    for run in (lines.only_run(), events.only_run()):
        assert (run.status, run.values("loss")) == ("finished", [1])
    files = lines.files(lines.only_run())
    assert files[lines.only_run().values("sample")[0]["path"]].startswith(b"\x89PNG")
    assert files["artifacts/model/v0/weights.bin"] == b"weights"
    assert not list(Path.cwd().iterdir())
    kept = [*files_in(tmp_path).values(), pickle.dumps(sinks), capfd.readouterr().err.encode()]
    assert not [data for data in kept if b"w0rd" in data or b"keyid" in data]


@pytest.mark.parametrize(
    ("cls", "cursor", "closed"),
    [
        (JsonlSink, 0, False),
        (JsonlSink, 3, False),
        (JsonlSink, 19, True),
        (TensorBoardSink, 0, True),
        (TensorBoardSink, 8, False),
    ],
)
def test_a_replay_from_any_cursor_doubles_nothing(s3, tmp_path, cls, cursor, closed):
    sink, state = cls(f"s3://{(bucket := s3.new_bucket())}"), {}
    first = opened(sink, state)
    write_results(first, range(cursor))
    saved = copy.deepcopy(state) if cursor else {}
    write_results(first, range(cursor, 20))
    if closed:
        first.close("finished")
    second = opened(sink, saved)
    write_results(second, range(cursor, 22))
    second.close("finished")

    run = READERS[cls](s3.download(bucket, "", tmp_path)).only_run()
    assert (run.status, run.values("loss")) == ("finished", list(range(22)))
    assert not list(tmp_path.rglob("*.from-*"))


def test_a_run_that_goes_on_can_be_read(s3, tmp_path):
    bucket = s3.new_bucket()
    for cls in READERS:
        write_results(opened(cls(f"s3://{bucket}/{cls.kind}"), {}), range(20))
    s3.download(bucket, "", tmp_path)

    events = trackers.TensorBoard(tmp_path / "tensorboard").only_run()
    assert events.values("loss") == list(range(20))
    with open_whole(tmp_path / "jsonl/run/metrics.jsonl") as lines:
        assert [json.loads(line)["loss"] for line in lines] == list(range(20))


@each_sink
@pytest.mark.parametrize("batches", [32, pytest.param(320, marks=pytest.mark.slow)])
def test_traffic_is_linear_in_the_length_of_a_run(s3, cls, monkeypatch, batches):
    traffic = count_traffic(monkeypatch)
    sink = opened(cls(f"s3://{(bucket := s3.new_bucket())}"), {})
    write_results(sink, range(batches))
    sink.close("finished")
    stored = sum(map(len, s3.files(bucket).values()))
    print(f"sent {sum(traffic):,} bytes to store {stored:,}")
    assert sum(traffic) < 6 * stored


@each_sink
@pytest.mark.parametrize("remote", [False, True])
def test_opening_an_ended_run_and_closing_it_again_changes_nothing(s3, tmp_path, cls, remote):
    bucket, state = s3.new_bucket(), {}
    sink = cls(f"s3://{bucket}" if remote else tmp_path)
    first = opened(sink, state)
    write_results(first, range(2))
    first.write([END])
    first.close("finished")
    before = s3.files(bucket) | files_in(tmp_path)

    second = opened(sink, state)
    assert s3.files(bucket) | files_in(tmp_path) == before
    second.close("finished")
    assert s3.files(bucket) | files_in(tmp_path) == before


def test_runs_of_one_name_keep_apart(s3):
    sink = JsonlSink(f"s3://{(bucket := s3.new_bucket())}")
    for key in ("a", "b", "a", "b"):
        write_results(opened(sink, {}, key), [ord(key)])
    lines = {n: json.loads(data) for n, data in s3.files(bucket).items() if "metrics" in n}
    losses = {name: line["loss"] for name, line in lines.items()}
    assert losses == {"run/metrics.jsonl": 97, "run-b/metrics.jsonl": 98}


def test_the_status_does_not_wait_for_an_artifact_whose_files_go_one_by_one(tmp_path):
    deferred = []
    sink = opened(JsonlSink(tmp_path / "out"), {}, defer=lambda r: deferred.append(r) or True)
    sink.write([artifact(tmp_path / "snapshot", "a", "b")])
    sink.write([END])
    assert trackers.Jsonl(tmp_path / "out").only_run().status == "finished"

    copied = tmp_path / "out/run/artifacts/m/v0"
    for count, (_, send) in enumerate(sink.uploads(*deferred)):
        assert len(files_in(copied)) == count
        send()
    assert files_in(copied) == {"a": b"a", "b": b"b"}


@pytest.mark.parametrize(
    ("folder", "name", "cause"), [("x", "\udcff", "not UTF-8"), ("x" * 850, "n" * 200, "1,024")]
)
def test_a_name_that_storage_never_takes_is_a_bad_value(s3, tmp_path, folder, name, cause):
    sink = opened(JsonlSink(f"s3://{s3.new_bucket()}/{folder}"), {})
    [(_, send)] = sink.uploads(artifact(tmp_path / "snapshot", name))
    with pytest.raises(BadValueError, match=cause):
        send()


@each_sink
def test_what_needs_a_person_says_what_to_do(s3, tmp_path, cls):
    with pytest.raises(FatalError, match="Create the bucket"):
        opened(cls("s3://missing/tb"), {})
    bucket = s3.new_bucket()
    with s3.refusing_keys(), pytest.raises(FatalError, match="AWS_ACCESS_KEY_ID"):
        opened(cls(f"s3://{bucket}"), {})
    with pytest.raises(FatalError, match="Correct the URI") as refusal:
        opened(cls("s4://id:pa55word@bucket"), {})
    assert "pa55word" not in str(refusal.value)
    (tmp_path / "file").touch()
    with pytest.raises(FatalError, match="another directory"):
        opened(cls(tmp_path / "file"), {})


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("/data/a b/", "/data/a b"),
        ("file:///data/a%20b", "/data/a b"),
        (Path("s3://b/tb"), "s3://b/tb"),
        ("s3://id:a/b@c@b/tb/?region=eu-west-1", "s3://b/tb?region=eu-west-1"),
        ("hdfs://host:8020/a@b", "hdfs://host:8020/a@b"),
        (
            "abfs://box@me.dfs.core.windows.net/tb?sv=1&sig=x",
            "abfs://box@me.dfs.core.windows.net/tb",
        ),
    ],
)
def test_descriptions(given, shown):
    sink = JsonlSink(given)
    assert sink.describe() == sink_for(destination_of(sink)).describe() == f"jsonl {shown}"
