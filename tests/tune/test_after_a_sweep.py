"""Output, system metrics, the registered model and the links, read back from real sweeps."""

import ctypes
import json
import os
import subprocess
import sys
import time

import mlflow
import pytest
from ray import tune

from ray_trackers import (
    JsonlLoggerCallback,
    MLflowLoggerCallback,
    TrackerCallback,
    WandbLoggerCallback,
)
from tests.support.cluster import report
from tests.support.processes import run_command, run_python
from tests.support.trackers import WANDB_KEY

WATCHED = {"capture_output": True, "system_metrics": True}


def printed(tracker):
    return [tracker.output(run) for run in tracker.runs()]


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ({"register_model": True}, "the model's name, such as 'resnet'"),
        ({"register_model": "team/resnet"}, "none of /"),
        ({"register_model": ""}, "1 to 128 characters"),
        ({"capture_output": "no"}, "True or False"),
    ],
)
def test_a_mistake_is_refused_at_once(option, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        JsonlLoggerCallback(**option)


def test_yaml_takes_the_options(tmp_path, monkeypatch):
    monkeypatch.setenv("WATCH", "true")
    lines = ["sinks: [jsonl]", "register_model: 1.10", *(f"{name}: ${{WATCH}}" for name in WATCHED)]
    (file := tmp_path / "trackers.yaml").write_text("\n".join(lines))
    expected = JsonlLoggerCallback(register_model="1.10", **WATCHED)
    assert TrackerCallback.from_yaml(file)._settings == expected._settings


def test_the_watcher_is_not_imported_until_it_is_needed():
    script = "from ray_trackers import JsonlLoggerCallback; import sys; print(*sys.modules)"
    assert "ray_trackers.cluster.watching" not in run_python(script).stdout


def talk(config):
    # Ray ends the actor by raising SystemExit, which is printed if it lands in a finalizer.
    sys.unraisablehook = lambda each: each.exc_type is SystemExit or sys.__unraisablehook__(each)
    name = config["name"]
    print(f"{name} first")
    ctypes.CDLL(None).puts(f"{name} native".encode())
    for percent in range(0, 101, 25):
        sys.stderr.write(f"\r{name} {percent}%")
    print(f"\n{name} has {WANDB_KEY} and {config['password']}", file=sys.stderr)
    try:
        for step, loss in enumerate(config["losses"][name]):
            report({"loss": loss}, checkpoint=f"{name}{step}")
    finally:
        print(f"{name} last", end="")


def test_two_callbacks_on_one_reused_actor(sweep, mlflow_http, wandb_online, tmp_path, capsys):
    options = {"goals": {"loss": "min"}, "excludes": ["password"], **WATCHED}
    options["register_model"] = model = mlflow_http.experiment
    losses = {"a": [3, 2, 4], "b": [5, 1, 6, 7, 0], "c": [9, 8]}
    config = {"name": tune.grid_search([*losses]), "losses": losses, "password": "open sesame"}
    callbacks = [
        mlflow_http.sink(MLflowLoggerCallback, **options),
        wandb_online.sink(WandbLoggerCallback, **options),
    ]
    limits = {"stop": {"training_iteration": 4}, "checkpoint_config": {"num_to_keep": 1}}
    analysis = sweep(talk, *callbacks, config=config, max_concurrent_trials=1, **limits)
    assert len({trial.last_result["pid"] for trial in analysis.trials}) == 1

    for name, text in zip([*losses] * 2, printed(mlflow_http) + printed(wandb_online), strict=True):
        expected = ["first", "native", "100%", "has *** and ***", "last"]
        lines = [line for line in text.splitlines() if not line.startswith("Checkpoint succ")]
        assert sorted(lines) == sorted(f"{name} {line}" for line in expected)

    mlflow.set_tracking_uri(mlflow_http.uri)
    folder = mlflow.artifacts.download_artifacts(f"models:/{model}@best", dst_path=str(tmp_path))
    assert (tmp_path / folder / "state.txt").read_text() == "b1"
    [artifact] = [each for run in wandb_online.runs() for each in run.raw.artifacts]
    assert (artifact.name, artifact.type, artifact.files) == (model, "model", {"state.txt": b"b1"})
    assert "best" in artifact.aliases
    assert not [*tmp_path.glob("sweep/*/.ray_trackers/*/nominee"), *tmp_path.rglob("*.owed")]

    said, best = capsys.readouterr().err, mlflow_http.runs()[1]
    experiment, run_id = best.raw.info.experiment_id, best.raw.info.run_id
    urls = {
        f"{mlflow_http.uri}/#/experiments/{experiment}/runs/{run_id}?workspace=default",
        f"{wandb_online.server.url}/stand-in/tests/runs/{analysis.trials[1].trial_id}",
    }
    assert said.index(f"mlflow: watch at {mlflow_http.uri}\n") < said.index("delivered")
    assert said.count(f"best trial: {best.name}, loss = 1\n") == 2
    assert said.count(f"model {model}: checkpoint_000001 of {best.name}, ") == 2
    assert said.count("9 results and 1 artifact of 3 runs delivered\n") == 2
    assert all(url in said for url in urls)
    runs = json.loads(run_command("status", tmp_path / "sweep", "--json").stdout)["runs"]
    assert {d["url"] for r in runs if r["name"] == best.name for d in r["destinations"]} == urls
    for tracker in (mlflow_http, wandb_online):
        assert [run.status for run in tracker.runs()] == ["finished"] * 3


class Noisy(tune.Trainable):
    def setup(self, config):
        print(f"{config['name']} setup")
        if config["name"] == "unborn":
            raise ValueError("no such data set")

    def reset_config(self, config):
        self.setup(config)
        return True

    def step(self):
        print(f"{self.config['name']} step")
        if self.config["name"] == "crash":
            ctypes.CDLL(None).puts(b"crash native")
            os.kill(os.getpid(), 9)
        return {"done": True}


@pytest.mark.slow
def test_classes_that_are_reused_crash_or_never_start(sweep, jsonl, capsys):
    names = ["unborn", "a", "b", "crash"]
    callback = jsonl.sink(lambda d: JsonlLoggerCallback(d, register_model="m", **WATCHED))
    config = {"name": tune.grid_search(names)}
    sweep(Noisy, callback, config=config, max_concurrent_trials=1, raise_on_failed_trial=False)
    unborn, *others = printed(jsonl)
    assert unborn.startswith("unborn setup\n")
    assert others == [
        "a setup\na step\n",
        "b setup\nb step\n",
        "crash setup\ncrash step\ncrash native\n",
    ]
    assert "no model is registered: that needs goals" in capsys.readouterr().err


def hold(config):
    script = f"import sys; held = b'x' * {config['megabytes']} * 10**6; print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        child.stdout.readline()
        print("holding")
        folder = f"{config['lines']}/holds-{config['megabytes']}"
        deadline, seen = time.monotonic() + 60, 0
        while seen < 4 and time.monotonic() < deadline:
            sum(range(10**6)) if config["megabytes"] else time.sleep(0.1)
            seen = len(config["read"](folder, "metrics.system.jsonl").splitlines())
        child.communicate(b"\n")
    report({"heard": int(config["read"](folder, "output.log") == "holding\n")})


@pytest.mark.slow
def test_each_trial_is_measured_and_heard_while_it_runs(sweep, jsonl, capsys):
    def read(folder, name):
        path = f"{folder}/{name}"
        return open(path).read() if os.path.exists(path) else ""

    config = {"megabytes": tune.grid_search([0, 400]), "lines": jsonl.directory, "read": read}
    callback = JsonlLoggerCallback(jsonl.directory, register_model="m", **WATCHED)
    objective = {"metric": "heard", "mode": "max"}
    sweep(
        hold,
        callback,
        config=config,
        trial_name_creator=lambda t: f"holds-{t.config['megabytes']}",
        **objective,
    )
    idle, busy = runs = jsonl.runs()
    small, large = (max(run.values("system/system_memory_usage_megabytes")) for run in runs)
    assert large - small == pytest.approx(400, abs=50)
    assert (
        min(idle.values("system/cpu_cores_used")) < 0.1 < max(busy.values("system/cpu_cores_used"))
    )
    assert [run.series["heard"] for run in runs] == [[(1, 1)]] * 2
    said = capsys.readouterr().err
    assert "2 results of 2 runs delivered" in said
    assert "has reported no checkpoint" in said
