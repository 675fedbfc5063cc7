import pytest

from ray_trackers.compare import CompareError, compare
from ray_trackers.readers.sources import find_runs
from tests.support.run_files import base_values, journal, tune_trial, write, write_lines


def search(root):
    notes = []
    return [str(run.path.relative_to(root)) for run in find_runs(root, notes.append)], notes


def plain_run(directory, loss=1):
    write_lines(directory / "metrics.jsonl", [{"step": 1, "loss": loss}])


def test_each_trial_is_found_once_and_in_order(tmp_path):
    trials = [tune_trial(tmp_path / name, [{"loss": 1}]) for name in ("a/t1", "a/t2", "b")]
    tune_trial(tmp_path / "b" / "checkpoint_000000", [{"loss": 1}])
    write(tmp_path / "a" / "experiment_state-2025.json", "{}")
    write(tmp_path / "a" / "progress.csv", "loss,training_iteration\n1,1\n")
    (tmp_path / "latest").symlink_to(trials[2])
    (tmp_path / "loop").symlink_to(tmp_path)
    found, [note] = search(tmp_path)
    assert found == ["a/t1", "a/t2", "b"]
    assert "results in a run's checkpoints: b/checkpoint_000000" in note
    assert search(trials[0]) == (["."], [])


def test_runs_inside_runs_are_found(tmp_path):
    journal(tmp_path / "a", [(1, {"loss": 2})])
    journal(tmp_path / "a/fine/tuned", [(1, {"loss": 1})])
    tune_trial(tmp_path / "a/sweep/trial", [{"loss": 1}])
    plain_run(tmp_path / "b")
    plain_run(tmp_path / "b/seed-2")
    assert search(tmp_path) == (["a", "a/fine/tuned", "a/sweep/trial", "b", "b/seed-2"], [])


def test_runs_that_do_not_count_are_named(tmp_path):
    tune_trial(tmp_path / "trial", [{"loss": 1}])
    write(tmp_path / "trial/lightning_logs/version_0/metrics.csv", "loss,step\n1,1\n")
    plain_run(tmp_path / ".trash/old")
    plain_run(tmp_path / "trial/.ipynb_checkpoints")
    write(tmp_path / "summary/metrics.csv", "model,loss\nsmall,1\n")
    found, [table, inside, hidden] = search(tmp_path)
    assert found == ["trial"]
    assert "no step column: summary/metrics.csv" in table
    assert "other logs inside a run: trial/lightning_logs/version_0" in inside
    assert "runs in hidden folders: .trash/old" in hidden


def test_one_note_covers_a_sweep_whose_trials_all_hold_the_same_thing(tmp_path):
    for number in range(10):
        trial = tune_trial(tmp_path / f"t{number}", [{"loss": 1}])
        write(trial / "lightning_logs/version_0/hparams.yaml", "lr: 0.1\n")
    found, [note] = search(tmp_path)
    assert len(found) == 10
    assert note.endswith("t7/lightning_logs/version_0 and 2 more")


def test_a_link_to_a_hidden_run_counts(tmp_path):
    plain_run(tmp_path / ".store/1")
    (tmp_path / "best").symlink_to(tmp_path / ".store/1")
    assert search(tmp_path) == (["best"], [])


def test_damage_inside_a_run_is_noted_and_spares_it(tmp_path):
    plain_run(tmp_path)
    journal(tmp_path / "inner", []).path.write_text("rubbish\n")
    found, [note] = search(tmp_path)
    assert found == ["."]
    assert "line 1 is not a journal header" in note


def test_a_run_that_holds_runs_stands_for_itself_until_they_are_ranked(tmp_path):
    plain_run(tmp_path, loss=2)
    plain_run(tmp_path / "retry", loss=1)
    alone = compare(tmp_path, tmp_path)
    assert base_values(alone) == {"loss": 2}
    assert "holds more: retry. Add --metric" in alone.notes[0]
    assert base_values(compare(tmp_path, tmp_path, metric="loss")) == {"loss": 1}


def test_finding_nothing_says_what_was_passed_over(tmp_path):
    write(tmp_path / "version_0/hparams.yaml", "lr: 0.1\n")
    with pytest.raises(CompareError, match=r"found no run here.*hold no metrics: version_0"):
        compare(tmp_path, tmp_path)
