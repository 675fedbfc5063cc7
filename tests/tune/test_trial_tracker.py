import os
import time
from pathlib import Path

import numpy as np
import pytest
import ray
from ray import tune

from ray_trackers import Image, Text, TrackerCallback, trial_tracker
from ray_trackers.journal.lines import find_journals
from ray_trackers.journal.status import survey
from ray_trackers.sinks import Result, Sink
from ray_trackers.tune.trial_tracker import attached_kinds
from tests.support.cluster import ON_ONE_ACTOR, report
from tests.support.processes import wait_until
from tests.support.trackers import files_in

WEIGHTS = np.random.default_rng(0).bytes(9 << 20)


def test_batches_media_and_artifacts_reach_the_trials_own_run(sweep, mlflow_http, wandb_online):
    def train(config):
        run = trial_tracker()
        Path("model/empty").parent.mkdir(exist_ok=True)
        Path("model/empty").touch()
        Path("model/weights").write_bytes(WEIGHTS)
        run.log_artifact("model", type="model", aliases=["best"])
        run.log({"picture": Image(np.zeros((4, 4, 3))), "sample": Text("hello")}, step=7)
        run.set_tags({"phase": "warm"})
        run.update_config({"parameters": 12})
        report({"loss": 1})
        for batch in range(300):  # The last thing the trial does, and with no flush.
            run.scope("batch").log({"loss": config["n"] * 1000 + batch})

    callbacks = [TrackerCallback([tracker.sink()]) for tracker in (mlflow_http, wandb_online)]
    sweep(
        train, *callbacks, config={"n": tune.grid_search([0, 1, 2])}, resources_per_trial={"cpu": 2}
    )

    for tracker, weights in [(mlflow_http, "model/v0/weights"), (wandb_online, "model/weights")]:
        assert len(tracker.runs()) == 3
        for n, run in enumerate(tracker.runs()):
            assert run.series["batch/loss"] == [(batch, n * 1000 + batch) for batch in range(300)]
            assert (run.status, run.series["loss"]) == ("finished", [(1, 1)])
            assert (run.tags["phase"], int(run.config["parameters"])) == ("warm", 12)
            files = tracker.files(run)
            assert (files[weights], files[weights.replace("weights", "empty")]) == (WEIGHTS, b"")
            assert [name for name in files if "picture" in name and name.endswith(".png")]


def test_a_class_logs_from_setup_and_each_callback_keeps_its_excludes(
    sweep, jsonl, tensorboard, tmp_path
):
    class Logs(tune.Trainable):
        def setup(self, config):
            trial_tracker().log({"early": 1, "private": 31337, "bad": Image("missing.png")})

        def step(self):
            trial_tracker().log_artifact("missing")
            return {"done": True}

    hiding = TrackerCallback([jsonl.sink()], excludes=["private"])
    sweep(Logs, hiding, TrackerCallback([tensorboard.sink()]))

    assert (jsonl.only_run().values("early"), tensorboard.only_run().values("private")) == (
        [1],
        [31337],
    )
    [journal] = tmp_path.glob("sweep/*/.ray_trackers/jsonl")
    assert not [data for data in files_in(journal).values() if b"private" in data]
    [standing] = survey(journal)[0][0].deliveries
    assert sorted(reason.split(":")[0] for reason in standing.dropped) == ["'bad'", "'missing'"]


def test_with_no_callback_it_does_nothing_and_says_so_once(sweep):
    def train(config):
        import logging.handlers

        said = logging.handlers.BufferingHandler(10)
        logging.getLogger("ray_trackers").addHandler(said)
        assert attached_kinds() == set()
        for _ in range(3):
            with trial_tracker() as run:
                run.scope("batch").log({"loss": 1})
                run.log_artifact(os.devnull)
        return {"said": " | ".join(record.getMessage() for record in said.buffer)}

    said = sweep(train).trials[0].last_result["said"]
    assert (
        said
        == "ray_trackers: this sweep has no ray_trackers callback, so trial_tracker() logs nothing"
    )


def test_on_the_drivers_node_a_trial_needs_no_relay(sweep, jsonl, tensorboard):
    def train(config):
        kinds = attached_kinds()
        trial_tracker().log({"batch": 1})
        time.sleep(0.6)  # The driver looks for a wish four times a second.
        actors = ray.util.list_named_actors(all_namespaces=True)
        return {"kinds": sorted(kinds), "namespaces": [each["namespace"] for each in actors]}

    callbacks = [TrackerCallback([tracker.sink()]) for tracker in (jsonl, tensorboard)]
    result = sweep(train, *callbacks).trials[0].last_result
    assert (result["kinds"], "ray_trackers" in result["namespaces"]) == (
        ["jsonl", "tensorboard"],
        False,
    )


def test_what_a_stopped_function_logs_in_finally_lands_in_its_own_run(sweep, jsonl):
    def train(config):
        try:
            while True:
                report({"loss": 1})
        finally:
            time.sleep(config["seconds"])
            Path(name := f"model-{config['n']}").write_text(str(config["n"]))
            trial_tracker().log({"test_score": config["n"]})
            trial_tracker().log_artifact(name, "model")

    # By itself, Tune waits 2 s for a function before it reuses the actor, and else not at all.
    seconds = tune.sample_from(lambda config: 2.5 if config["n"] == 1 else 0.05)
    config = {"n": tune.grid_search([0, 1, 2]), "seconds": seconds}
    callback = TrackerCallback([jsonl.sink()], goals={"test_score": "max"})
    sweep(train, callback, config=config, stop={"training_iteration": 3}, **ON_ONE_ACTOR)

    landed = [
        (
            run.status,
            run.values("test_score"),
            jsonl.files(run)["artifacts/model/v0/" + f"model-{n}"],
        )
        for n, run in enumerate(jsonl.runs())
    ]
    assert landed == [("finished", [n], b"%d" % n) for n in range(3)]


def test_a_class_logs_a_large_model_in_cleanup_whatever_its_node_inherited(sweep, jsonl):
    class Saves(tune.Trainable):
        def setup(self, config):
            os.environ["OMPI_COMM_WORLD_RANK"] = "1"

        def step(self):
            trial_tracker().log({"batch": self.config["n"]})
            return {"done": True}

        def reset_config(self, config):
            trial_tracker().log({"reset": config["n"]})
            return True

        def cleanup(self):
            Path("weights").write_bytes(bytes(20 << 20))
            trial_tracker().log_artifact("weights")

    sweep(
        Saves,
        TrackerCallback([jsonl.sink()]),
        config={"n": tune.grid_search([0, 1])},
        **ON_ONE_ACTOR,
    )
    first, last = jsonl.runs()
    assert [
        (run.values("batch"), run.values("reset"), run.values("attempt")) for run in (first, last)
    ] == [
        ([0], [], [1]),
        ([1], [1], [1]),
    ]
    assert len(jsonl.files(last)["artifacts/weights/v0/weights"]) == 20 << 20


def test_a_task_that_outlives_its_trial_opens_the_run_again(sweep, jsonl, tmp_path):
    @ray.remote(num_cpus=0)
    class Evaluator:
        def keep(self, run):
            self.run = run

        def evaluate(self):
            self.run.log({"late": "hunter2 wins"})
            return self.run.flush()

    def train(config):
        if config["n"] == 0:
            return ray.get(evaluator.keep.remote(trial_tracker()), timeout=60)
        wait_until(lambda: [run.status for run in jsonl.runs()[:1]] == ["finished"])
        return {"landed": ray.get(evaluator.evaluate.remote(), timeout=60)}

    evaluator, callback = Evaluator.remote(), TrackerCallback([jsonl.sink()], excludes=["password"])
    config = {"n": tune.grid_search([0, 1]), "password": "hunter2"}
    sweep(train, callback, config=config, **ON_ONE_ACTOR)
    assert [(run.status, run.values("late"), run.values("landed")) for run in jsonl.runs()] == [
        ("finished", ["*** wins"], []),
        ("finished", [], [True]),
    ]


def test_tight_loops_and_a_trials_tasks_lose_nothing(sweep, tmp_path, monkeypatch):
    def train(config):
        run = trial_tracker()
        task = ray.remote(num_cpus=0)(lambda copy: copy.log({"n": config["n"]}))
        ray.get(task.remote(run.scope("task")), timeout=60)
        for number in range(100_000):
            run.log({"n": number})

    class Discards(Sink):
        def write(self, records):
            pass

    sweep(train, TrackerCallback([Discards()]), config={"n": tune.grid_search([0, 1])})
    for n, trial in enumerate(sorted(tmp_path.glob("sweep/train_*"))):
        [journal] = find_journals(trial)
        values = [record.values for record, _ in journal.read(only=Result)]
        assert [each["n"] for each in values if "n" in each] == list(range(100_000))
        assert [each["task/n"] for each in values if "task/n" in each] == [n]


def test_outside_a_trial_it_does_nothing(warnings_shown):
    assert attached_kinds() == set()
    trial_tracker().log({"loss": 1})
    assert trial_tracker().flush()
    assert ["outside a Tune trial" in text for text in warnings_shown()] == [True]


def test_tunes_metric_keeps_its_name_though_it_is_logged_first(sweep, jsonl):
    def train(config):
        run = trial_tracker()
        run.update_config({"lr": 0.2})
        run.log({"loss": 5, "timestamp": 0}, step=9)
        run.flush()
        report({"loss": 1})

    sweep(train, TrackerCallback([jsonl.sink()]), config={"lr": 0.1}, metric="loss", mode="min")

    series = jsonl.only_run().series
    assert (series["loss"], series["loss--logged"]) == ([(1, 1)], [(9, 5)])
    assert (series["timestamp--logged"], series["config/lr"]) == ([(9, 0)], [(1, 0.2)])


@pytest.mark.slow
@pytest.mark.shares_cluster
def test_event_files_are_followed_once_through_a_retry_and_an_early_stop(sweep, jsonl, tmp_path):
    def train(config):
        from tensorboard.summary import Writer

        directory = tmp_path / f"events-{config['n']}"
        is_retry = directory.exists()
        trial_tracker().follow_tensorboard(directory)
        writer = Writer(str(directory))
        try:
            writer.add_scalar("reward", config["n"], step=int(is_retry))
            if config["n"] == 0 and not is_retry:
                raise ValueError("once")
            report({"loss": 1})
        finally:
            writer.add_scalar("last", config["n"], step=int(is_retry))
            writer.close()

    options = {"config": {"n": tune.grid_search([0, 1, 2])}, "resources_per_trial": {"cpu": 2}}
    sweep(train, TrackerCallback([jsonl.sink()]), max_failures=1, stop={"loss": 1}, **options)
    for key in ("reward", "last"):
        assert [run.series[key] for run in jsonl.runs()] == [[(0, 0), (1, 0)], [(0, 1)], [(0, 2)]]
