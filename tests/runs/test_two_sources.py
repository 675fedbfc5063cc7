"""A run that both reports to Ray and logs: its series' names, its goals and its config."""

import time
from collections import defaultdict

import pytest

from ray_trackers import Tracker
from ray_trackers.channel import messages
from ray_trackers.events import records
from ray_trackers.events.flattening import Flat
from ray_trackers.events.routing import Router
from ray_trackers.journal.lines import Journal, to_json
from ray_trackers.recording.followed import FlatEvent
from ray_trackers.runs.host import RunHost, new_info
from ray_trackers.runs.hosted_run import HostedRun
from ray_trackers.runs.settings import Settings
from ray_trackers.sinks import JsonlSink
from ray_trackers.sinks.destinations import prepare_sinks


class Trial(HostedRun):
    def report(self, **metrics):
        self.record(*self.route(metrics))

    def log(self, values, step):
        self.messages.handle(messages.Logged(Flat(values), step, "", time.time()))

    def log_encoded(self, values, step, *, is_new=True):
        row = time.time(), step, "", to_json(values).encode(), values if is_new else None
        assert self.messages.take("worker", [row])

    def series(self):
        found = defaultdict(list)
        for result, _ in self.recorder.journal.read(only=records.Result):
            for key, value in result.values.items():
                found[key].append((result.step, value))
        found.pop("attempt", None)
        return found


@pytest.fixture
def start(tmp_path):
    """Start or restore a sweep, and return a function that opens its trials."""
    hosts = []

    def start(**options):
        settings = Settings.from_options(options)
        router = Router(settings.selection, settings.step_key)
        hosts.append(host := RunHost(prepare_sinks([JsonlSink()]), settings, router))
        host.recorder(Journal.of(tmp_path, "j"), new_info("sweep", kind="sweep"), {})

        def trial(name, **config):
            info = new_info(name, kind="trial", config=config)
            return Trial(
                host, host.recorder(Journal.of(tmp_path / name, "j"), info, settings.goals)
            )

        return trial

    yield start
    for host in hosts:
        host.session.stop()
        host.close()


@pytest.mark.parametrize("log", [Trial.log, Trial.log_encoded])
@pytest.mark.parametrize("first", ["report", "announcement", "log"])
def test_all_trials_name_a_key_of_both_sources_alike(start, warnings_shown, first, log):
    trial = start()
    a, b = trial("a"), trial("b")
    if first == "report":
        a.report(loss=1)
    elif first == "announcement":
        a.messages.handle(messages.Announced(["loss"]))
    log(a, {"loss": 5, "lr": 7}, 9)
    if first != "report":
        a.report(loss=1)
    b.report(loss=1)
    log(b, {"loss": 5, "lr": 7}, 9)
    assert len([text for text in warnings_shown() if "different x axes" in text]) == 1
    c = start()("c")  # After a restore, and before any earlier trial is opened.
    log(c, {"loss": 5, "lr": 7}, 9)
    c.report(loss=1)

    reported, logged = ("loss--reported", "loss") if first == "log" else ("loss", "loss--logged")
    expected = {reported: [(1, 1)], logged: [(9, 5)], "lr": [(9, 7)]}
    assert [each.series() for each in (a, b, c)] == [expected] * 3


def test_a_restored_run_knows_the_source_of_each_key(start):
    before = start()("a")
    before.report(loss=1)
    before.log({"lr": 2}, 9)
    run = start()("a")
    run.log({"loss": 3}, 19)
    run.report(lr=4)
    assert run.series().keys() == {"loss", "loss--logged", "lr", "lr--reported"}


def test_only_whole_keys_of_an_encoded_row_are_renamed(start):
    run, odd = start()("a"), 'é"(\\'
    run.report(**{"loss": 1, odd: 1})
    values = {"loss": 2, "val_loss": 3, 'a"loss': 4, "note": ',"loss":', odd: 5}
    run.log_encoded(values, 8)
    run.log_encoded(values, 9, is_new=False)
    assert {key: points[-1][1] for key, points in run.series().items() if len(points) == 2} == {
        "loss--logged": 2,
        "val_loss": 3,
        'a"loss': 4,
        "note": ',"loss":',
        f"{odd}--logged": 5,
    }


def test_a_goal_is_judged_by_its_reports_even_if_it_was_logged_first(start, warnings_shown):
    run = start(goals={"loss": "min"})("a")
    run.log_encoded({"loss": 0.1}, 9)
    assert run.recorder.history.summary["best/loss"] == 0.1
    run.report(loss=2)
    run.log_encoded({"loss": 0.2}, 19)
    run.report(loss=3)
    assert run.recorder.history.summary == {"best/loss": 2, "best_step/loss": 1}
    assert run.series()["loss--logged"] == [(19, 0.2)]
    assert "those points stay" in warnings_shown()[0]


def test_values_from_event_files_are_a_third_source(start):
    run = start()("a")
    run.report(loss=1)
    run.log({"loss": 2, "lr": 3}, 9)
    event = FlatEvent("file", 10, 500, time.time(), Flat({"loss": 4, "lr": 5}))
    run.messages.handle(messages.Followed(events=[event], hparams={}, scope=""))
    assert run.series() == {
        "loss": [(1, 1)],
        "loss--logged": [(9, 2)],
        "lr": [(9, 3)],
        "loss--tensorboard": [(500, 4)],
        "lr--tensorboard": [(500, 5)],
    }


def test_reports_on_the_loggers_own_axis_share_its_series(start):
    run = start(step_key="step")("a")
    run.log({"loss": 1}, 9)
    run.report(loss=2, step=10)
    assert run.series()["loss"] == [(9, 1), (10, 2)]


@pytest.mark.parametrize("goal", ["eval_loss", "eval/loss"])
def test_a_goal_that_the_other_source_spells_differently_is_awaited(start, warnings_shown, goal):
    run = start(goals={goal: "min"})("a")
    run.log_encoded({"train/loss": 1}, 1)
    steps = [lambda: run.log_encoded({"eval/loss": 1}, 2), lambda: run.report(eval_loss=1)]
    for step in steps if goal == "eval_loss" else steps[::-1]:
        step()
    run.host.expectations.finish()
    assert warnings_shown() == []


def test_an_update_of_a_trials_config_holds_until_the_scheduler_changes_it(start):
    run = start()("a", lr=0.1)
    run.messages.handle(messages.Configured({"lr": 0.2}))
    for scheduled in (0.1, 0.3):
        run.recorder.config({"lr": scheduled})
        run.report(loss=1)
    run.messages.handle(messages.Configured({"lr": 0.4}))
    run.messages.finish()
    assert run.series()["config/lr"] == [(1, 0.2), (2, 0.3), (2, 0.4)]
    changes = [change for change, _ in run.recorder.journal.read(only=records.Config)]
    assert [change.added for change in changes] == [{"lr": 0.2}, {}, {"lr": 0.4}]


def test_a_trackers_changed_config_is_charted_and_wandb_follows(mlflow_sqlite, wandb_online):
    sinks = [mlflow_sqlite.sink(), wandb_online.sink()]
    with Tracker("run", sinks, config={"lr": 0.1, "optimizer": {"a": 1, "b": 2}}) as run:
        run.update_config({"lr": 0.2})
        run.log({"loss": 1})
        run.log({"loss": 2})
        run.update_config({"lr": 0.3, "optimizer": {"a": 3, "b": 2}})

    in_mlflow, in_wandb = mlflow_sqlite.only_run(), wandb_online.only_run()
    for landed in (in_mlflow, in_wandb):
        assert landed.series["config/lr"] == [(0, 0.2), (1, 0.3)]
        assert landed.series["loss"] == [(0, 1), (1, 2)]
    assert (in_mlflow.config["lr"], in_wandb.config["lr"]) == ("0.1", 0.3)
    assert in_wandb.config["optimizer"] == {"a": 3, "b": 2}
