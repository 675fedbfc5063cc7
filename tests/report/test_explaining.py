"""Which keys vary, which mattered, and what failed."""

import math
import random
import sys

import pytest

from ray_trackers.report.building import build_report
from tests.support.pages import Page
from tests.support.reports import as_json, run, table_lines
from tests.support.run_files import write
from tests.support.sweep_files import random_sweep, rough_sweep


def test_the_key_that_decides_the_value_matters_most(tmp_path):
    found = as_json(random_sweep(tmp_path, 60, 8, cut_short=True))
    shares = found["importance"]
    assert set(shares) == {"lr", "dropout", "batch_size", "optimizer", "model/depth", "seed"}
    assert shares["lr"] > 0.6
    assert sum(shares.values()) == pytest.approx(1)
    assert found["importance_caveat"] is None


def test_a_grid_key_is_weighed_fairly_against_a_sampled_one(sweep):
    rng = random.Random(0)
    for _ in range(40):
        config = {"grid": rng.randrange(5), "sampled": rng.random()}
        spreads = {"a": config["grid"] / 2, "b": config["grid"] / 10}
        sweep.add(config, [{name: spread + config["sampled"] for name, spread in spreads.items()}])
    for metric, first in (("a", "grid"), ("b", "sampled")):
        shares = as_json(sweep.save(), "--metric", metric, "--mode", "min")["importance"]
        assert shares[first] > 0.65


@pytest.mark.parametrize("bad", [0.0, math.nan])
def test_a_choice_matters_among_labels_lists_and_keys_that_some_lack(sweep, bad):
    rng = random.Random(0)
    for number in range(40):
        config = {"layers": [[8], [8, 8], None][number % 3], "out": f"/runs/{number}"}
        config |= {"momentum": rng.random()} if number % 2 else {}
        sweep.add(config, [1 + rng.random() if config["layers"] == [8] else bad])
    found = as_json(sweep.save(), "--mode", "max")
    assert list(found["importance"]) == ["layers", "momentum"]
    assert found["varying"] == ["layers", "momentum", "out"]


@pytest.mark.parametrize(
    ("losses", "has_shares", "said"),
    [
        (range(3), False, "Too few trials to tell"),
        (range(29), True, "Too few trials to trust this: 29"),
        ([0, *[1] * 9], True, "Too few trials to trust this: 10"),
        ([1] * 30, False, "All trials have the same value"),
    ],
)
def test_importances_that_cannot_be_trusted_say_so(sweep, losses, has_shares, said):
    for lr, loss in enumerate(losses):
        sweep.add({"lr": lr}, [loss])
    assert said in run(sweep.save()).stdout
    assert as_json(sweep.directory)["importance"] == ({"lr": 1} if has_shares else {})


def test_without_the_extra_all_else_is_there_and_a_line_says_what_to_install(tmp_path, monkeypatch):
    random_sweep(tmp_path, 5, 2)
    for library in ("optuna", "plotly"):
        monkeypatch.setitem(sys.modules, library, None)
    lines = table_lines(tmp_path)
    assert sum(" train_ab12c_" in line and "finished" in line for line in lines) == 5
    assert sum("ray_trackers[report]" in line for line in lines) == 1
    page = Page(run(tmp_path, "--format", "html").stdout)
    assert len(page.all("tr")) == 6
    assert "ray_trackers[report]" in "".join(page.texts)
    assert page.all("figure") == []


@pytest.mark.parametrize(
    ("values", "axis"),
    [
        ([1e-5, 1e-4, 1e-3, 1e-2], "log"),
        ([16, 32, 64, 128], "log"),
        ([0.01, 0.3, 0.5, 0.7, 1], "linear"),
        ([0, 1e-4, 1e-2, 1], "log"),
        ([0, 1e-5, 1e-2], "log"),
        ([0, 0.1, 0.2], "linear"),
        ([0, 1], "linear"),
        ([None, 1, 10], "choice"),
        ([True, False], "choice"),
        ([math.nan, 1], "choice"),
        ([1, 1.0], None),
        (["<Net at 0x7f01>", "<Net at 0x7f02>"], None),
    ],
)
def test_each_key_that_varies_gets_the_axis_that_fits(sweep, values, axis):
    for value in values:
        sweep.add({"key": value}, [1])
    axes = [
        "log" if each.is_log else "linear" if each.is_numeric else "choice"
        for each in build_report(str(sweep.save()), None, None).parameters
    ]
    assert axes == ([axis] if axis else [])


def test_failures_are_grouped_by_their_error_whatever_its_numbers(any_sweep):
    any_sweep.add({"batch": 8, "lr": 1}, [], error="KeyError: 'label'")
    for lr, size in ((1, 1.5), (2, 20)):
        error = f"RuntimeError: needed {size} GiB for /tmp/{lr}x\nSee the manual."
        any_sweep.add({"batch": 512, "lr": lr}, [1], error=error)
    any_sweep.add({"batch": 8, "lr": 2}, [], error="KeyError: 'image'")
    assert table_lines(any_sweep.save())[-4:] == [
        "2 RuntimeError: needed 1.5 GiB for /tmp/1x train_ab12c_00001 batch=512",
        "RuntimeError: needed 20 GiB for /tmp/2x train_ab12c_00002",
        "1 KeyError: 'label' train_ab12c_00000",
        "1 KeyError: 'image' train_ab12c_00003",
    ]


def test_errors_that_look_alike_but_have_other_causes_stay_apart(sweep):
    for error in (
        "OSError: HTTP 401",
        "OSError: HTTP 503",
        "OSError: in:\n\ta",
        "OSError: in:\n\tb",
    ):
        sweep.add({}, [], error=error)
    for line, claim in ((3, "lr > 0"), (7, "batch % 2 == 0")):
        raised = f'  File "/code/train.py", line {line}, in train\n    assert {claim}\n    ^^^\n'
        write(sweep.add({}, [], error="E") / "error.txt", raised + "AssertionError\n")
    assert [list(group["messages"]) for group in as_json(sweep.save())["failures"]] == [
        ["OSError: HTTP 401"],
        ["OSError: HTTP 503"],
        ["OSError: in: a"],
        ["OSError: in: b"],
        ["AssertionError at train.py:3: assert lr > 0"],
        ["AssertionError at train.py:7: assert batch % 2 == 0"],
    ]


def test_trials_that_ended_in_nan_are_counted_at_the_top(tmp_path):
    assert "Trials 24: 21 finished, 3 failed; 5 ended in NaN" in table_lines(rough_sweep(tmp_path))


def test_a_transformers_sweep_keeps_its_paths_and_its_folders_explain_nothing(any_sweep):
    for number in range(8):
        config = {"lr": number, "output_dir": f"out/{number}", "hub_token": "<HUB_TOKEN>"}
        any_sweep.add(config | {"events": f"tb/ab12c_{number:05}"}, [number])
    found = as_json(any_sweep.save())
    assert found["importance"] == {"lr": 1}
    assert all(trial["directory"] for trial in found["trials"])


def test_only_the_last_attempts_error_counts_and_a_dead_actor_has_no_traceback(sweep):
    with (sweep.add({}, [], error="ValueError: first") / "error.txt").open("a") as errors:
        errors.write("Failure # 2 (occurred at 2027-01-15_09-00-00)\n")
        errors.write("The actor died unexpectedly before finishing this task.\n\tpid: 12\nMore.\n")
    [failure] = as_json(sweep.save())["failures"]
    assert failure["error"] == "The actor died unexpectedly before finishing this task."
