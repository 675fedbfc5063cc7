"""The closing line, the sweep's run, the model, `report` and `compare` name the same winner."""

import contextlib
import io
import math
import re
import tempfile
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from ray_trackers import JsonlLoggerCallback, load
from ray_trackers.compare import compare
from ray_trackers.ranking.rule import Objective, Score
from ray_trackers.ranking.standings import Standings
from tests.support.plain_sweeps import PlainSweep
from tests.support.reports import as_json
from tests.support.winners import registered, sweep_runs

NAMES = "cabd"
VALUES = st.sampled_from([1.0, 2.0, 3.0, -math.inf, math.nan, None])
REPORT = st.tuples(st.just("report"), st.sampled_from(NAMES), VALUES, st.booleans())
MISHAP = st.tuples(st.sampled_from(["retry", "perturb", "fail", "restore"]), st.sampled_from(NAMES))
EVENTS = st.lists(st.one_of(REPORT, REPORT, REPORT, MISHAP), min_size=8, max_size=30)


def play(sweep, events):
    """Return every result that had a number: its trial, value, step, config and weights."""
    trials = {name: sweep.add(name, lr=0) for name in NAMES}
    for trial in trials.values():
        sweep.start(trial)
    results = []
    for number, (action, name, *details) in enumerate(events, start=1):
        if (trial := trials[name]).status == "ERROR":
            continue
        if action == "report":
            value, weights = details[0], f"weights {number}" if details[1] else None
            sweep.report(trial, {"loss": value}, weights)
            if value is not None:
                results.append((name, value, trial.iteration, trial.config, weights))
        elif action == "retry":
            sweep.retry(trial)
        elif action == "perturb":
            trial.config = {"lr": number}
        elif action == "fail":
            sweep.end(trial, failed=True)
        else:
            sweep.restore()
            for each in trials.values():
                if each.status != "ERROR":
                    sweep.start(each)
    for trial in trials.values():
        if trial.status != "ERROR":
            sweep.end(trial)
    sweep.finish()
    return results


def best_of(results, mode):
    """`min` takes the first of equals, so within a trial the earliest."""
    numbers = [each for each in results if not math.isnan(each[1])]
    sign = 1 if mode == "min" else -1
    return min(numbers, key=lambda each: (sign * each[1], each[0]), default=None)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(EVENTS, st.sampled_from(["min", "max"]), st.booleans())
@example([("report", "a", math.nan, True)], "min", True)
@example([("report", "a", 1.0, False), ("retry", "a"), ("report", "a", 2.0, False)], "min", True)
def test_all_five_agree_with_a_plain_calculation(events, mode, is_goal):
    with (
        # After a restore, the earlier callback may still be delivering in the background.
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        directory = Path(scratch, "sweep")
        callback = JsonlLoggerCallback(
            register_model="m", goals={"loss": mode} if is_goal else None
        )
        results = play(PlainSweep(directory, callback, ("loss", mode)), events)
        assert "goes on after an error" not in said.getvalue()

        last = {each[0]: each for each in results}.values()
        best = best_of(results if is_goal else last, mode)
        model = best_of([each for each in results if each[4]], mode)
        lines = re.findall(r"best trial: (\w+), loss = (\S+)", said.getvalue())
        [parent] = sweep_runs(directory)
        if model:
            [(metadata, weights)] = registered(directory)
            found = metadata["run"], metadata["value"], metadata["config"], weights
            assert found == (model[0], model[1], model[3], model[4])
        else:
            assert all(metadata["value"] is None for metadata, _ in registered(directory))
        if best is None:
            assert (lines, parent.tags.get("best_trial", "")) == ([], "")
            assert not results or load(directory).best is None
            return

        name, value, step, config, weights = best
        assert lines == [(name, f"{value:g}")]
        named = (
            parent.tags["best_trial"],
            parent.summary["best/loss"],
            parent.tags["best_config/lr"],
        )
        assert named == (name, value, config["lr"])
        first = as_json(directory)["trials"][0]
        assert (first["name"], first["step"], first["config"]) == (name, step, config)
        compared = compare(directory, directory, at="best" if is_goal else "last")
        assert compared.base.path.name == name
        assert [row.base for row in compared.metrics if row.name == "loss"] == [value]
        winner = load(directory).best
        assert (winner.name, winner.value) == (name, value)
        assert (winner.checkpoint and Path(winner.checkpoint, "weights").read_text()) == weights
        if model:
            assert ("the best of any checkpoint" in said.getvalue()) == (model[:2] != best[:2])


@given(st.lists(st.tuples(st.sampled_from(NAMES), VALUES, st.booleans())))
def test_the_leader_is_right_as_scores_rise_and_fall(changes):
    standings, latest = Standings(Objective("loss", "min", "last")), {}
    for name, value, is_asked in changes:
        standings.set(name, name, None if value is None else Score(value, 0))
        latest[name] = name, math.nan if value is None else value
        if is_asked:
            leader = standings.leader
            assert (leader and (leader.name, leader.score.value)) == best_of(latest.values(), "min")
