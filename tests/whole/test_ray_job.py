"""A script that knows nothing of us, sent by `ray job submit` to a cluster that tracks jobs."""

import sys

import pytest
import ray

from tests.ray_train.training import HAS_TRAIN_V2
from tests.support.processes import run_file
from tests.support.trackers import files_in

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HAS_TRAIN_V2, reason="needs Train v2")]

SCRIPT = """
import sys

import ray.train
from ray import tune
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


def trial(config):
    run_config = ray.train.RunConfig("inner", storage)
    DataParallelTrainer(lambda: ray.train.report({"loss": 0.5}), run_config=run_config).fit()
    return {"score": 2}


storage = sys.argv[1]
run_config = tune.RunConfig("sweep", storage, verbose=0)
tune.Tuner(trial, run_config=run_config).fit()
"""


def test_a_trial_that_runs_train_has_one_run_which_names_its_job(tmp_path, jsonl, monkeypatch):
    pytest.importorskip("aiohttp_cors", reason="the job server needs ray[default]")
    (job := tmp_path / "job").mkdir()
    (job / "train.py").write_text(SCRIPT)
    (file := tmp_path / "trackers.yaml").write_text(
        "sinks: {jsonl: {directory: '${RUNS_DIRECTORY}'}}"
    )
    variables = {
        "RAY_TRACKERS_CONFIG": str(file),
        "RAY_TUNE_CALLBACKS": "ray_trackers.TrackerCallback",
        "RAY_TRAIN_CALLBACKS": "ray_trackers.TrainCallback",
        "RUNS_DIRECTORY": str(jsonl.directory),
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
        "RAY_worker_niceness": "0",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    cluster = ray.init(num_cpus=2, include_dashboard=True, dashboard_port=0)
    try:
        submit = ["-m", "ray.scripts.scripts", "job", "submit", "--submission-id", "nightly"]
        submit += ["--address", f"http://{cluster.dashboard_url}", "--working-dir", job]
        command = [sys.executable, "train.py", tmp_path / "storage", "--login", "hunter2-hunter2"]
        run_file(*submit, "--", *command, timeout=240)
    finally:
        ray.shutdown()

    run = jsonl.only_run()
    assert (run.status, run.values("train/loss"), run.values("score")) == ("finished", [0.5], [2])
    assert run.tags["ray_job/submission_id"] == "nightly"
    assert run.tags["ray_job/entrypoint"].endswith(" train.py *** --login ***")
    assert int(run.tags["ray_job/id"], 16)
    written = files_in(jsonl.directory) | files_in(tmp_path / "storage")
    assert not any(b"hunter2" in data for data in written.values())
