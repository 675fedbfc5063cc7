import pytest

from tests.ray_train.training import HAS_TRAIN_V2
from tests.support.processes import ROOT, run_file

pytestmark = [
    pytest.mark.slow,
    pytest.mark.torch,
    pytest.mark.skipif(not HAS_TRAIN_V2, reason="needs Train v2"),
]


def test_ray_train(cluster, tmp_path, mlflow_db):
    run_file(ROOT / "examples" / "ray_train.py", cwd=tmp_path, timeout=150, RAY_ADDRESS=cluster)
    mlflow_db.experiment = "sums"
    run = mlflow_db.only_run()
    assert (run.status, len(run.series["loss"]), len(run.series["batch/loss"])) == (
        "finished",
        3,
        60,
    )
    assert list(mlflow_db.files(run)) == [f"{run.tags['checkpoint.best']}/model.pt"]


def test_ray_train_in_tune(cluster, tmp_path, mlflow_db):
    run_file(
        ROOT / "examples" / "ray_train_in_tune.py", cwd=tmp_path, timeout=150, RAY_ADDRESS=cluster
    )
    mlflow_db.experiment = "weights"
    assert sorted(run.config["lr"] for run in mlflow_db.runs()) == ["0.01", "0.1"]
    for run in mlflow_db.runs():
        assert run.status == "finished"
        assert (len(run.series["loss"]), len(run.series["batch/weight"])) == (2, 20)
        assert [name.split("/")[-1] for name in mlflow_db.files(run)] == ["weight.pt"]
