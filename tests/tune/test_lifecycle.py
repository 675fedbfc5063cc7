"""Retries, pauses, and sweeps that Tune itself cuts short."""

import os
import time

import pytest
from ray import tune
from ray.tune.schedulers import HyperBandScheduler, PopulationBasedTraining

from ray_trackers import TrackerCallback
from tests.support.cluster import ON_ONE_ACTOR, report, restored_step
from tests.support.processes import logging_processes, supervisors, wait_until


@pytest.fixture
def both(mlflow_http, wandb_online):
    return mlflow_http, wandb_online


def callback_for(trackers, **options):
    return TrackerCallback([tracker.sink() for tracker in trackers], **options)


class Witness(tune.Callback):
    def __init__(self):
        self.results = {}

    def on_trial_result(self, trial, result, **info):
        point = result["training_iteration"], result["score"]
        self.results.setdefault(str(trial), []).append((*point, result["config"].get("rate")))


class Climber(tune.Trainable):
    def setup(self, config):
        self.score = 0

    def reset_config(self, new_config):
        self.score = 0
        return True

    def step(self):
        self.score += self.config["rate"]
        return {"score": self.score}

    def save_checkpoint(self, checkpoint_dir):
        return {"score": self.score}

    def load_checkpoint(self, checkpoint):
        self.score = checkpoint["score"]


def test_a_retry_is_a_second_attempt_in_the_same_run(sweep, both):
    def flaky(config):
        start = restored_step()
        for step in range(start + 1, 5):
            report({"loss": 10 * start + step}, checkpoint=step if step == 2 else None)
            if step == 3 and not start:
                raise RuntimeError("preempted")

    sweep(flaky, callback_for(both), max_failures=1)
    for tracker in both:
        run = tracker.only_run()
        assert run.series["loss"] == [(1, 1), (2, 2), (3, 3), (3, 23), (4, 24)]
        assert (run.status, run.values("attempt")) == ("finished", [1, 1, 1, 2, 2])
        assert b"preempted" in tracker.files(run)["error.txt"]


def population_based():
    mutations = {"rate": tune.uniform(1, 9)}
    return PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, hyperparam_mutations=mutations, synch=True
    )


def pb2():
    from ray.tune.schedulers.pb2 import PB2

    bounds = {"rate": [1, 9]}
    return PB2("training_iteration", perturbation_interval=2, hyperparam_bounds=bounds, synch=True)


def hyperband():
    return HyperBandScheduler(max_t=6, reduction_factor=2)


@pytest.mark.parametrize(
    "scheduler", [population_based, pytest.param(pb2, marks=pytest.mark.slow), hyperband]
)
def test_schedulers_that_pause_keep_one_run_for_each_trial(sweep, both, scheduler):
    witness, rates = Witness(), [1.0, 2.0, 4.0, 8.0]
    options = {"metric": "score", "mode": "max", "stop": {"training_iteration": 6}}
    options["resources_per_trial"] = {"cpu": 2}  # Two run while two are paused.
    config = {"rate": tune.grid_search(rates)}
    sweep(Climber, callback_for(both), witness, config=config, scheduler=scheduler(), **options)

    changed = {name for name, seen in witness.results.items() if len({p[2] for p in seen}) > 1}
    assert bool(changed) == (scheduler is not hyperband)
    for tracker in both:
        runs = tracker.runs()
        assert [(float(run.config["rate"]), run.status) for run in runs] == [
            (r, "finished") for r in rates
        ]
        for run in runs:
            seen = witness.results[run.name]
            assert run.series["score"] == [point[:2] for point in seen]
            assert run.values("config/rate")[-1:] == [seen[-1][2]] * (run.name in changed)


@pytest.mark.own_supervisor
def test_a_paused_trial_holds_no_process(sweep, jsonl):
    counts = []

    class PausesTheFirst(tune.schedulers.FIFOScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            is_first = trial.config["rate"] == 1 and result["training_iteration"] == 1
            return self.PAUSE if is_first else self.CONTINUE

        def choose_trial_to_run(self, tune_controller):
            first, *others = tune_controller.get_trials()
            is_its_turn = others and others[0].status == "TERMINATED"
            return first if is_its_turn and first.status == "PAUSED" else None

    class Counter(tune.Callback):
        def on_trial_result(self, trials, trial, result, **info):
            if trials[0].status == "PAUSED" and result["training_iteration"] == 3:
                [supervisor] = supervisors(os.getpid())
                counts.append(wait_until(lambda: len(logging_processes(supervisor)) == 1, 20))
            time.sleep(0.3)

    options = {"stop": {"training_iteration": 3}, "resources_per_trial": {"cpu": 4}}
    config = {"rate": tune.grid_search([1, 2])}
    sweep(
        Climber,
        callback_for([jsonl]),
        Counter(),
        config=config,
        scheduler=PausesTheFirst(),
        **options,
    )
    assert counts == [True]
    assert [run.values("score") for run in jsonl.runs()] == [[1, 2, 3], [2, 4, 6]]


def endless(config):
    for step in range(10_000):
        time.sleep(0.1)
        if config.get("fails") and step == 20:
            raise RuntimeError("diverged")
        report({"score": step})


def test_time_budget_closes_runs_as_interrupted(sweep, both):
    class FromTheFirstResult(tune.stopper.TimeoutStopper):
        """`time_budget_s` is this stopper, but may run out before a busy machine starts a trial."""

        has_result = False

        def __call__(self, trial_id, result):
            self.has_result = True
            return super().__call__(trial_id, result)

        def stop_all(self):
            return self.has_result and super().stop_all()

    witness = Witness()
    sweep(endless, callback_for(both), witness, stop=FromTheFirstResult(2))
    for run in (tracker.only_run() for tracker in both):
        assert run.status == "interrupted"
        assert run.series["score"] == [point[:2] for point in witness.results[run.name]]


def test_fail_fast_closes_the_other_runs_as_interrupted(sweep, both):
    config = {"fails": tune.grid_search([False, True])}
    sweep(endless, callback_for(both), config=config, fail_fast=True, raise_on_failed_trial=False)
    for tracker in both:
        assert [run.status for run in tracker.runs()] == ["interrupted", "failed"]


def test_a_result_is_visible_within_five_seconds(sweep, both, tmp_path):
    delays = []

    def waits(config):
        report({"score": 0})
        report({"score": 1})

    class Looker(tune.Callback):
        def on_trial_result(self, result, **info):
            start = time.monotonic()
            for tracker in both:
                wait_until(
                    lambda t=tracker: any(result["score"] in r.values("score") for r in t.runs())
                )
            delays.append(time.monotonic() - start)

    sweep(waits, callback_for(both), Looker())
    assert delays[1] < 5  # The first also waits for the SDKs to be imported.


@pytest.mark.own_supervisor
def test_few_processes_serve_many_running_trials(sweep, jsonl, tmp_path):
    peaks = []

    def waits_for_all(config):
        report({"score": 0})
        wait_until(lambda: sum(bool(run.values("score")) for run in jsonl.runs()) == 4)
        report({"score": 1})

    class Counter(tune.Callback):
        def on_step_end(self, **info):
            peaks.extend(len(logging_processes(each)) for each in supervisors(os.getpid()))

    sweep(waits_for_all, callback_for([jsonl], max_processes=1), Counter(), num_samples=4)
    assert [run.values("score") for run in jsonl.runs()] == [[0, 1]] * 4
    assert sorted(peaks)[int(0.9 * len(peaks))] <= 1  # One may still be exiting as the next starts.


def test_storage_that_takes_no_journal_costs_one_warning(sweep, both, warnings_shown, capfd):
    class Blocker(tune.Callback):
        """Root may write anywhere, but nobody can make a directory where a file is."""

        def on_trial_start(self, trial, **info):
            os.makedirs(trial.path, exist_ok=True)
            open(os.path.join(trial.path, ".ray_trackers"), "w").close()

    options = {"config": {"rate": 1}, "stop": {"training_iteration": 3}, "num_samples": 2}
    trials = sweep(Climber, Blocker(), callback_for(both), **options, **ON_ONE_ACTOR).trials
    assert [trial.last_result["score"] for trial in trials] == [3, 3]
    assert ["could not be written" in warning for warning in warnings_shown()] == [True]
    assert capfd.readouterr().err.count("6 lost") == 2
