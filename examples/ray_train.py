"""A two-worker TorchTrainer that logs to MLflow: reports, batches and its best checkpoint."""

import os
import tempfile

import ray.train.torch
import torch

from ray_trackers import TrainCallback, trial_tracker
from ray_trackers.sinks import MLflowSink


def train(config):
    model = ray.train.torch.prepare_model(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), config["lr"])
    batches = trial_tracker().scope("batch")  # It logs on rank 0, and does nothing elsewhere.
    for _ in range(3):
        for inputs in torch.randn(20, 16, 4):
            loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            batches.log({"loss": loss})
        with tempfile.TemporaryDirectory() as directory:
            checkpoint = None
            if ray.train.get_context().get_world_rank() == 0:
                torch.save(model.state_dict(), os.path.join(directory, "model.pt"))
                checkpoint = ray.train.Checkpoint.from_directory(directory)
            ray.train.report({"loss": loss.item()}, checkpoint)


sinks = [MLflowSink("sqlite:///mlflow.db", experiment_name="sums")]
callback = TrainCallback(sinks, goals={"loss": "min"}, upload_checkpoints="best")
ray.train.torch.TorchTrainer(
    train,
    train_loop_config={"lr": 0.05},
    scaling_config=ray.train.ScalingConfig(num_workers=2),
    run_config=ray.train.RunConfig(storage_path=os.path.abspath("runs"), callbacks=[callback]),
).fit()
