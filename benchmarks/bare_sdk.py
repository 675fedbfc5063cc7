"""`python -m benchmarks.bare_sdk TRACKER PLACE`: a tracker's SDK, with nothing of ours around it.

It reads one finished trial from each line of its input, and logs that in one go, with the calls
that our sink would make. It keeps no journal and survives nothing: this is what the SDK costs.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import psutil

from benchmarks.workload import EXPERIMENT
from ray_trackers.common.imports import import_lean, remember_if_missing

Log = Callable[[dict[str, Any]], None]
_POINTS_IN_A_REQUEST = 900


def open_mlflow(uri: str) -> Log:
    import_lean("mlflow", without=("numpy", "pandas", "pyarrow", "scipy", "IPython"))
    remember_if_missing("dbruntime")
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, RunTag

    client = MlflowClient(uri)
    experiment = client.create_experiment(EXPERIMENT)

    def log(trial: dict[str, Any]) -> None:
        first, later = trial["origin"], {key: str(value) for key, value in trial["tags"].items()}
        if uri.startswith("sqlite"):
            first, later = first | later, {}
        run = client.create_run(experiment, tags=first, run_name=trial["name"]).info.run_id
        params = [Param(key, str(value)) for key, value in trial["config"].items()]
        tags = [RunTag(*tag) for tag in later.items()]
        points = [
            Metric(key, float(value), 1000 * row["timestamp"], step)
            for step, row in enumerate(trial["rows"])
            for key, value in row.items()
        ]
        for start in range(0, len(points), _POINTS_IN_A_REQUEST):
            client.log_batch(run, points[start : start + _POINTS_IN_A_REQUEST], params, tags)
            params, tags = [], []
        client.set_terminated(run)

    return log


def open_wandb(directory: str) -> Log:
    import wandb

    settings = {"console": "off", "silent": True, "disable_git": True, "x_save_requirements": False}
    settings |= {"x_disable_stats": True, "x_disable_meta": True, "x_disable_machine_info": True}

    def log(trial: dict[str, Any]) -> None:
        options = {"name": trial["name"], "config": trial["config"] | trial["tags"]}
        with wandb.init(
            project=EXPERIMENT, dir=directory, settings=wandb.Settings(**settings), **options
        ) as run:
            for row in trial["rows"]:
                run.log(row)

    return log


def main(tracker: str, place: str) -> None:
    """Print the CPU time of this process and its children."""
    os.nice(19)  # As ours have.
    gc.disable()
    log = {"mlflow": open_mlflow, "wandb": open_wandb}[tracker](place)
    gc.freeze()
    gc.enable()
    with contextlib.redirect_stdout(sys.stderr):  # An older MLflow prints each run's link.
        for line in sys.stdin:
            log(json.loads(line))
    if tracker == "wandb":
        sys.modules["wandb"].teardown()
    print(sum(psutil.Process().cpu_times()[:4]), flush=True)
    os._exit(0)  # Unloading an SDK takes time, which we do not spend either.


if __name__ == "__main__":
    main(*sys.argv[1:])
