import math

import pytest

from ray_trackers.compare import CompareError, ConfigDiff, MetricDiff, compare
from ray_trackers.compare.model.directions import guess_direction
from ray_trackers.compare.model.units import format_value, metric_unit, resource_unit
from tests.support.run_files import by_name, pair, tune_trial, write_lines

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("base", "experimental", "diff", "percent", "verdict"),
    [
        (-5.399, -5.391, pytest.approx(0.008), pytest.approx(0.148, abs=5e-4), "worse"),
        (2, 1, -1, -50, "better"),
        (0, 0, 0, 0, "same"),
        (0, 1, 1, None, "worse"),
        (5e-324, 1e10, 1e10, None, "worse"),
        (1, INF, None, None, "worse"),
        (INF, INF, None, None, "same"),
        (1, NAN, None, None, "worse"),
        (NAN, 1, None, None, "better"),
        (1, None, None, None, None),
    ],
)
def test_the_difference_of_a_loss(base, experimental, diff, percent, verdict):
    row = MetricDiff(name="loss", base=base, experimental=experimental, direction="min")
    assert (row.diff, row.diff_percent, row.verdict) == (diff, percent, verdict)


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("min", "loss val_loss eval/loss Loss/train trainLoss accuracy/mean_squared_error"),
        ("max", "top1_acc episode_reward_mean policy_reward_mean/agent loss/r2 eval/f1"),
        (None, "lr glossary loss_scale vf_loss_coeff neg_mean_loss reward_std reward_loss"),
        (None, "loss/kappa best_loss_epoch time_total_s train"),
    ],
)
def test_a_direction_is_taken_only_from_a_name_that_leaves_no_doubt(direction, names):
    assert {name: guess_direction(name) for name in names.split()} == dict.fromkeys(
        names.split(), direction
    )


def test_units_come_from_whole_words():
    assert metric_unit("time_total_s") == "seconds"
    assert metric_unit("timers/learn_time_ms") == "milliseconds"
    assert resource_unit("total_execution_time") == "microseconds"
    assert resource_unit("max_cpu_memory_usage") == "bytes"
    assert resource_unit("sentiment") is None
    for name in ("sentiment", "timesteps_total", "mAP_s", "steps_per_sec", "tokens/s", "ms"):
        assert metric_unit(name) is None, name


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (1e-5, None, "1e-05"),
        (-0.0, None, "0"),
        (1234567, None, "1,234,567"),
        (66.69, "seconds", "66.69 s"),
        (9000, "seconds", "2.5 h"),
        (1_500_000, "microseconds", "1.5 s"),
        (-0.25, "milliseconds", "-250 µs"),
        (3 * 2**29, "bytes", "1.5 GiB"),
        (0, "bytes", "0 B"),
        (-INF, "bytes", "-Infinity"),
    ],
)
def test_values_are_readable(value, unit, text):
    assert format_value(value, unit) == text


def test_best_applies_where_the_direction_is_known(tmp_path):
    rows = [{"step": s, "loss": v, "gap": v, "lr": v} for s, v in [(10, 2), (20, 1), (30, 3)]]
    path = write_lines(tmp_path / "metrics.jsonl", rows)
    metrics = compare(path, path, at="best", goals={"gap": "min"}).metrics
    assert [(row.name, row.base, row.base_step) for row in metrics] == [
        ("gap", 1, 20),
        ("loss", 1, 20),
        ("lr", 3, 30),
    ]


def test_metrics_on_one_side_are_kept_and_can_be_filtered(tmp_path):
    runs = pair(tmp_path, {"eval/a": 1, "eval/b": 1, "old": 1}, {"eval/a": 1, "new": 0})
    sides = {row.name: row.only_in for row in compare(*runs).metrics}
    assert sides == {"eval/a": None, "eval/b": "base", "old": "base", "new": "experimental"}
    assert list(by_name(compare(*runs, includes="eval", excludes=["*/b"]).metrics)) == ["eval/a"]


def test_only_real_config_differences_are_shown(tmp_path):
    same = {"nan": NAN, "empty": {}, "sizes": [1, 2]}
    first = {"fn": "<function f at 0x7f01>", "n": 1, "flag": 1, "clip": None, "o": {"lr": 1e-5}}
    second = {"fn": "<function f at 0x7fff>", "n": 1.0, "flag": True, "o": {"lr": 2e-5}}
    base = tune_trial(tmp_path / "a", [{}], same | first)
    new = tune_trial(tmp_path / "b", [{}], same | second)
    assert compare(base, new).config == [
        ConfigDiff("clip", None, None, "base"),
        ConfigDiff("flag", 1, True),
        ConfigDiff("o/lr", 1e-5, 2e-5),
    ]
    assert list(by_name(compare(base, new, excludes=["config/o", "clip"]).config)) == ["flag"]


def test_secrets_in_a_config_are_hidden(tmp_path):
    def trial(word):
        config = {"wandb": {"api_key": word}, "db": f"mysql://me:{word}@db/runs", "pad_token": word}
        return tune_trial(tmp_path / word, [{}], config)

    assert {row.name: row.base for row in compare(trial("one"), trial("two")).config} == {
        "db": "mysql://me:***@db/runs",
        "pad_token": "one",
        "wandb/api_key": "***",
    }


def test_two_runs_with_one_name_stay_apart(tmp_path):
    base, new = (tune_trial(tmp_path / x / "run", [{"loss": n}]) for n, x in enumerate("ab"))
    comparison = compare(base, new)
    assert (comparison.base.name, comparison.experimental.name) == ("a/run", "b/run")
    loss = by_name(comparison.metrics)["loss"]
    assert (loss.base, loss.experimental) == (0, 1)
    itself = compare(base, base)
    assert (itself.base.name, itself.experimental.name) == ("run (base)", "run (experimental)")


@pytest.mark.parametrize(
    ("rule", "base", "experimental", "passed"),
    [
        ("m:min:5%", 1.0, 1.05, True),
        ("m:min:5%", 1.0, 1.051, False),
        ("m:min:5%", 1.0, 0.1, True),
        ("m:min:5%", -10.0, -9.0, False),
        ("m:max:5%", -10.0, -9.0, True),
        ("m:max:0.01", 0.9, 0.89, True),
        ("m:max:0.01", 0.9, 0.88, False),
        (" m : MIN : 5 % ", 0, 0, True),
        ("m:min:5%", 0, 1e-9, False),
        ("m:min", 1.0, 1.0000001, False),
        ("m:min:5%", 1.0, INF, False),
        ("m:max:5%", 1.0, NAN, False),
        ("m:min:5%", NAN, NAN, False),
    ],
)
def test_a_check(tmp_path, rule, base, experimental, passed):
    runs = pair(tmp_path, {"m": base}, {"m": experimental})
    assert compare(*runs, fail_if_worse=[rule], excludes=["m"]).passed is passed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fail_if_worse": ["old:5%"]}, "is not a rule"),
        ({"fail_if_worse": ["old:min:-5%"]}, "is not a rule"),
        ({"fail_if_worse": ["old:min"]}, "only the base run has 'old'"),
        ({"fail_if_worse": ["loss:min"]}, "Did you mean: eval/loss"),
        ({"fail_if_worse": ["old:min"], "goals": {"old": "max"}}, "both min and max"),
        ({"goals": {"old": "low"}}, "must be 'min' or 'max'"),
        ({"goals": {"odl": "min"}}, "neither run has the metric 'odl'"),
        ({"includes": ["train/*"]}, "no metric matches"),
        ({"at": "first"}, "at must be 'last' or 'best'"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(tmp_path, options, cause):
    runs = pair(tmp_path, {"eval/loss": 1, "old": 1}, {"eval/loss": 1})
    with pytest.raises(CompareError, match=cause):
        compare(*runs, **options)
