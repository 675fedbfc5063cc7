"""A user's script: a sweep that logs to MLflow and W&B, and notes what it reported."""

import json
import sys
import time
from pathlib import Path

import ray
from ray import tune

from ray_trackers import MLflowLoggerCallback, WandbLoggerCallback
from ray_trackers.common.imports import import_lean
from tests.support.cluster import report, restored_step, trial_session
from tests.support.remote import remote_filesystem

PLAN = json.loads(sys.argv[1])
HOME = Path(PLAN["home"])


def train(config):
    """Report until the test creates the file `stop`."""
    step = restored_step()
    while True:
        step += 1
        is_last = (HOME / "stop").exists()
        report({"value": step, "unique": time.time()}, step if PLAN["checkpoints"] else None)
        if is_last:
            return
        time.sleep(0.1)


class Witness(tune.Callback):
    """It comes last, so what it has seen, the callbacks were given."""

    def on_trial_result(self, trial, result, **info):
        with (HOME / "reported.jsonl").open("a") as file:
            print(json.dumps([str(trial), result["unique"]]), file=file)


def new_tuner(filesystem):
    callbacks = [
        MLflowLoggerCallback(**PLAN["mlflow"]),
        WandbLoggerCallback(**PLAN["wandb"], upload_checkpoints=PLAN["checkpoints"]),
        Witness(),
    ]
    run_config = trial_session().RunConfig(
        "sweep", PLAN["storage"], storage_filesystem=filesystem, callbacks=callbacks, verbose=0
    )
    return tune.Tuner(train, tune_config=tune.TuneConfig(num_samples=2), run_config=run_config)


if __name__ == "__main__":
    # Tune's own logger would load these for nothing.
    import_lean("tensorboardX", without=["torch", "comet_ml"])
    ray.init(PLAN["cluster"])
    filesystem = remote_filesystem(Path(PLAN["remote"])) if PLAN["remote"] else None
    if PLAN["restore"]:
        tuner = tune.Tuner.restore(PLAN["restore"], train, storage_filesystem=filesystem)
    else:
        tuner = new_tuner(filesystem)
    tuner.fit()
