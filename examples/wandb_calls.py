"""A trainable that calls W&B itself. Its rows and Tune's reports share each trial's one run."""

import os

from ray import tune

from ray_trackers import WandbLoggerCallback, setup_wandb


def train(config):
    run = setup_wandb(config)
    run.define_metric("batch_loss", summary="min")
    x = 1.0
    for _ in range(3):
        for _ in range(10):
            x -= run.config.lr * 2 * x
            run.log({"batch_loss": x**2})
        run.summary["x"] = x
        yield {"loss": x**2}


tune.run(
    train,
    config={"lr": tune.grid_search([0.01, 0.1])},
    storage_path=os.path.abspath("sweeps"),
    callbacks=[WandbLoggerCallback("parabola", mode="offline")],
)
