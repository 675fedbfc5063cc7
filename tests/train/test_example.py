import shutil

import pytest

from tests.support import trackers
from tests.support.processes import ROOT, run_file
from tests.train.training import HAS_TRAIN_V2


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.skipif(not HAS_TRAIN_V2, reason="needs Train v2")
def test_ray_train(cluster, tmp_path, mlflow_store):
    shutil.copy(mlflow_store.removeprefix("sqlite:///"), tmp_path / "mlflow.db")
    run_file(ROOT / "examples" / "ray_train.py", cwd=tmp_path, timeout=150, RAY_ADDRESS=cluster)

    store = trackers.MLflow(f"sqlite:///{tmp_path}/mlflow.db")
    store.experiment = "sums"
    run = store.only_run()
    assert (run.status, len(run.series["loss"]), len(run.series["batch/loss"])) == (
        "finished",
        3,
        60,
    )
    assert list(store.files(run)) == [f"{run.tags['checkpoint.best']}/model.pt"]
