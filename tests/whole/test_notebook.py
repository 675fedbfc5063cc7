"""A real Jupyter kernel, in which there is no script to import and a cell may be run again."""

import nbclient
import nbformat
import pytest

from tests.support import trackers

SET_UP = """
import ray
from ray import tune
from ray_trackers import MLflowLoggerCallback, Tracker, WandbLoggerCallback

def train(config):
    for step in range(3):
        tune.report({{"loss": config["x"] + step}})

ray.init(num_cpus=2, include_dashboard=False)
callbacks = [
    MLflowLoggerCallback({uri!r}, experiment_name={experiment!r}),
    WandbLoggerCallback("tests", dir={directory!r}),
]
"""
SWEEP = "tune.run(train, config={{'x': {x}}}, storage_path='{directory}', callbacks=callbacks)"
LOOP = "run = Tracker('{directory}/loop'); run.log({{'loss': {x}}})"


@pytest.mark.slow
def test_cells_that_are_run_twice(tmp_path, mlflow_sqlite, wandb_offline):
    where = {"uri": mlflow_sqlite.uri, "experiment": mlflow_sqlite.experiment}
    cells = [SET_UP.format(directory=str(wandb_offline.directory), **where)]
    cells += [cell.format(x=x, directory=tmp_path) for cell in (SWEEP, LOOP) for x in (10, 20)]
    cells += ["run.close(); ray.shutdown()"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=120).execute()

    for tracker in (mlflow_sqlite, wandb_offline):
        landed = sorted((run.values("loss"), run.status) for run in tracker.runs())
        assert landed == [([10, 11, 12], "finished"), ([20, 21, 22], "finished")]
    assert trackers.Jsonl.read(tmp_path / "loop").series["loss"] == [(0, 10), (1, 20)]
