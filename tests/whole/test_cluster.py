"""A real cluster of two nodes, with the driver on one and the trials on the other."""

import pytest
import ray
from ray import tune
from ray.cluster_utils import Cluster

from ray_trackers import TrackerCallback, trial_tracker
from tests.support.cluster import report
from tests.support.processes import wait_until

pytestmark = pytest.mark.system


@pytest.fixture(scope="module", autouse=True)
def two_nodes():
    head = {"num_cpus": 0, "resources": {"head": 1}, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        ray.init(cluster.address)  # First, or an older Ray may put the driver on either node.
        cluster.add_node(num_cpus=2)
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()


def train(config):
    trial_tracker().set_tags({"node": ray.get_runtime_context().get_node_id()})
    for step in range(config["steps"]):
        trial_tracker().scope("batch").log({"loss": step})
        report({"loss": step}, checkpoint=step if step < 3 else None)


def run_sweep(sinks, storage, steps=3):
    callback = TrackerCallback(sinks, upload_checkpoints=True)
    options = {"storage_path": str(storage), "checkpoint_config": {"num_to_keep": 1}, "verbose": 0}
    tune.run(train, config={"steps": steps}, num_samples=2, callbacks=[callback], **options)
    return ray.get_runtime_context().get_node_id()


@ray.remote(resources={"head": 0.1}, num_cpus=0)
class Driver:
    def run(self, *arguments):
        return run_sweep(*arguments)


@pytest.mark.parametrize("in_actor", [False, True])
def test_trials_and_checkpoints_on_the_other_node(mlflow_http, wandb_online, tmp_path, in_actor):
    sinks = [mlflow_http.sink(), wandb_online.sink()]
    if in_actor:  # Pickling drops the key, as it does under Ray Client.
        variables = {"env_vars": {"WANDB_API_KEY": wandb_online.server.api_key}}
        driver = Driver.options(runtime_env=variables).remote()
        node = ray.get(driver.run.remote(sinks, tmp_path), timeout=120)
    else:
        node = run_sweep(sinks, tmp_path)

    for tracker in (mlflow_http, wandb_online):
        assert len(tracker.runs()) == 2
        for run in tracker.runs():
            assert (run.status, run.values("loss")) == ("finished", [0, 1, 2])
            assert (run.values("batch/loss"), run.tags["node"] == node) == ([0, 1, 2], False)
            assert b"2" in tracker.files(run).values()


def test_runs_are_closed_when_the_drivers_actor_is_killed(jsonl, tmp_path):
    driver = Driver.remote()
    driver.run.remote([jsonl.sink()], tmp_path, 10**9)
    wait_until(lambda: len(list(jsonl.directory.glob("*/metrics.jsonl"))) == 2)
    ray.kill(driver)
    wait_until(lambda: [run.status for run in jsonl.runs()] == ["interrupted"] * 2)
