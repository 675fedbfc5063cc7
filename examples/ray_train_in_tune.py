"""A sweep whose trials run Ray Train. The callback on the sweep is all that it needs."""

import os
import tempfile

import ray.train.torch
import torch
from ray import tune
from ray.tune.integration.ray_train import TuneReportCallback

from ray_trackers import MLflowLoggerCallback, trial_tracker

STORAGE = os.path.abspath("sweeps")


def train(config):
    weight = torch.zeros(1)
    for _ in range(2):
        for _ in range(10):
            weight += config["lr"] * (1 - weight)
            trial_tracker().scope("batch").log({"weight": weight})
        with tempfile.TemporaryDirectory() as directory:
            torch.save(weight, os.path.join(directory, "weight.pt"))
            checkpoint = ray.train.Checkpoint.from_directory(directory)
            ray.train.report({"loss": (1 - weight.item()) ** 2}, checkpoint)


def trial(config):
    name = f"train-{tune.get_context().get_trial_id()}"
    run_config = ray.train.RunConfig(name, STORAGE, callbacks=[TuneReportCallback()])
    ray.train.torch.TorchTrainer(train, train_loop_config=config, run_config=run_config).fit()


callback = MLflowLoggerCallback(
    "sqlite:///mlflow.db", experiment_name="weights", upload_checkpoints="last"
)
tune.Tuner(
    trial,
    param_space={"lr": tune.grid_search([0.01, 0.1])},
    tune_config=tune.TuneConfig(max_concurrent_trials=1),  # This leaves a CPU for its worker.
    run_config=tune.RunConfig(storage_path=STORAGE, callbacks=[callback]),
).fit()
