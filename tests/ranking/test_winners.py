"""Who is named, and what is registered, through the events of a sweep's life."""

import json
import math

import pytest
from fsspec.implementations.local import LocalFileSystem
from pyarrow import fs

from ray_trackers import JsonlLoggerCallback, load
from ray_trackers.compare import compare
from ray_trackers.journal.history import History
from ray_trackers.journal.lines import Journal
from tests.support.plain_sweeps import PlainSweep
from tests.support.reports import as_json, column, table_lines
from tests.support.winners import registered, sweep_runs


@pytest.fixture
def new_sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TRACKERS_SPOOL_DIR", str(tmp_path / "spool"))

    def new_sweep(goals=True, remote=False):
        callback = JsonlLoggerCallback(register_model="m", goals={"loss": "min"} if goals else None)
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(LocalFileSystem())) if remote else None
        return PlainSweep(tmp_path / "sweep", callback, ("loss", "min"), filesystem)

    return new_sweep


def weights_in(sweep):
    return [weights for _, weights in registered(sweep.directory)]


def test_nan_weights_are_passed_over_and_a_line_says_why(new_sweep, capsys):
    sweep = new_sweep()
    sweep.run("a", 0.1, (math.nan, "diverged"))
    sweep.run("b", (0.3, "sound"))
    sweep.finish()
    assert weights_in(sweep) == ["sound"]
    said = capsys.readouterr().err
    assert "best trial: a, loss = 0.1\n" in said
    assert "checkpoint_000000 of b" in said
    assert "it has loss = 0.3, the best of any checkpoint or model: " in said
    assert "the best trial's loss = 0.1 has neither" in said


def test_only_the_leaders_files_are_held(new_sweep):
    sweep = new_sweep()
    for name, loss in zip("abc", [2, 1, 3], strict=True):
        sweep.run(name, (loss + 0.5, "early"), (loss, name))
    sweep.wait()
    [held] = sweep.directory.glob("*/.ray_trackers/*/nominee/*/weights")
    assert (held.read_text(), held.stat().st_nlink) == ("b", 1)
    sweep.finish()


@pytest.mark.parametrize("remote", [False, True])
def test_a_restore_knows_the_trials_that_had_ended(new_sweep, remote, capsys):
    sweep = new_sweep(goals=False, remote=remote)
    sweep.run("a", (0.2, "first"))
    leader = sweep.start(sweep.add("b"))
    sweep.report(leader, {"loss": 0.1})
    sweep.finish()
    sweep.restore()
    sweep.report(sweep.start(leader), {"loss": 0.9}, "second")
    sweep.end(leader)
    capsys.readouterr()
    sweep.finish()
    assert "best trial: a, loss = 0.2\n" in capsys.readouterr().err
    assert weights_in(sweep) == ["first"]


def test_a_trial_that_tune_forgot_in_a_kill_still_counts(new_sweep, capsys):
    sweep = new_sweep()
    sweep.run("a", (0.5, "known"))
    sweep.save_state()
    sweep.report(sweep.start(sweep.add("b")), {"loss": 0.1}, "forgotten")
    sweep.trials.pop()
    sweep.restore()
    sweep.save_state()
    sweep.finish()
    assert "best trial: b, loss = 0.1\n" in capsys.readouterr().err
    assert (weights_in(sweep), load(sweep.directory).best.name) == (["forgotten"], "b")


@pytest.mark.parametrize("remote", [False, True])
def test_a_trial_that_was_restarted_gives_way_to_its_replacement(new_sweep, remote, capsys):
    sweep = new_sweep(remote=remote)
    sweep.run("a", (5, "known"))
    sweep.report(broken := sweep.start(sweep.add("broken")), {"loss": 0}, "of a bug")
    sweep.end(broken, failed=True)
    sweep.finish()
    sweep.save_state()
    sweep.trials.remove(broken)
    mended = sweep.add("mended")
    own_path, mended.path = mended.path, broken.path  # As in Tune, until it starts.
    sweep.restore()
    sweep.wait()
    mended.path = own_path
    sweep.report(sweep.start(mended), {"loss": 1}, "sound")
    sweep.end(mended)
    sweep.save_state()
    capsys.readouterr()
    sweep.finish()

    assert "best trial: mended, loss = 1\n" in capsys.readouterr().err
    [parent] = sweep_runs(sweep.directory)
    assert (parent.tags["best_trial"], parent.summary["best/loss"]) == ("mended", 1)
    assert "sound" in weights_in(sweep)
    found = as_json(sweep.directory)
    assert column(found, "name") == ["mended", "a"]
    assert any("1 trial that a restore has replaced" in note for note in found["notes"])
    assert load(sweep.directory).best.name == "mended"
    assert compare(sweep.directory, sweep.directory / "a").base.path.name == "mended"


@pytest.mark.parametrize("remote", [False, True])
def test_a_rerun_is_a_new_sweep_and_its_restore_continues_it(new_sweep, remote, capsys):
    first = new_sweep(remote=remote)
    first.run("a", (0.1, "first"))
    first.finish()
    second = new_sweep(remote=remote)
    second.run("b", 5)
    second.finish()
    second.restore()
    second.run("c", (4, "second"))
    capsys.readouterr()
    second.finish()
    assert "best trial: c, loss = 4\n" in capsys.readouterr().err
    assert [each.tags["best_trial"] for each in sweep_runs(second.directory)] == ["a", "c"]
    assert weights_in(second) == ["first", "second"]
    found = as_json(second.directory)
    assert column(found, "name") == ["c", "b"]
    assert any("passed over 1 trial of earlier sweeps" in note for note in found["notes"])
    assert compare(second.directory, second.directory / "a").base.path.name == "c"


def test_the_live_sweep_names_a_running_trial_before_a_crashed_one(new_sweep):
    sweep = new_sweep(goals=False)
    good, crashed = sweep.add("good", lr=0.1), sweep.add("crashed", lr=9)
    sweep.report(sweep.start(good), {"loss": 0.2})
    sweep.report(sweep.start(crashed), {"loss": 50})
    sweep.end(crashed, failed=True)
    [parent] = sweep_runs(sweep.directory)
    assert (parent.tags["best_trial"], parent.tags["best_config/lr"]) == ("good", 0.1)
    assert parent.summary["best/loss"] == 0.2
    assert load(sweep.directory).best.name == "good"
    sweep.finish()


def test_pbt_config_and_ancestry_are_those_of_the_best_result(new_sweep):
    sweep = new_sweep()
    a, b = sweep.add("a", lr=0.5), sweep.add("b", lr=0.01)
    sweep.report(sweep.start(b), {"loss": 1})
    sweep.report(sweep.start(a), {"loss": 2})
    for lr, loss in [(0.012, 0.1), (0.072, 0.8)]:
        a.config, a.iteration = {"lr": lr}, 1
        sweep.report(sweep.start(a), {"loss": loss}, f"lr {lr}")
    sweep.end(a)
    sweep.end(b)
    sweep.finish()
    exploits = [["a", "b", 1, 1, {}, {"lr": 0.012}], ["a", "b", 2, 1, {}, {"lr": 0.072}]]
    (sweep.directory / "pbt_global.txt").write_text("\n".join(map(json.dumps, exploits)))
    sweep.save_state()

    lines = table_lines(sweep.directory)
    assert [line for line in lines if line.startswith("1 b a")] == ["1 b a 0.012"]
    assert load(sweep.directory).best.config == {"lr": 0.012}
    assert sweep_runs(sweep.directory)[0].tags["best_config/lr"] == 0.012
    assert registered(sweep.directory)[0][0]["config"] == {"lr": 0.012}


def test_trial_log_path_is_the_trials_storage(new_sweep):
    sweep = new_sweep()
    trial = sweep.run("a", 1)
    sweep.finish()
    journal = Journal.of(sweep.directory / "a", "jsonl")
    assert History.read(journal, journal.info()).tags["trial_log_path"] == trial.path


def test_load_finds_a_checkpoint_that_no_result_names(tmp_path):
    sweep = PlainSweep(tmp_path / "sweep", JsonlLoggerCallback(goals={"loss": "min"}))
    trial = sweep.start(sweep.add("a"))
    for loss in (2, 1, 3):  # As a class does, whose checkpoints Tune asks for.
        sweep.report(trial, {"loss": loss}, f"weights for {loss}", is_named=False)
    sweep.end(trial)
    sweep.finish()
    assert load(sweep.directory).best.checkpoint == f"{trial.path}/checkpoint_000001"
    assert not [*sweep.directory.glob("*/.ray_trackers/*/nominee")]
