import math

import pytest

from ray_trackers.compare import CompareError, compare
from tests.support.run_files import journal, tune_trial, write


@pytest.fixture
def sweep(tmp_path):
    courses = {"diverged": [0.2, math.nan], "overfit": [0.1, 0.9], "steady": [0.6, 0.5], "x": []}
    for name, losses in courses.items():
        tune_trial(tmp_path / name, [{"loss": loss, "gap": loss} for loss in losses])
    return tmp_path


@pytest.mark.parametrize(
    ("options", "winner", "selection"),
    [
        ({"metric": "gap", "mode": "min"}, "steady", "lowest last gap of 4 trials"),
        ({"metric": "loss", "mode": "max"}, "overfit", "highest last loss of 4 trials"),
        ({"metric": "loss"}, "steady", "lowest last loss of 4 trials"),
        ({"metric": "loss", "at": "best"}, "overfit", "lowest best loss of 4 trials"),
    ],
)
def test_the_best_trial_stands_for_the_sweep(sweep, options, winner, selection):
    side = compare(sweep, sweep / "diverged", **options).base
    assert (side.path, side.name, side.selection) == (sweep / winner, winner, selection)


def test_trials_that_cannot_be_ranked_are_named(sweep):
    [note] = compare(sweep, sweep, metric="loss").notes
    assert note.endswith("whose loss is missing or NaN: diverged, x")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "holds 4 runs. Say which is best with --metric .* gap, loss"),
        ({"metric": "gap"}, "is a lower or a higher gap better"),
        ({"metric": "los", "mode": "min"}, "no trial has a value for 'los'. Did you mean: loss"),
        ({"mode": "min"}, "--mode needs --metric"),
    ],
)
def test_a_sweep_is_never_ranked_by_a_guess(sweep, options, cause):
    with pytest.raises(CompareError, match=cause):
        compare(sweep, sweep, **options)


def test_the_notes_of_losing_trials_are_summed_up(tmp_path):
    for loss in range(3):
        write(tmp_path / str(loss) / "result.json", f'{{"loss": {loss}}}\n{{"lo')
    winner, others = compare(tmp_path, tmp_path, metric="loss").notes
    assert winner.startswith(f"{tmp_path}/0/result.json, line 2")
    assert f"2 of the other trials had notes too, such as: {tmp_path}/1/result.json" in others


def test_our_own_sweep_is_ranked_by_its_one_goal(tmp_path):
    journal(tmp_path, [], kind="sweep")
    for name, gap in {"a": 1, "b": 3, "c": 2}.items():
        journal(tmp_path / name, [(1, {"gap": gap})], kind="trial", goals={"gap": "max"})
    assert compare(tmp_path, tmp_path / "a").base.path == tmp_path / "b"
