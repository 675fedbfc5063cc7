"""Tune's bookkeeping stays out of sight unless it is asked for."""

import json

import pytest

from ray_trackers.compare import compare
from ray_trackers.events.records import Result
from tests.support.run_files import base_values, journal, pair, write_lines
from tests.support.sweep_files import SweepFiles

BOOKKEEPING = "pid timestamp time_since_restore iterations_since_restore time_this_iter_s attempt"


@pytest.fixture(params=["Tune's files", "a journal", "a JsonlSink's files"])
def trials(request, tmp_path):
    sweep = SweepFiles(tmp_path, journals=["mlflow"] if request.param == "a journal" else [])
    made = [sweep.add({}, [2.0, 1.0], took=took) for took in (2.0, 3.0)]
    if request.param == "a JsonlSink's files":
        for trial in made:
            results = trial / "result.json"
            rows = [json.loads(line) | {"attempt": 1} for line in results.read_text().splitlines()]
            write_lines(trial / "metrics.jsonl", [{"step": n, **row} for n, row in enumerate(rows)])
            results.unlink()
    return made


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_people_see_the_metrics_and_the_time(trials, format):
    shown = compare(*trials).render(format).partition("<script")[0].rpartition("</style>")[2]
    assert "loss" in shown
    assert "4 s to 6 s (+50%)" in shown
    hidden = [*BOOKKEEPING.split(), "time_total_s", "training_iteration"]
    assert [name for name in hidden if name in shown] == []


def test_programs_still_get_the_counters(trials):
    counters = {"time_this_iter_s": 2.0, "time_total_s": 4.0, "training_iteration": 2}
    assert base_values(compare(*trials)) == {"loss": 1.0, **counters}


@pytest.mark.parametrize("name", ["time_since_restore", "time_total_s"])
def test_any_option_that_names_it_shows_it(trials, name):
    for option in ({"includes": [name]}, {"goals": {name: "min"}}, {"metric": name}):
        assert f"\n{name} " in compare(*trials, **option).render()
    assert not compare(*trials, fail_if_worse=[f"{name}:min:10%"]).passed


def test_outside_tune_such_names_are_the_users_own(tmp_path):
    values = {"attempt": 3, "done": 1}
    assert base_values(compare(*pair(tmp_path, values, values))) == values


def test_system_metrics_are_shown_only_if_included(tmp_path):
    sample = Result(time=0, number=2, step=9, scope="system", values={"system/cpu": 50})
    journal(tmp_path, [(1, {"loss": 1})], records=[sample])
    assert base_values(compare(tmp_path, tmp_path)) == {"loss": 1}
    assert base_values(compare(tmp_path, tmp_path, includes=["system"])) == {"system/cpu": 50}
