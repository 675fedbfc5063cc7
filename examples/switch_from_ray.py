"""A script written for Ray's callbacks. Only its import has changed."""

import os

from ray import tune

from ray_trackers import MLflowLoggerCallback, WandbLoggerCallback


def objective(config):
    for step in range(1, 11):
        yield {"loss": (config["x"] - 2) ** 2 + 1 / step}


analysis = tune.run(
    objective,
    config={"x": tune.grid_search([1, 2])},
    metric="loss",
    mode="min",
    storage_path=os.path.abspath("sweeps"),
    callbacks=[
        MLflowLoggerCallback("sqlite:///mlflow.db", experiment_name="parabola"),
        WandbLoggerCallback(project="parabola", mode="offline"),
    ],
)
print("Best config:", analysis.best_config)
