"""The winner of real sweeps that are killed and restored, or run again under one name."""

import json
import signal

import pytest
from ray import tune

from ray_trackers import JsonlLoggerCallback, MLflowLoggerCallback, load
from tests.support.cluster import report
from tests.support.processes import run_command, run_file
from tests.support.reports import as_json, column
from tests.support.trackers import files_in

KILLED_AT_EPOCH_4 = """
import os, signal, sys, time
from pathlib import Path
import ray
from ray import tune
from ray_trackers import JsonlLoggerCallback
from tests.support.cluster import report, restored_step

address, storage, is_restored = sys.argv[1], sys.argv[2], sys.argv[3] == "restore"

def train(config):
    deadline = time.monotonic() + 60
    while not any("once" in f.read_text() for f in Path(storage).glob("*/experiment_state*")):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    for epoch in range(restored_step() + 1, 5):
        loss = 0.9 if epoch < 4 else 0.54 if is_restored else 0.01
        report({"loss": loss}, checkpoint=epoch if epoch < 4 else f"weights for {loss}")

class Kill(tune.Callback):
    def on_trial_save(self, iteration, trials, trial, **info):
        if trial.last_result["loss"] == 0.01:
            os.kill(os.getpid(), signal.SIGKILL)

ray.init(address)
callbacks = [JsonlLoggerCallback(goals={"loss": "min"}, register_model="m"), Kill()]
tune.run(
    train, name="sweep", storage_path=storage, callbacks=callbacks, verbose=0, resume=is_restored,
    trial_dirname_creator=lambda trial: "once",
)
"""


@pytest.mark.slow
def test_a_checkpoint_that_a_restore_writes_again_is_registered_as_it_was(cluster, tmp_path):
    (script := tmp_path / "driver.py").write_text(KILLED_AT_EPOCH_4)
    run_file(script, cluster, tmp_path, "start", exit_code=-signal.SIGKILL)
    said = run_file(script, cluster, tmp_path, "restore").stderr

    trial = tmp_path / "sweep" / "once"
    assert (trial / "checkpoint_000003" / "state.txt").read_text() == "weights for 0.54"
    models = files_in(trial / "artifacts" / "registered_model")
    assert models == {"checkpoint_000003/state.txt": b"weights for 0.01"}
    assert "loss = 0.01\n" in said
    best = load(tmp_path / "sweep").best
    assert (best.value, best.step, best.checkpoint) == (0.01, 4, None)


def score(config):
    report({"loss": config["loss"]}, checkpoint=config["loss"])


def test_a_sweep_that_crashes_registers_no_model(sweep, tmp_path, capsys):
    class Crash(tune.Callback):
        def on_step_end(self, iteration, trials, **info):
            if any(trial.status == "TERMINATED" for trial in trials):
                raise RuntimeError("the searcher broke")

    callbacks = JsonlLoggerCallback(register_model="m"), Crash()
    with pytest.raises(RuntimeError, match="the searcher broke"):
        sweep(score, *callbacks, config={"loss": 0.3}, metric="loss", mode="min")
    assert "until the sweep is restored" in capsys.readouterr().err
    assert list(tmp_path.rglob("registered_model")) == []


def test_a_second_run_under_one_name_is_a_new_sweep(sweep, mlflow_http, tmp_path, capsys):
    trials = []
    for loss in (0.33, 50.3):
        callback = mlflow_http.sink(MLflowLoggerCallback, parent_run=True)
        models = JsonlLoggerCallback(register_model="m")
        config = {"loss": tune.grid_search([loss])}
        capsys.readouterr()
        trials += sweep(score, callback, models, config=config, metric="loss", mode="min").trials
    said, second = capsys.readouterr().err, trials[1]
    assert said.count(f"best trial: {second}, loss = 50.3\n") == 2
    assert f"checkpoint_000000 of {second}" in said

    runs = [run.raw for run in mlflow_http.runs()]
    parents = {
        r.info.run_id: r.data.tags["best_trial"] for r in runs if "best_trial" in r.data.tags
    }
    children = {r.data.tags.get("mlflow.parentRunId"): r.info.run_name for r in runs}
    assert sorted(parents.values()) == sorted(map(str, trials))
    assert all(children[parent] == best for parent, best in parents.items())

    directory = tmp_path / "sweep"
    assert column(as_json(directory), "name") == [str(second)]
    status = json.loads(run_command("status", directory, "--json").stdout)
    assert not status["pending"]
    assert {run["name"] for run in status["runs"] if run["kind"] == "trial"} == {*map(str, trials)}
    assert "nothing is pending" in run_command("sync", directory).stderr

    best = load(directory).best
    [run_id] = [r.info.run_id for r in runs if r.info.run_name == str(second)]
    assert (best.runs["mlflow"].id, run_id in best.runs["mlflow"].url) == (run_id, True)
    assert files_in(best.checkpoint)["state.txt"] == b"50.3"
