"""Run each recipe of a module on the plain SDK, and then through us, in one process.

    python -m tests.own_calls.twice mlflow|wandb <the server's URI> <a prefix for names>

A recipe is a public function. It is called in an empty directory, and returns what it read back.
Its runs are in the experiment, or have the name, `<prefix>-<recipe>-plain` or `-ours`.
"""

import importlib
import importlib.util
import inspect
import json
import logging
import os
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ray_trackers import Tracker, setup_mlflow, setup_wandb
from ray_trackers.sinks import MLflowSink, WandbSink
from tests.support.trackers import WANDB_KEY


def recipes_of(sdk):
    module = importlib.import_module(f"tests.own_calls.{sdk}_recipes")
    functions = inspect.getmembers(module, inspect.isfunction)
    return {n: f for n, f in functions if f.__module__ == module.__name__ and n[0] != "_"}


def needs(*libraries):
    def mark(recipe):
        recipe.missing = [name for name in libraries if not importlib.util.find_spec(name)]
        return recipe

    return mark


def attempt(recipe, directory):
    directory.mkdir()
    os.chdir(directory)
    try:
        return {"read": recipe()}
    except Exception:
        return {"error": traceback.format_exc()}


def on_mlflow(recipe, uri, name, directory):
    import mlflow

    mlflow.set_tracking_uri(uri)
    mlflow.set_experiment(name)
    outcome = attempt(recipe, directory)
    while mlflow.active_run():
        mlflow.end_run()
    os.environ.pop("MLFLOW_EXPERIMENT_ID", None)  # `set_experiment` sets it, and a sink heeds it.
    return outcome


def on_wandb(recipe, url, name, directory):
    import wandb

    quiet = {"silent": True, "console": "off", "x_disable_stats": True, "x_disable_meta": True}
    os.environ.update(WANDB_BASE_URL=url, WANDB_API_KEY=WANDB_KEY, WANDB_DIR=str(directory.parent))
    settings = wandb.Settings(run_name=name, project="tests", mode="online", **quiet)
    real_init = wandb.init
    wandb.init = lambda **options: real_init(settings=settings, **options)
    try:
        return attempt(recipe, directory)
    finally:
        wandb.finish()
        wandb.init = real_init


def main(sdk, uri, prefix):
    root, said, outcomes, trackers = Path.cwd(), [], {}, []
    recipes = {n: f for n, f in recipes_of(sdk).items() if not getattr(f, "missing", None)}
    for name, recipe in recipes.items():
        on_sdk = on_mlflow if sdk == "mlflow" else on_wandb
        outcomes[name] = {"plain": on_sdk(recipe, uri, f"{prefix}-{name}-plain", root / name)}
    logging.getLogger("ray_trackers").addFilter(lambda record: not said.append(record.getMessage()))
    for name, recipe in recipes.items():
        label, before = f"{prefix}-{name}-ours", len(said)
        if sdk == "mlflow":
            sink, setup = MLflowSink(uri, experiment_name=label), setup_mlflow
        else:
            online = {"mode": "online", "settings": {"base_url": uri}}
            sink, setup = WandbSink("tests", api_key=WANDB_KEY, **online), setup_wandb
        trackers.append(tracker := Tracker(root / label, [sink], name=label))
        setup(tracker=tracker)
        outcomes[name]["ours"] = attempt(recipe, root / f"{name}-ours") | {"said": said[before:]}
    with ThreadPoolExecutor(len(trackers)) as pool:
        list(pool.map(Tracker.close, trackers))
    (root / "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
