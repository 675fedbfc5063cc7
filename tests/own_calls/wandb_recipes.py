"""Code written for W&B alone. `twice.py` runs it."""

import argparse
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import wandb

from tests.own_calls.twice import needs

X, Y = np.arange(24.0).reshape(12, 2), np.array([0, 1] * 6)


def steps():
    run, seen = wandb.init(), []
    calls = [
        ({"a": 1}, {}),
        ({"a": 2}, {"commit": False}),
        ({"b": 3}, {}),
        ({"a": 4}, {"step": 500}),
        ({"b": 5}, {}),
        ({"a": 6}, {}),
        ({"a": 7}, {"step": 600}),
        ({"b": 8}, {"step": 600}),
        ({"c": 9}, {"commit": False}),
        ({"d": 10}, {}),
        ({"a": 11}, {"commit": False}),
        ({"b": 12}, {"step": 700, "commit": True}),
        ({"a": 13}, {}),
        ({"a": 14}, {"step": 800}),
        ({}, {}),
        ({"a": 15}, {}),
    ]
    for values, options in calls:
        run.log(values, **options)
        seen.append(run.step)
    return seen


def steps_that_go_back():
    wandb.init()
    for step, value in [(5, 1), (5, 2), (3, 3), (6, 4)]:
        wandb.log({"a": value}, step=step)


def summary_and_config():
    run = wandb.init(config=argparse.Namespace(lr=0.5, layers=[1, 2]))
    run.config.setdefaults({"lr": 9, "depth": 3})
    wandb.config.width = 8
    run.define_metric("acc", summary="max")
    run.define_metric("val/*", summary="min,mean")
    for acc in (0.25, 0.75, 0.5):
        run.log({"acc": acc, "val/loss": 1 - acc, "last": acc, "note": "text", "flag": True})
    run.summary["best_epoch"] = 1
    read = [dict(run.summary[key]) for key in ("acc", "val/loss")]
    is_recent = 0 <= time.time() - run.start_time < 600
    return read, run.summary["last"], dict(run.config), run.path.endswith(run.id), is_recent


def nested_values():
    run = wandb.init(config={"optimizer": {"lr": 0.5}})
    run.log({"val": {"loss": 0.5, "top": {"one": 1}}})
    run.summary["test"] = {"f1": 0.25}
    run.summary["test"]["f1"] = 0.75
    return run.summary["val"]["top"]["one"], run.summary["test"]["f1"], run.config.optimizer


def threads():
    run = wandb.init()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: run.log({"same": 1}), range(30)))
    return run.step


def folds():
    for number in range(3):
        with wandb.init(name=f"fold{number}", config={"fold": number}) as run:
            for step in range(2):
                wandb.log({"acc": number + step / 2})
            run.summary["best"] = run.config.fold


def files():
    run = wandb.init()
    Path("out").mkdir()
    Path("out/first.txt").write_text("early")
    run.save("out/*.txt")
    Path("out/first.txt").write_text("changed")
    Path(run.dir, "in_dir.txt").write_text("in the directory")
    artifact = wandb.Artifact("net", "model", metadata={"epoch": 3})
    artifact.add_dir("out", name="inner")
    run.log_artifact(artifact, aliases=["best"])
    run.log_model("out/first.txt", name="plain")
    run.finish()


def charts():
    table = wandb.Table(data=[[0, 1.5], [1, 2.5]], columns=["x", "y"])
    chances = np.stack([1 - X[:, 0] / 24, X[:, 0] / 24], axis=1)
    wandb.init().log(
        {
            "line": wandb.plot.line(table, "x", "y", title="Line"),
            "series": wandb.plot.line_series([0, 1], [[1, 2], [3, 4]], keys=["a", "b"]),
            "confusion": wandb.plot.confusion_matrix(chances, list(Y), class_names=["no", "yes"]),
            "preset": wandb.visualize("wandb/metrics/v1", wandb.Table(data=[[1]], columns=["n"])),
            "histogram": wandb.Histogram(X[:, 0], num_bins=4),
            "image": wandb.Image(np.zeros((4, 4, 3), "uint8"), caption="Dark"),
            "page": wandb.Html("<p>Hello</p>"),
        }
    )


@needs("sklearn")
def sklearn_charts():
    from sklearn.linear_model import LogisticRegression

    wandb.init()
    model = LogisticRegression().fit(X, Y)
    wandb.sklearn.plot_roc(Y, model.predict_proba(X), ["no", "yes"])
    wandb.sklearn.plot_summary_metrics(model, X, Y, X, Y)
    wandb.sklearn.plot_confusion_matrix(Y, model.predict(X))


@needs("xgboost")
def xgboost_callback():
    import xgboost
    from wandb.integration.xgboost import WandbCallback

    wandb.init()
    data, callbacks = xgboost.DMatrix(X, X[:, 0]), [WandbCallback(log_model=True)]
    options = {"evals": [(data, "val")], "callbacks": callbacks, "verbose_eval": False}
    xgboost.train({"nthread": 1}, data, 3, **options)
    wandb.finish()


def _write_rewards(directory, rewards):
    from tensorboardX import SummaryWriter

    with SummaryWriter(os.path.abspath(directory)) as writer:
        for step, reward in enumerate(rewards, 1):
            writer.add_scalar("rollout/reward", reward, 100 * step)


def tensorboard_synced():
    directory = f"runs/Jan01_00-00-00_{socket.gethostname()}"  # As `SummaryWriter()` names it.
    _write_rewards(directory, [-1])
    for earlier in Path(directory).iterdir():
        earlier.rename(earlier.with_name("events.out.tfevents.1000000000.host"))
    wandb.init(sync_tensorboard=True)
    _write_rewards(directory, [1, 2, 3])
    wandb.finish()
    wandb.tensorboard.unpatch()


def tensorboard_patched():
    wandb.tensorboard.patch(root_logdir=os.path.abspath("runs"))
    wandb.init()
    _write_rewards("runs/train", [1, 2])
    _write_rewards("runs/eval", [3])
    wandb.finish()
    wandb.tensorboard.unpatch()
