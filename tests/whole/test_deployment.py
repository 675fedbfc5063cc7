"""The main job on real parts: S3, PostgreSQL, `mlflow server`, W&B's client, and a bad network."""

import contextlib
import io
import itertools
import json
import time

import numpy as np
import PIL.Image
import pytest

from ray_trackers import Image, MLflowLoggerCallback, TrackerCallback
from ray_trackers.sinks import JsonlSink
from tests.support import trackers
from tests.support.cluster import report, running_ray, trial_session
from tests.support.mlflow_server import mlflow_server
from tests.support.processes import run_command
from tests.support.troubled_proxy import LOSE_REPLY, TroubledProxy

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

TRIALS, STEPS, METRICS = range(3), range(1, 31), range(10)
WITH_FILES = STEPS[9::10]
SLOW = "slow"


def value(trial, step, metric):
    return trial * 10_000 + step * 100 + metric


def shade(trial, step):
    return trial * 50 + step


def train(config):
    trial = config["trial"]
    for step in STEPS:
        result = {f"m{metric}": value(trial, step, metric) for metric in METRICS}
        if step in WITH_FILES:
            result["sample"] = Image(np.full((8, 8, 3), shade(trial, step), np.uint8))
        report(result, checkpoint=f"{trial}/{step}" if step in WITH_FILES else None)
        time.sleep(0.4)  # Long enough for the journals to be copied up on the way.


@contextlib.contextmanager
def troubled(url):
    """Of 23 requests in turn, two are refused, one loses its reply, and one is slow."""
    plan, turns = {3: 503, 9: LOSE_REPLY, 14: SLOW, 19: 429}, itertools.count()

    def trouble(path, body):
        answer = plan.get(next(turns) % 23)
        return time.sleep(1) if answer == SLOW else answer

    with TroubledProxy(url, trouble) as proxy:
        yield proxy
    assert all(proxy.answers[answer] for answer in (503, 429, LOSE_REPLY))


def shades_in(files):
    images = (data for name, data in files.items() if name.endswith(".png"))
    return sorted(PIL.Image.open(io.BytesIO(data)).getpixel((0, 0))[0] for data in images)


def checkpoints_in(tracker, run):
    if isinstance(tracker, trackers.WandbOnline):  # All are versions of one name.
        return sorted(artifact.files["state.txt"] for artifact in run.raw.artifacts)
    return sorted(data for name, data in tracker.files(run).items() if name.endswith("state.txt"))


def test_a_sweep_on_s3_lands_once_in_troubled_servers(
    s3, postgres_uri, wandb_online, tmp_path, monkeypatch
):
    from ray import tune

    bucket = s3.new_bucket()
    monkeypatch.setenv("RAY_TRACKERS_SPOOL_DIR", str(tmp_path / "spool"))
    with mlflow_server(postgres_uri, f"s3://{bucket}/served") as url:
        # The files of one experiment go through the server, and the other's straight to S3.
        served, direct = trackers.MLflow(url), trackers.MLflow(url)
        direct.client.create_experiment(direct.experiment, f"s3://{bucket}/direct")
        with troubled(url) as to_mlflow, troubled(wandb_online.server.url) as to_wandb:
            wandb_online.server.url = to_wandb.url  # The URLs for uploads are made from it.
            wandb = wandb_online.sink(settings={"base_url": to_wandb.url})
            callbacks = [
                MLflowLoggerCallback(
                    to_mlflow.url, experiment_name=each.experiment, upload_checkpoints=True
                )
                for each in (served, direct)
            ]
            sinks = [wandb, JsonlSink(f"s3://{bucket}/lines")]
            callbacks.append(TrackerCallback(sinks, upload_checkpoints=True))
            run_config = trial_session().RunConfig(
                "sweep", f"s3://{bucket}/tune", callbacks=callbacks, verbose=0
            )
            space = {"trial": tune.grid_search(list(TRIALS))}
            with running_ray():
                assert not tune.Tuner(train, param_space=space, run_config=run_config).fit().errors

        lines = trackers.Jsonl(s3.download(bucket, "lines/", tmp_path / "lines"))
        for tracker in (served, direct, wandb_online, lines):
            runs = tracker.runs()
            assert [run.status for run in runs] == ["finished"] * len(TRIALS)
            for trial, run in zip(TRIALS, runs, strict=True):
                for metric in METRICS:
                    expected = [(step, value(trial, step, metric)) for step in STEPS]
                    assert run.series[f"m{metric}"] == expected
                assert shades_in(tracker.files(run)) == [shade(trial, s) for s in WITH_FILES]
                assert checkpoints_in(tracker, run) == [b"%d/%d" % (trial, s) for s in WITH_FILES]

    for root in ("served/", "direct/"):
        states = [name for name in s3.files(bucket, root) if name.endswith("state.txt")]
        assert len(states) == len(TRIALS) * len(WITH_FILES)
    status = json.loads(run_command("status", f"s3://{bucket}/tune/sweep", "--json").stdout)
    standings = [each for run in status["runs"] for each in run["destinations"]]
    assert [(each["state"], each["dropped"]) for each in standings] == [("delivered", {})] * 12
    assert not list((tmp_path / "spool").iterdir())
    leftovers = (".from-", ".lease", "/snapshots/")
    assert not [name for name in s3.files(bucket) if any(each in name for each in leftovers)]
