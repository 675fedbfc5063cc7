"""What counts as a NaN, a stall or an outage, and how alike alerts are folded."""

import math
import pickle
from types import SimpleNamespace

import pytest

from ray_trackers import JsonlLoggerCallback, Tracker
from ray_trackers.alerts import outages
from ray_trackers.alerts.folding import Folding
from ray_trackers.common import limits
from ray_trackers.events.records import Alert, RunInfo, Tags
from ray_trackers.journal.alerts import read_alerts
from ray_trackers.journal.cursor import Cursor, CursorFile
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal, find_journals
from ray_trackers.recording import health
from ray_trackers.sinks import JsonlSink
from tests.support.plain_sweeps import PlainSweep
from tests.support.processes import wait_until


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for module in (health, outages):
        monkeypatch.setattr(module, "time", clock)
    return clock


def alerts_in(directory):
    return [(each.kind, each.run_name) for each in read_alerts(find_journals(directory))]


def test_with_no_option_a_nan_and_a_stall_get_one_line_each(tmp_path, console, clock):
    sweep = PlainSweep(tmp_path / "sweep", JsonlLoggerCallback(), ("score", "max"))
    diverged, hung, paused = (sweep.start(sweep.add(name)) for name in ("nan", "hung", "paused"))
    for score in [1.0, 2.0, *[math.nan] * 58]:
        clock.now += 1
        sweep.report(diverged, {"score": score})
        for trial in (hung, paused):
            sweep.report(trial, {"score": 1.0, "no_goal": math.nan})
    sweep.end(diverged)
    paused.status = "PAUSED"
    wait_until(
        lambda: sweep.step() or not sweep.callback._sweep.run_of(paused).recorder.health.is_live
    )
    clock.now += 75
    wait_until(lambda: console("stalled"))
    clock.now += 75
    sweep.finish()

    assert console("NaN") == ["ray_trackers: Trial nan: score is NaN at step 3"]
    assert console("stalled") == [
        "ray_trackers: Trial hung seems to have stalled. "
        "It has been silent for 75 s, far longer than is usual."
    ]
    assert alerts_in(tmp_path) == [("nan", "nan"), ("stall", "hung")]


def test_a_stop_for_nan_shares_its_line_and_is_not_held_against_a_retry(tmp_path, console):
    sweep = PlainSweep(tmp_path / "sweep", JsonlLoggerCallback(stop_on_nan=True))
    trial = sweep.start(sweep.add("a"))
    trial.stopping_criterion = own = {"training_iteration": 9}
    sweep.report(trial, {"loss": math.nan})
    assert trial.stopping_criterion == {"training_iteration": 0}
    assert console("NaN") == [
        "ray_trackers: Trial a: loss is NaN at step 1. "
        "It is stopped at its next result, if it has one."
    ]
    sweep.retry(trial)
    sweep.report(trial, {"loss": 1.0})
    assert trial.stopping_criterion == own

    sweep.report(trial, {"loss": math.nan})
    assert trial.stopping_criterion == {"training_iteration": 0}
    assert console("NaN")[1:] == [
        "ray_trackers: Trial a is stopped at its next result: loss is NaN"
    ]
    sweep.end(trial, failed=True)
    assert trial.stopping_criterion == own  # `restart_errored` copies it.
    sweep.finish()


def test_a_copy_of_a_tracker_with_no_goals_is_watched_by_its_losses(tmp_path, console):
    with Tracker(tmp_path / "run", [JsonlSink()]) as run:
        copy = pickle.loads(pickle.dumps(run)).scope("train")
        for loss in (1.0, 0.5, math.inf):
            copy.log({"loss": loss, "best_loss": math.inf, "loss_scale": math.nan})
        copy.alert("Reward collapsed", "It is 0")
    assert console("infinite") == ["ray_trackers: Run run: train/loss is infinite at step 2"]
    assert console("Reward") == ["ray_trackers: Run run: Reward collapsed. It is 0"]
    assert sorted(alerts_in(tmp_path)) == [("nan", "run"), ("user", "run")]


def test_a_continued_run_tells_of_a_nan_again_only_after_a_number(tmp_path):
    for losses, lines in [([1.0, math.nan], 1), ([math.nan], 1), ([1.0, math.nan], 2)]:
        with Tracker(tmp_path, [JsonlSink()]) as run:
            for loss in losses:
                run.log({"loss": loss})
        journal = next(find_journals(tmp_path))
        assert len([*journal.read(only=Alert)]) == lines


def test_rllibs_nan_before_the_first_episode_is_none():
    run = health.Health()
    run.goals = [key := "env_runners/episode_return_mean"]
    run.note({key: math.nan}, 1)
    assert (run.nan_key, run.take_non_finite()) == (None, None)
    run.note({key: 20.0}, 2)
    run.note({key: math.nan}, 3)
    assert (run.nan_key, run.take_non_finite()[2]) == (key, 3)


@pytest.mark.parametrize(
    ("waits", "usual_for_others", "patience"),
    [
        ([1, 1, 1], 0, 60),
        ([1, 1, 1], 3000, 60),
        ([20, 1, 100, 1], 0, 500),
        ([600, 0, 0], 0, 1200),  # Each epoch ends with three results at once.
        ([1], 0, 600),
        ([1], 90, 90),
        ([], 90, 90),
    ],
)
def test_a_stall_is_measured_by_the_runs_own_pace(clock, waits, usual_for_others, patience):
    (run := health.Health()).start()
    for seconds in waits:
        clock.now += seconds
        run.note({}, 0)
    clock.now += patience
    assert run.take_stall(usual_for_others) is None
    clock.now += 1
    assert [run.take_stall(usual_for_others) for _ in range(2)] == [patience + 1, None]


def test_an_outage_is_told_once_it_has_lasted_and_once_only(tmp_path, clock):
    (journal := Journal(tmp_path)).create(RunInfo(key="k", id="i", name="n", started=0))
    check = outages.OutageCheck(destination := Destination("mlflow", "mlflow", {}))
    (file := CursorFile(journal, destination.id)).path.parent.mkdir()

    def after(seconds, **cursor):
        clock.now += seconds
        file.save(Cursor(**cursor))
        return check.new_outage(journal)

    assert [after(0), after(600), after(10, error="503")] == [None] * 3
    assert [after(60, error="503"), after(600, error="503")] == ["503", None]
    assert after(10, offset=(size := journal.size())) is None
    journal.append(Tags(time=0, values={}))
    assert [after(60, offset=size, error="502") for _ in range(2)] == [None, "502"]


def test_alike_alerts_come_as_ever_rarer_counts(clock):
    sent = []
    folding = Folding(sent.append, clock.monotonic)
    for number in range(100):
        folding.add(Alert(time=0, kind="failure", title="failed", run_name=f"t{number}"), "oom")
        clock.now += limits.ALERT_QUIET_SECONDS / 10
        folding.flush()
    folding.flush(everything=True)
    counts = [f"{count} more like this: failed" for count in (9, 20, 40, 30)]
    assert [each.title for each in sent] == ["failed", *counts]
    assert sent[1].text == "From t1, t2, t3, t4, t5 and others.\n"


def test_a_flood_of_different_alerts_is_counted_too(clock):
    sent = []
    folding = Folding(sent.append, clock.monotonic)
    for number in range(1000):
        folding.add(Alert(time=0, kind="user", title=f"step {number}"), f"step {number}")
    clock.now += 60
    folding.flush()
    assert [each.title for each in sent] == [
        *(f"step {number}" for number in range(11)),
        "989 more alerts, the last of them: step 999",
    ]
