"""Several trackers from a YAML file, with per-batch metrics and media logged inside the trial."""

import os
from pathlib import Path

import numpy as np
from ray import tune

from ray_trackers import Image, TrackerCallback, trial_tracker


def train(config):
    run = trial_tracker()
    target = np.outer(np.linspace(0, 1, 32), np.linspace(1, 0, 32))
    guess = np.zeros_like(target)
    for epoch in range(3):
        for _ in range(20):
            guess += config["lr"] * (target - guess)
            loss = np.mean((target - guess) ** 2)
            run.scope("batch").log({"loss": loss})
        run.log({"guess": Image(guess)}, step=epoch)
        yield {"loss": loss}


tune.run(
    train,
    config={"lr": tune.grid_search([0.01, 0.1]), "db": {"password": "never logged"}},
    storage_path=os.path.abspath("sweeps"),
    callbacks=[TrackerCallback.from_yaml(Path(__file__).with_name("trackers.yaml"))],
)
