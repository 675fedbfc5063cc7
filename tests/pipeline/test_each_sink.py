"""What every sink must do, checked by reading the tracker's own store."""

import math
import random
import time

import pytest

from ray_trackers import Tracker
from ray_trackers.journal.status import survey
from tests.pipeline.troubled import times_acted, troubled
from tests.support.processes import run_command
from tests.support.trackers import WANDB_KEY

ODD_KEYS = ["acc@5", "acc_5", "loss (val)", "a//b", "../up", "é", "x" * 300]


@pytest.fixture(
    params=[
        ("jsonl", "tensorboard", "mlflow_sqlite", "mlflow_http", "wandb_offline"),
        ("wandb_online",),  # A process holds one W&B sink.
    ],
    ids=["local", "online"],
)
def together(request):
    """Trackers that share one run's processes."""
    return [request.getfixturevalue(name) for name in request.param]


def standings(directory):
    [run], problems = survey(directory)
    assert not problems
    return run.deliveries


def test_a_run_lands_whole_and_continues_when_opened_again(together, tmp_path):
    start = time.time()
    options = {"name": "first", "config": {"lr": 0.5, "lr (head)": 2}, "goals": {"loss": "min"}}
    sinks = [each.sink() for each in together]
    with Tracker(tmp_path / "run", sinks, **options) as tracker:
        tracker.log({"loss": 3.0, "net": {"depth": 2}, "diverged": math.nan}, step=10)
        tracker.log({"loss": 1.0, **{key: 100 + n for n, key in enumerate(ODD_KEYS)}}, step=20)
    logged = time.time()
    with Tracker(tmp_path / "run", sinks, **options) as tracker:
        tracker.log({"loss": 2.0}, step=15)

    for run in (each.only_run() for each in together):
        assert (run.name, run.status, float(run.config["lr"])) == ("first", "finished", 0.5)
        assert run.series["loss"] == [(10, 3.0), (20, 1.0), (15, 2.0)]
        assert run.series["net/depth"] == [(10, 2)]
        assert math.isnan(float(*run.values("diverged")))
        assert run.summary["best/loss"] == 1.0
        assert start - 0.01 <= run.times["loss"][0] <= logged <= run.times["loss"][2] + 0.01
        odd = [points[0][1] for points in run.series.values() if points[0][1] in range(100, 200)]
        assert sorted(odd) == list(range(100, 100 + len(ODD_KEYS)))
    assert [(s.pending, s.dropped) for s in standings(tmp_path)] == [(False, {})] * len(together)


def test_errors_of_every_kind_cost_only_the_bad_value(together, tmp_path, warnings_shown):
    plans = {each: tmp_path / f"plan-{number}" for number, each in enumerate(together)}
    sinks = [troubled(each, plan, {0: "transient", 4: "odd"}) for each, plan in plans.items()]
    tracker = Tracker(tmp_path / "run", sinks)
    for step in range(20):
        tracker.log({"loss": step, **({"poison": 1} if step in (3, 11) else {})})
    tracker.close("failed")

    for each, standing in zip(together, standings(tmp_path), strict=True):
        run = each.only_run()
        assert times_acted(plans[each]) == 2
        assert (run.status, run.values("loss")) == ("failed", list(range(20)))
        assert "poison" not in run.series
        assert standing.dropped == {"'poison': it is poison": 2}
    assert sum("poison" in warning for warning in warnings_shown()) == len(together)


def test_a_fatal_error_stops_the_sink_and_keeps_the_journal(together, tmp_path, warnings_shown):
    sinks = [
        troubled(each, tmp_path / f"plan-{n}", {0: "fatal"}) for n, each in enumerate(together)
    ]
    with Tracker(tmp_path / "run", sinks) as run:
        run.log({"loss": 1})
    assert [text.endswith("stopped: fatal") for text in warnings_shown()] == [True] * len(together)
    assert {(s.cursor.stopped, s.pending_results) for s in standings(tmp_path)} == {(True, 1)}

    run_command("sync", tmp_path, WANDB_API_KEY=WANDB_KEY)
    assert [each.only_run().series["loss"] for each in together] == [[(0, 1)]] * len(together)
    assert not any(standing.pending for standing in standings(tmp_path))


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3, 4))])
def test_kills_at_random_points_deliver_each_result_once(each_tracker, tmp_path, seed):
    dice = random.Random(f"{seed} {type(each_tracker).__name__}")
    plan = dict.fromkeys(dice.sample(range(20), 5), "kill")
    reported = [(dice.randrange(50), float(number)) for number in range(700)]
    breaks = dice.sample(range(len(reported)), 3)
    (tmp_path / "file.txt").write_text("an artifact ends a batch")
    with Tracker(tmp_path / "run", [troubled(each_tracker, tmp_path / "plan", plan)]) as tracker:
        for number, (step, value) in enumerate(reported):
            tracker.log({"value": value}, step)
            if number in breaks:
                tracker.log_artifact(tmp_path / "file.txt")

    run = each_tracker.only_run()
    assert times_acted(tmp_path / "plan") == 5
    assert sorted(run.series["value"], key=lambda point: point[1]) == reported
    assert run.status == "finished"
    assert [standing.cursor.artifacts for standing in standings(tmp_path)] == [3]
    assert not list(tmp_path.glob("run/.ray_trackers/*/snapshots/*"))
