"""`mlflow.log_table` adds to the run's table, whichever process logged its earlier rows."""

from tests.support.processes import run_python

SCRIPT = """
import multiprocessing, os
import mlflow, PIL.Image
from ray_trackers import Tracker, setup_mlflow
from ray_trackers.sinks import MLflowSink

def attempt(run, epochs):
    setup_mlflow(tracker=run)
    for epoch in epochs:
        facts = {"nested": epoch} if epoch else None
        row = {"epoch": [epoch], "facts": [facts], "seen": [PIL.Image.new("L", (4, 4))]}
        mlflow.log_table(row, "eval/table.json")
        mlflow.log_table({"epoch": [epoch], "loss": [1 / 3]}, "table.parquet")
    mlflow.log_table({"epoch": [epochs[0]]}, f"only{epochs[0]}.json")

os.chdir(root)
for epochs in ([0, 1, 2, 3], [4, 5], [6]):
    with Tracker("run", [MLflowSink(uri, experiment_name=name)], includes=["loss"]) as run:
        child = multiprocessing.get_context("fork").Process(target=attempt, args=(run, epochs))
        child.start()
        child.join(30)
        child.kill()
"""


def test_every_attempts_rows_are_where_load_table_finds_them(mlflow_sqlite, tmp_path, monkeypatch):
    given = str(tmp_path), mlflow_sqlite.uri, mlflow_sqlite.experiment
    run_python(f"root, uri, name = {given!r}{SCRIPT}")

    run = mlflow_sqlite.only_run()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_sqlite.uri)  # MLflow 2 heeds no client's.
    table, parquet, first = (
        mlflow_sqlite.client.load_table(run.raw.info.experiment_id, name)
        for name in ("eval/table.json", "table.parquet", "only0.json")
    )
    assert list(table["epoch"]) == list(parquet["epoch"]) == list(range(7))
    assert (list(parquet["loss"]), list(first["epoch"])) == ([1 / 3] * 7, [0])
    assert list(table["facts"][:2]) == [None, {"nested": 1}]
    assert {cell["filepath"] for cell in table["seen"]} <= mlflow_sqlite.files(run).keys()
