import math

import pytest

from ray_trackers.compare import CompareError, ConfigDiff, compare
from ray_trackers.events.records import Config
from tests.support.run_files import (
    base_values,
    by_name,
    journal,
    pair,
    tune_trial,
    write,
    write_json,
    write_lines,
)


def test_a_tune_trial_gives_its_metrics_without_the_bookkeeping(tmp_path):
    results = [
        {"timesteps_total": 100, "info": {"loss": 2.0}, "hist": [1, 2], "timestamp": 5},
        {"timesteps_total": 200, "info": {"loss": 1.0}, "solved": True, "hostname": "node"},
    ]
    trial = tune_trial(tmp_path, results, {"lr": 0.1})
    comparison = compare(trial, trial / "result.json")
    expected = {"info/loss": 1.0, "solved": 1, "timesteps_total": 200, "training_iteration": 2}
    assert base_values(comparison) == expected
    loss = by_name(comparison.metrics)["info/loss"]
    assert (loss.axis, loss.experimental_curve) == ("timesteps_total", ((100, 2.0), (200, 1.0)))
    assert (comparison.base.kind, comparison.config, comparison.notes) == ("tune", [], [])


def test_timesteps_that_stay_at_zero_are_not_the_axis(tmp_path):
    trial = tune_trial(tmp_path, [{"timesteps_total": 0, "loss": loss} for loss in (1, 3)])
    assert by_name(compare(trial, trial).metrics)["loss"].base_curve == ((1, 1), (2, 3))


def test_a_restart_replaces_the_abandoned_steps_and_keys_may_come_late(tmp_path):
    rows = [
        {"step": 1, "loss": 3.0, "at": "2025-01-01T00:00:00+00:00"},
        {"step": 2, "loss": 2.0},
        {"step": 3, "loss": 0.1},
        {"step": 2, "loss": 2.5, "acc": 0.5},
        {"final": 9},
    ]
    path = write_lines(tmp_path / "metrics.jsonl", rows)
    comparison = compare(path, path, at="best")
    assert base_values(comparison) == {"loss": 2.5, "acc": 0.5, "final": 9}
    assert by_name(comparison.metrics)["final"].base_step == 2
    [note] = comparison.notes
    assert "steps go back or repeat in loss" in note


def test_a_directory_of_jsonl_files_names_metrics_by_scope(tmp_path):
    image = {"type": "image", "path": "a.png", "width": 8}
    write_lines(tmp_path / "metrics.jsonl", [{"step": 1, "loss": "-Infinity", "sample": image}])
    bins = {"counts": [3], "edges": [0, 1], "total": 1.5}
    write_lines(tmp_path / "metrics.eval.jsonl", [{"step": 1, "loss": 0.5, "weights": bins}])
    comparison = compare(tmp_path, tmp_path)
    assert base_values(comparison) == {"loss": -math.inf, "eval/loss": 0.5}
    assert comparison.notes == []


def test_the_config_beside_jsonl_files_is_the_sinks_or_the_users(tmp_path):
    base, new = (path.parent for path in pair(tmp_path, {"loss": 1}, {"loss": 1}))
    write_json(base / "run.json", {"config": {"o": {"lr": 1}}, "config_changes": {"o/lr": 2}})
    assert compare(base, new).notes == ["only the base run has a config"]
    write_json(new / "run.json", {"host": "node"})
    write_json(new / "config.json", {"o": {"lr": 3}})
    assert compare(base, new).config == [ConfigDiff("o/lr", 2, 3)]


def test_text_among_numbers_is_reported_with_its_line(tmp_path):
    rows = [{"loss": 1, "phase": "warm"}, {"loss": "n/a"}]
    path = write_lines(tmp_path / "metrics.jsonl", rows)
    assert compare(path, path).notes == [
        f"{path}, line 2: left out loss where it is text, such as 'n/a'",
        f"{path}: left out what is text, not a number: phase",
    ]


def test_a_step_that_is_not_a_number_is_refused(tmp_path):
    path = write_lines(tmp_path / "metrics.jsonl", [{"step": 1, "a": 1}, {"step": "end", "a": 1}])
    with pytest.raises(CompareError, match="line 2: step is 'end', not a number"):
        compare(path, path)


def ludwig_run(directory, loss, encoder):
    statistics = {
        "combined": {"loss": loss},
        "sentiment": {
            "error": loss,
            "perplexity": math.inf,
            "confusion_matrix": [[1, 2], [3, 4]],
            "per_class_stats": {"happy": {"recall": 0.5}},
        },
    }
    run = directory / "experiment_run"
    write_json(run / "test_statistics.json", statistics)
    write_json(run / "description.json", {"dataset": "reviews.csv"})
    features = [{"name": "text", "encoder": encoder}, {"name": "stars", "type": "number"}]
    write_json(run / "model" / "model_hyperparameters.json", {"input_features": features})
    return directory


@pytest.mark.parametrize("part", ["", "experiment_run", "experiment_run/test_statistics.json"])
def test_a_ludwig_run_gives_every_numeric_leaf(tmp_path, part):
    base, new = ludwig_run(tmp_path / "a", 2.0, "rnn"), ludwig_run(tmp_path / "b", 1.0, "cnn")
    comparison = compare(base / part, new / part)
    assert [(row.name, row.base, row.feature, row.verdict) for row in comparison.metrics] == [
        ("combined/loss", 2.0, "combined", "better"),
        ("sentiment/error", 2.0, "sentiment", None),
        ("sentiment/per_class_stats/happy/recall", 0.5, "sentiment", "same"),
        ("sentiment/perplexity", math.inf, "sentiment", "same"),
    ]
    assert comparison.config == [ConfigDiff("input_features/text/encoder", "rnn", "cnn")]
    assert comparison.dataset == "reviews.csv"


def test_a_journal_gives_its_goals_and_its_latest_config(tmp_path):
    change = Config(time=0, changed={"model/depth": 3}, added={"seed": 1})
    results = [(1, {"score": 1.0, "attempt": 1}), (2, {"score": 2.0, "attempt": 2, "gap": None})]
    info = {"kind": "trial", "config": {"model": {"depth": 2}}, "goals": {"score": "min"}}
    journal(tmp_path / "a", results, **info)
    second = journal(tmp_path / "b", results[:1], records=[change], **info)
    comparison = compare(tmp_path / "a", second.path)
    assert [(row.name, row.verdict) for row in comparison.metrics] == [("score", "better")]
    assert comparison.config == [
        ConfigDiff("model/depth", 2, 3),
        ConfigDiff("seed", None, 1, "experimental"),
    ]


def test_the_journals_of_several_callbacks_are_merged(tmp_path):
    journal(tmp_path, [(1, {"loss": 2.0, "acc": 0.5})], name="mlflow")
    journal(tmp_path, [(1, {"loss": 2.0}), (2, {"loss": 1.0})], name="wandb")
    write_lines(tmp_path / "result.json", [{"excluded": 1}])
    comparison = compare(tmp_path, tmp_path)
    assert (base_values(comparison), comparison.notes) == ({"loss": 1.0, "acc": 0.5}, [])


def test_tunes_files_are_preferred_to_an_imported_copy(tmp_path):
    journal(tmp_path, [(1, {"loss": 2.0})], name="imported")
    assert base_values(compare(tmp_path, tmp_path)) == {"loss": 2.0}
    write_lines(tmp_path / "result.json", [{"loss": 2.0}, {"loss": 1.0}])
    assert base_values(compare(tmp_path, tmp_path)) == {"loss": 1.0}


def test_damage_to_a_journal_is_reported(tmp_path):
    path = journal(tmp_path, [(1, {"loss": 2.5}), (2, {"loss": 1.5})]).path
    path.write_text(path.read_text().replace("1.5", "0.5"))
    comparison = compare(tmp_path, tmp_path)
    assert base_values(comparison) == {"loss": 2.5}
    assert "journal line 3 is damaged" in comparison.notes[0]
    path.write_text("rubbish\n")
    with pytest.raises(CompareError, match="line 1 is not a journal header"):
        compare(tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "no such file or directory"),
        ("notes", "found no run here"),
        ("notes/plan.txt", "is not a kind of file that holds a run"),
        ("metrics.jsonl", "holds no numeric results"),
    ],
)
def test_a_path_without_a_run_says_so(tmp_path, name, cause):
    write(tmp_path / "notes" / "plan.txt", "plan")
    write(tmp_path / "metrics.jsonl", "")
    with pytest.raises(CompareError, match=f"{name}: {cause}"):
        compare(tmp_path / name, tmp_path / name)
