"""`ray-trackers report` on what Tune and the callbacks really write."""

import shutil

import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

from ray_trackers import TrackerCallback
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.report.model import Importance
from ray_trackers.sinks import JsonlSink, TensorBoardSink
from ray_trackers.watch.watcher import SweepWatcher
from tests.support.reports import as_json, column


def climb(config):
    gain, steps = config["both"]
    if gain == 0:
        raise ValueError("no gain")
    for step in range(1, steps + 1):
        yield {"height": gain * step}


def test_a_sweep_reads_the_same_from_journals_and_from_tunes_files(sweep, tmp_path):
    seen, followed = [], []
    watcher = SweepWatcher(lambda: Checkout(tmp_path), None, None, lambda *_: Importance({}))

    class Watcher(tune.Callback):
        def on_trial_result(self, *_, **__):
            followed.append(watcher.refresh())
            if not seen and any((tmp_path / "sweep").glob("*/.ray_trackers")):
                seen.extend(
                    column(
                        as_json(tmp_path / "sweep", "--metric", "height", "--mode", "max"), "status"
                    )
                )

    # The second returns early by itself, and the scheduler stops the third.
    settings = [[2, 6], [9, 3], [1, 6], [0, 6]]
    sweep(
        climb,
        TrackerCallback([JsonlSink()]),
        TrackerCallback([TensorBoardSink()]),
        Watcher(),
        config={"both": tune.grid_search(settings)},
        metric="height",
        mode="max",
        scheduler=ASHAScheduler(max_t=6, grace_period=2, reduction_factor=2),
        max_concurrent_trials=1,
        raise_on_failed_trial=False,
    )
    assert "running" in seen
    ours = as_json(tmp_path / "sweep")
    assert column(ours, "stopped_by") == [None, None, "scheduler", None]
    assert [(each.state, each.problem) for each in followed] == [("running", None)] * len(followed)
    last = watcher.refresh()
    assert [trial.name for trial in last.report.trials] == column(ours, "name")
    assert [trial.status for trial in last.report.trials] == column(ours, "status")
    assert (last.state, [alert.kind for alert in last.alerts]) == ("finished", ["failure"])
    assert {(each.destination, each.is_pending) for each in last.backlogs} == {
        ("jsonl", False),
        ("tensorboard", False),
    }
    for home in list(tmp_path.rglob(".ray_trackers")):
        shutil.rmtree(home)
    for found in (ours, as_json(tmp_path / "sweep", "--mode", "max")):
        assert column(found, "value") == [27, 12, 2, None]
        assert column(found, "status") == ["finished", "finished", "stopped early", "failed"]
        assert column(found, "error") == [None, None, None, "ValueError: no gain"]
        assert found["notes"] == []


class Climber(tune.Trainable):
    height = 0

    def step(self):
        self.height += self.config["gain"]
        return {"height": self.height}

    def save_checkpoint(self, directory):
        return {"height": self.height}

    def load_checkpoint(self, state):
        self.height = state["height"]

    def reset_config(self, config):
        self.height = 0
        return True


@pytest.mark.slow
def test_a_tuner_with_pbt_gives_its_goal_and_its_lineage(sweep, tmp_path):
    mutations = {"gain": tune.uniform(1, 2)}
    scheduler = PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, hyperparam_mutations=mutations, synch=True
    )
    best = (
        tune.Tuner(
            Climber,
            param_space={"gain": tune.grid_search([0.001, 1.0])},
            tune_config=tune.TuneConfig("max", "height", scheduler=scheduler, reuse_actors=True),
            run_config=tune.RunConfig(
                "pbt", str(tmp_path), stop={"training_iteration": 5}, verbose=0
            ),
        )
        .fit()
        .get_best_result()
    )
    found = as_json(tmp_path / "pbt")
    assert (found["metric"], found["mode"], found["notes"]) == ("height", "max", [])
    assert found["trials"][0]["value"] == best.metrics["height"]
    assert found["trials"][0]["config"] == best.config
    first = found["lineage"][0]
    assert (first["source"][-5:], first["target"][-5:]) == ("00001", "00000")
