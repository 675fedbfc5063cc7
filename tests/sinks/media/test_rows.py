"""`log_rows`, from a real `Tracker` into every sink, over a run that fails and is continued."""

import json
import multiprocessing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ray_trackers import Audio, Image, Tracker
from ray_trackers.events import records
from ray_trackers.journal.lines import Journal
from ray_trackers.sinks import JsonlSink, TensorBoardSink
from ray_trackers.sinks.encoding import to_file
from ray_trackers.sinks.shared.growing_tables import due_tables
from tests.support import trackers
from tests.support.delivering import Bench
from tests.support.wandb_standin import WandbStandIn

pytestmark = pytest.mark.xdist_group("rows")
SECRET = "hush-hush-1234"
COLUMNS = ["n", "text", "reward"]
ROWS = [[0, "a", None], [1, "key ***", None], [2, None, 0.5], [3, "copy", None], [4, "d", None]]


@pytest.fixture(scope="module")
def ran(tmp_path_factory, mlflow_store):
    root = tmp_path_factory.mktemp("rows")
    with WandbStandIn(trackers.WANDB_KEY) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        mlflow, online = trackers.MLflow(mlflow_store), trackers.WandbOnline(server)
        sinks = [JsonlSink(), TensorBoardSink(), mlflow.sink(), online.sink()]
        options = {"config": {"password": SECRET}, "excludes": ["password", "hidden"]}
        with Tracker(root / "run", sinks, upload_timeout=90, **options) as run:
            run.log_rows("gen", [{"n": 0, "text": "a"}, {"n": 1, "text": f"key {SECRET}"}])
            run.log({"loss": 1})
            run.log_rows("gen", [{"reward": 0.5, "n": 2}])
            run.log({"loss": 2})
            for name, rows in [("gen", []), ("gen", 7), ("hidden", [{"n": 9}])]:
                run.log_rows(name, rows)
            cells = {"seen": Image(np.zeros((4, 4, 3), "uint8")), "heard": Audio([0.0], 8000)}
            run.scope("eval").log_rows("media", [cells])
            child = multiprocessing.get_context("spawn").Process(
                target=run.log_rows, args=("gen", {"n": [3], "text": ["copy"]})
            )
            child.start()
            child.join(60)
            run.close("failed")
        with Tracker(root / "run", sinks, upload_timeout=90, **options) as run:
            run.log_rows("gen", [{"n": 4, "text": "d"}])
            run.log({"loss": 3})
    return SimpleNamespace(root=root / "run", mlflow=mlflow, online=online)


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_jsonl_has_a_line_for_each_row_and_rows_take_no_step(ran):
    rows = lines(ran.root / "rows.gen.jsonl")
    assert [[row.get(name) for name in COLUMNS] for row in rows] == ROWS
    assert [(row["step"], row["loss"]) for row in lines(ran.root / "metrics.jsonl")] == [
        (step, step + 1) for step in range(3)
    ]
    [media] = lines(next(ran.root.glob("rows.eval*.jsonl")))
    assert (ran.root / media["seen"]["path"]).read_bytes().startswith(b"\x89PNG")
    assert len(list(ran.root.glob("rows.*"))) == 2


def test_mlflows_load_table_finds_every_row(ran, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", ran.mlflow.uri)  # MLflow 2 heeds no client's.
    run = ran.mlflow.only_run()
    table = ran.mlflow.client.load_table(run.raw.info.experiment_id, "gen.json")
    assert list(table.columns) == COLUMNS
    assert table.astype(object).where(table.notna(), None).to_numpy().tolist() == ROWS
    files = ran.mlflow.files(run)
    [[seen, heard]] = json.loads(files["eval/media.json"])["data"]
    assert {seen["filepath"], seen["compressed_filepath"], heard} <= files.keys()
    assert len(json.loads(run.tags["mlflow.loggedArtifacts"])) == 2


def test_wandb_has_one_table_with_every_row(ran):
    run = ran.online.only_run()
    table = json.loads(run.raw.files[run.summary["gen"]["path"]])
    assert (table["columns"], table["data"]) == (COLUMNS, ROWS)
    assert run.summary["eval/media"]["nrows"] == 1
    assert [name for name in ran.online.files(run) if name.endswith(".png")]
    assert run.series["loss"] == [(0, 1), (1, 2), (2, 3)]


def test_tensorboard_has_each_calls_rows_at_the_number_of_the_first(ran):
    events = EventAccumulator(str(ran.root / "tensorboard"), {"tensors": 0}).Reload()
    grids = [(each.step, each.tensor_proto.string_val[2:]) for each in events.Tensors("gen")]
    assert [step for step, _ in grids] == [0, 2, 3, 4]
    assert list(grids[2][1]) == [b"3", b"copy"]
    assert events.Tags()["images"] == ["eval/media/seen/0"]


def test_any_other_sink_gets_small_tables_and_a_bad_call_is_counted(ran):
    journal = Journal.of(ran.root, "tracker")
    entries = [record for record, _ in journal.read()]
    part = [each for each in entries if "gen" in getattr(each, "media", ())][1].media["gen"]
    part.path = str(journal.directory / part.path)
    assert part.meta == {"first_row": 2, "row_count": 1}
    assert to_file(part) == ("csv", b"reward,n\r\n0.5,2\r\n")
    [loss] = [each.reason for each in entries if isinstance(each, records.Loss)]
    assert "must be a list" in loss


def append(bench, first, count):
    """Journal rows of a kilobyte each."""
    path = bench.journal.directory / f"media/{first}.json"
    path.parent.mkdir(exist_ok=True)
    rows = [[n, "x" * 1000] for n in range(first, first + count)]
    path.write_text(json.dumps({"columns": ["n", "text"], "rows": rows}))
    meta = {"first_row": first, "row_count": count}
    part = records.Media(kind="table", format="json", path=f"media/{path.name}", meta=meta)
    bench.log({}, media={"gen": part})


@pytest.mark.parametrize("kind", ["jsonl", "mlflow", "offline"])
def test_each_row_lands_once_over_pauses_and_a_replay(kind, tmp_path, mlflow_sqlite, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offline = trackers.WandbOffline(tmp_path)
    sink = {"jsonl": JsonlSink, "mlflow": mlflow_sqlite.sink, "offline": offline.sink}[kind]()
    bench = Bench(tmp_path / "run", sink)
    deliver = bench.sync if kind == "offline" else bench.deliver  # W&B wants a process of its own.
    for first, count in [(0, 100), (100, 1), (101, 1), (102, 1)]:
        append(bench, first, count)
        if kind != "offline":  # The last of these is not worth sending the whole table again.
            bench.deliver()
    if kind == "mlflow":
        assert (
            len(json.loads(mlflow_sqlite.files(mlflow_sqlite.only_run())["gen.json"])["data"])
            == 102
        )
        for file in bench.journal.directory.glob("cursors/*.json"):
            file.unlink()
        bench.deliver()
    append(bench, 103, 1)
    bench.end()
    deliver()
    if kind == "jsonl":
        found = [row["n"] for row in lines(tmp_path / "run/rows.gen.jsonl")]
    else:
        if kind == "mlflow":
            content = mlflow_sqlite.files(mlflow_sqlite.only_run())["gen.json"]
        else:
            [file] = tmp_path.glob(
                f"wandb/offline*/files/{offline.only_run().summary['gen']['path']}"
            )
            content = file.read_bytes()
        found = [n for n, _ in json.loads(content)["data"]]
    assert found == list(range(104))


@pytest.mark.parametrize("calls", [300, 3000])
def test_all_versions_of_a_table_together_are_linear_in_its_rows(calls, tmp_path):
    (file := Path(tmp_path, "part")).write_bytes(b"x" * 1000)
    run, sent = SimpleNamespace(state={}), [0]
    for n in range(calls):
        part = records.Media(kind="table", path=str(file), meta={"first_row": n, "row_count": 1})
        batch = [records.Result(time=0, number=n, step=0, media={"gen": part})]
        sent += due_tables(run, batch * 2, is_final=n == calls - 1).values()
        assert sent[-1] >= n * 2 // 3
    assert (sent[-1], sum(sent) <= 4 * calls + 66) == (calls, True)
