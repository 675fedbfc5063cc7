"""Who stopped a trial: a person, `stop_on_nan` or the scheduler. And a real sweep's alerts."""

import math

import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler, HyperBandScheduler

from ray_trackers import TrackerCallback, trial_tracker
from ray_trackers.sync.stopping import stop_trial
from tests.support.cluster import ON_ONE_ACTOR
from tests.support.processes import wait_until
from tests.support.receiver import TOKEN
from tests.support.trackers import files_in

pytestmark = [pytest.mark.slow, pytest.mark.shares_cluster]


class Scripted(tune.Trainable):
    """Each name in turn scores better, apart from "weak"."""

    def step(self):
        name, step = self.config["name"], self.iteration + 1
        if name == "broken":
            trial_tracker().alert("About to fail")
            raise ValueError("no such column")
        loss = math.nan if name == "nan" else self.config["losses"][name]
        return {"loss": loss, "done": name == "gives-up" and step == 2}

    def reset_config(self, new_config):
        return True

    def save_checkpoint(self, checkpoint_dir):
        return {}

    def load_checkpoint(self, checkpoint):
        pass


class Person(tune.Callback):
    """Asks to stop a trial after its second result, and holds Tune until that has been heard."""

    def __init__(self, directory, callback):
        self.directory, self.callback = directory, callback

    def on_trial_result(self, trial, result, **info):
        if (str(trial), result["training_iteration"]) == ("unwanted", 2):
            stop_trial(str(self.directory), trial.trial_id)
            wait_until(lambda: self.callback.on_step_end(0, []) or trial.stopping_criterion)


def named_by_config(losses):
    return {
        "config": {"name": tune.grid_search([*losses]), "losses": losses},
        "trial_name_creator": lambda trial: trial.config["name"],
        "metric": "loss",
        "mode": "min",
    }


def endings(tracker):
    return {
        run.name: (len(run.values("loss")), run.tags.get("stopped_by")) for run in tracker.runs()
    }


def test_each_stopped_trial_says_who_stopped_it(
    sweep, tmp_path, mlflow_sqlite, jsonl, receiver, capsys
):
    losses = {"whole": 5, "weak": 9, "unwanted": 4, "nan": 0, "gives-up": 3, "by-stopper": 2}
    losses |= {"broken": 0}
    first = TrackerCallback([mlflow_sqlite.sink()], stop_on_nan=True)
    second = TrackerCallback([jsonl.sink()], alerts=[receiver.url])
    sweep(
        Scripted,
        first,
        second,
        Person(tmp_path / "sweep", first),
        scheduler=ASHAScheduler(max_t=6, grace_period=4, reduction_factor=2),
        stop=lambda _, result: result["loss"] == 2,
        raise_on_failed_trial=False,
        **named_by_config(losses),
        **ON_ONE_ACTOR,
    )
    ending = receiver.wait_for("Sweep sweep finished")["message"]

    for tracker in (mlflow_sqlite, jsonl):
        assert endings(tracker) == {
            "whole": (6, None),
            "weak": (4, "scheduler"),
            "unwanted": (3, "person"),
            "nan": (2, "stop_on_nan"),
            "gives-up": (2, None),
            "by-stopper": (1, None),
            "broken": (0, None),
        }
        runs = {run.name: run for run in tracker.runs()}
        assert runs["unwanted"].status == "finished"
        assert runs["unwanted"].tags["stop_reason"].startswith("ray-trackers stop")
        assert runs["weak"].tags["stop_reason"] == "AsyncHyperBandScheduler"
    assert capsys.readouterr().err.count("Trial nan: loss is NaN at step 1") == 1
    titles = ["Trial nan: loss is NaN at step 1", "About to fail", "Trial broken failed"]
    assert receiver.titles[:-1] == titles
    assert "ValueError: no such column" in receiver.messages[2]["message"]
    assert "7 trials, of which 1 failed\nbest trial: by-stopper, loss = 2" in ending
    assert TOKEN.encode() not in b"".join(files_in(tmp_path / "sweep").values())


class HyperBandThatEnds(HyperBandScheduler):
    """Ray's leaves a trial paused for ever if it is still saving when its bracket finishes."""

    def choose_trial_to_run(self, tune_controller):
        for trial in tune_controller.get_trials():
            if trial.status == "PAUSED" and trial.last_result["training_iteration"] == 3:
                tune_controller.stop_trial(trial)
        return super().choose_trial_to_run(tune_controller)


def test_a_trial_that_hyperband_stops_while_it_is_paused_is_tagged(sweep, jsonl):
    scheduler = HyperBandThatEnds(max_t=3, reduction_factor=3)
    losses = {"best": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5}
    sweep(Scripted, TrackerCallback([jsonl.sink()]), scheduler=scheduler, **named_by_config(losses))
    found = endings(jsonl).values()
    assert {stopped_by for _, stopped_by in found} == {"scheduler", None}
    assert all((results < 3) == (stopped_by == "scheduler") for results, stopped_by in found)


def test_an_error_that_tune_raises_fails_its_trial_and_the_sweep(sweep, jsonl, receiver):
    callback = TrackerCallback([jsonl.sink()], alerts=[receiver.url])
    with pytest.raises(ValueError, match="no such column"):
        sweep(Scripted, callback, fail_fast="raise", **named_by_config({"broken": 0}))
    ending = receiver.wait_for("Sweep sweep failed")["message"]
    assert "1 trial, of which 1 failed\nTune raised ValueError: no such column" in ending
    assert "Trial broken failed" in receiver.titles
    assert jsonl.only_run().status == "failed"
