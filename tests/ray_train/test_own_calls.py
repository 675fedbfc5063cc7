"""The trackers' own calls, and Lightning, in the workers of Ray Train."""

import pytest

from ray_trackers import TrainCallback, setup_mlflow, setup_wandb
from tests.ray_train.training import HAS_TRAIN_V2, rank

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HAS_TRAIN_V2, reason="needs Train v2")]


@pytest.mark.torch
def test_every_rank_runs_the_same_code_and_rank_0_logs(fit, mlflow_http, wandb_online):
    def loop(config):
        import lightning
        from ray.train.lightning import (
            RayDDPStrategy,
            RayLightningEnvironment,
            RayTrainReportCallback,
        )

        from ray_trackers.training.lightning import LightningLogger
        from tests.training import tiny

        mlflow, run = setup_mlflow(config), setup_wandb(config)
        options = {"strategy": RayDDPStrategy(), "plugins": [RayLightningEnvironment()]}
        options["callbacks"] = [RayTrainReportCallback()]
        logger = LightningLogger(upload_checkpoints="last")
        lightning.Trainer(logger=logger, devices=1, **options, **tiny.QUIET).fit(tiny.Line())
        with mlflow.start_run():
            mlflow.log_text(str(rank()), "rank.txt")
            mlflow.log_metric("m", rank())
        run.log({"w": rank() + run.config.lr})

    callback = TrainCallback([mlflow_http.sink(), wandb_online.sink()])
    fit(loop, callback, config={"lr": 0.5}, torch=True)

    for tracker in (mlflow_http, wandb_online):
        run = tracker.only_run()
        assert (run.status, run.values("m"), run.values("w")) == ("finished", [0], [0.5])
        assert run.values("rank--logged") == [0] * 6
        assert run.series["val_loss--logged"] == [(1, 3), (3, 1), (5, 2)]
        assert run.values("val_loss") == [3, 1, 2]
    assert mlflow_http.only_run().series["val_loss"] == [(1, 3), (2, 1), (3, 2)]
    files = mlflow_http.files(mlflow_http.only_run())
    assert (files["rank.txt"], "model/v0/epoch=2-step=6.ckpt" in files) == (b"0", True)
