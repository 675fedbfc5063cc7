import shutil

import pytest

from tests.support import trackers
from tests.support.processes import ROOT, run_file
from tests.train.training import HAS_TRAIN_V2

pytestmark = [
    pytest.mark.slow,
    pytest.mark.torch,
    pytest.mark.skipif(not HAS_TRAIN_V2, reason="needs Train v2"),
]


@pytest.fixture
def store_after(cluster, tmp_path, mlflow_store):
    def run(example, experiment):
        shutil.copy(mlflow_store.removeprefix("sqlite:///"), tmp_path / "mlflow.db")
        run_file(ROOT / "examples" / example, cwd=tmp_path, timeout=170, RAY_ADDRESS=cluster)
        store = trackers.MLflow(f"sqlite:///{tmp_path}/mlflow.db")
        store.experiment = experiment
        return store

    return run


def test_ray_train(store_after):
    store = store_after("ray_train.py", "sums")
    run = store.only_run()
    assert (run.status, len(run.series["loss"]), len(run.series["batch/loss"])) == (
        "finished",
        3,
        60,
    )
    assert list(store.files(run)) == [f"{run.tags['checkpoint.best']}/model.pt"]


def test_ray_train_in_tune(store_after):
    store = store_after("ray_train_in_tune.py", "weights")
    assert sorted(run.config["lr"] for run in store.runs()) == ["0.01", "0.1"]
    for run in store.runs():
        assert run.status == "finished"
        assert (len(run.series["loss"]), len(run.series["batch/weight"])) == (2, 20)
        assert [name.split("/")[-1] for name in store.files(run)] == ["weight.pt"]
