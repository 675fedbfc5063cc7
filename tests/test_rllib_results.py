"""The results here have the shapes that `algo.train()` gives on RLlib's new and old API stacks."""

import json

import numpy as np

from ray_trackers import Tracker
from tests.support.trackers import Jsonl


def result_of(iteration, **metrics):
    config = {
        "env": "CartPole-v1",
        "lr": 5e-05,
        "model": {"fcnet_hiddens": [256, 256]},
        "policy_mapping_fn": lambda agent: "default_policy",
        "callbacks": Tracker,
        "env_config": {"private": "hidden"},
    }
    times = {"time_this_iter_s": 2.5, "time_total_s": 2.5 * iteration, "time_since_restore": 2.5}
    ids = {"trial_id": "default", "pid": 1, "hostname": "node", "node_ip": "127.0.0.1"}
    state = {"done": False, "date": "2026-01-01_00-00-00", "timestamp": 1_767_225_600}
    counts = {"training_iteration": iteration, "iterations_since_restore": 1}
    return {"config": config, **times, **ids, **state, **counts, **metrics}


def new_stack(iteration):
    runners = {"episode_return_mean": np.float64(iteration * 10), "episode_len_max": np.int64(58)}
    return result_of(
        iteration, env_runners=runners, num_env_steps_sampled_lifetime=iteration * 200.0
    )


def test_a_result_is_charted_by_iteration_and_its_config_is_the_runs(tmp_path, mlflow_sqlite):
    options = {"goals": {"env_runners/episode_return_mean": "max"}, "excludes": ["*/private"]}
    with Tracker(tmp_path / "run", [mlflow_sqlite.sink()], **options) as tracker:
        for iteration in (4, 5):  # As after `algo.restore`.
            tracker.log(new_stack(iteration))

    run = mlflow_sqlite.only_run()
    assert run.series["env_runners/episode_return_mean"] == [(4, 40), (5, 50)]
    assert {key for key in run.series if not key.startswith(("env_runners/", "best"))} == {
        "num_env_steps_sampled_lifetime",
        "time_this_iter_s",
        "time_total_s",
        "training_iteration",
    }
    assert sorted(run.config) == [
        "env",
        "env_config",
        "lr",
        "model/fcnet_hiddens",
        "policy_mapping_fn",
    ]
    assert float(run.config["lr"]) == 5e-05


def test_the_step_is_the_given_one_or_else_the_samples_of_the_old_stack(tmp_path):
    old = result_of(1, timesteps_total=19200, hist_stats={"episode_reward": [1.0, 2.0, 4.0]})
    with Tracker(tmp_path) as tracker:
        tracker.scope("old").log(old)
        tracker.scope("new").log(new := new_stack(1), step=new["num_env_steps_sampled_lifetime"])
        tracker.log({"config": {"size": 3}, "training_iteration": 9, "done": 1})  # No result.

    run = Jsonl.read(tmp_path)
    assert run.series["old/hist_stats/episode_reward"] == [(19200, [1, 2, 4])]
    assert "config" in old  # The caller's result is left as it was.
    assert run.series["new/env_runners/episode_return_mean"] == [(200, 10)]
    assert (run.series["config/size"], run.series["done"]) == ([(0, 3)], [(0, 1)])
    config = json.loads((tmp_path / "run.json").read_text())["config_changes"]
    assert [config[key] for key in ("old/lr", "new/lr")] == [5e-05, 5e-05]
