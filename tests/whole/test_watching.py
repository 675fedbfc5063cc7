"""Output, system metrics and the model, with trials on another node than the driver's."""

import os
import re
import sys
import time

import pytest
import ray
from ray import cloudpickle, tune
from ray.cluster_utils import Cluster
from ray.tune.schedulers import PopulationBasedTraining

from ray_trackers import JsonlLoggerCallback
from tests.support import cluster as helpers
from tests.support.processes import wait_until
from tests.support.trackers import Jsonl

pytestmark = pytest.mark.slow
WATCHED = {"capture_output": True, "system_metrics": True, "register_model": "m"}
TOKEN = "known-on-the-node-alone"


@pytest.fixture(scope="module", autouse=True)
def two_nodes():
    for module in (sys.modules[__name__], helpers):
        cloudpickle.register_pickle_by_value(module)
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False}
    )
    try:
        ray.init(cluster.address)  # First, or an older Ray may put the driver on either node.
        cluster.add_node(num_cpus=1, num_gpus=1, env_vars={"HF_TOKEN": TOKEN})
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()


def watchers():
    actors = ray._private.state.actors().values()
    return [each["State"] for each in actors if each["ActorClassName"] == "RayTrackersWatcher"]


def climb(config):
    name = helpers.trial_session().get_context().get_trial_id()
    print(name, "has", os.environ["HF_TOKEN"])
    for step in range(helpers.restored_step() + 1, 7):
        print(name, "at", step)
        if step == 2 and not os.path.exists(config["crashed"]):
            os.mkdir(config["crashed"])
            print(name, "aborts", file=sys.stderr)
            os._exit(1)
        time.sleep(0.5)  # A stay of under a second may get no sample.
        helpers.report({"score": config["rate"] * step}, checkpoint=step)


def test_pauses_and_a_crash_on_one_reused_actor(tmp_path):
    trackers = [Jsonl(tmp_path / name) for name in "ab"]
    mutations = {"rate": [1, 2, 3]}
    analysis = tune.run(
        climb,
        config={"rate": tune.grid_search([1, 3]), "crashed": str(tmp_path / "crashed")},
        scheduler=PopulationBasedTraining(
            "training_iteration",
            perturbation_interval=2,
            hyperparam_mutations=mutations,
            synch=True,
        ),
        callbacks=[JsonlLoggerCallback(each.directory, **WATCHED) for each in trackers],
        resources_per_trial={"cpu": 1, "gpu": 1},
        storage_path=str(tmp_path),
        metric="score",
        mode="max",
        max_failures=1,
        reuse_actors=True,
        verbose=0,
    )
    for tracker in trackers:
        aborted, models = 0, []
        for run, trial in zip(tracker.runs(), sorted(analysis.trials, key=str), strict=True):
            files = tracker.files(run)
            said = re.findall(r"^(\w+_0000\d) (.*)", files["output.log"].decode(), re.MULTILINE)
            assert {name for name, _ in said} == {trial.trial_id}
            lines = [line for _, line in said]
            assert {f"at {step}" for step, _ in run.series["score"]} <= {*lines}
            assert {line for line in lines if line.startswith("has")} == {"has ***"}
            assert min(run.values("system/system_memory_usage_megabytes")) > 20
            aborted += lines.count("aborts")
            score = run.values("score")[-1]
            models += [(score, data) for name, data in files.items() if "registered" in name]
        assert (aborted, models) == (1, [(analysis.best_result["score"], b"6")])
    wait_until(lambda: watchers() == ["DEAD"])


def relapse(config):
    """Leads when it fails, and ends worse than the other once it is restored."""
    if config["name"] == "steady":
        helpers.report({"loss": 3}, checkpoint=30)
    elif not helpers.restored_step():
        print("before")
        helpers.report({"loss": 1}, checkpoint=10)
        raise ValueError("not yet")
    else:
        print("after")
        helpers.report({"loss": 5}, checkpoint=50)


def test_a_restored_sweep_in_remote_storage_names_tunes_winner_and_registers_the_best_result(
    tmp_path, s3, monkeypatch, capsys
):
    # The nodes are up already, so all that leads to the store is in its URI.
    options = f"endpoint_override={s3.url.removeprefix('http://')}&scheme=http&region={s3.region}"
    storage = f"s3://{s3.key_id}:{s3.secret_key}@{s3.new_bucket()}?{options}"
    tracker = Jsonl(tmp_path / "lines")
    for number, resume in enumerate([False, "AUTO+ERRORED"]):
        monkeypatch.setenv("RAY_TRACKERS_SPOOL_DIR", str(tmp_path / f"machine-{number}"))
        analysis = tune.run(
            relapse,
            name="sweep",
            config={"name": tune.grid_search(["relapses", "steady"])},
            callbacks=[JsonlLoggerCallback(tracker.directory, **WATCHED)],
            storage_path=storage,
            resume=resume,
            metric="loss",
            mode="min",
            raise_on_failed_trial=False,
            reuse_actors=True,
            verbose=0,
        )
    relapses, steady = map(tracker.files, tracker.runs())
    assert re.findall(r"^(before|after)$", relapses["output.log"].decode(), re.M) == [
        "before",
        "after",
    ]
    assert relapses["artifacts/registered_model/checkpoint_000000/state.txt"] == b"10"
    assert not [path for path in steady if "registered_model" in path]
    said = capsys.readouterr().err
    assert f"best trial: {analysis.best_trial}, loss = 3\n" in said
    assert "it has loss = 1, the best of any checkpoint or model, whereas the best trial" in said
