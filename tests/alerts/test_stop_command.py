"""`ray-trackers stop`, up to the point where Tune takes over. `tune/test_stopping.py` goes on."""

import pytest
from click.testing import CliRunner
from pyarrow import fs

from ray_trackers import JsonlLoggerCallback, Tracker, TrackerCallback
from ray_trackers.cli import main
from ray_trackers.common import limits
from ray_trackers.sinks import JsonlSink
from tests.support.plain_sweeps import PlainSweep
from tests.support.processes import wait_until


def stop(path, trial):
    result = CliRunner().invoke(main, ["stop", str(path), trial])
    return result.exit_code, result.output.strip()


def is_stopping(sweep, trial):
    sweep.step()
    return bool(trial.stopping_criterion)


def test_only_a_running_trial_of_a_running_sweep_is_stopped(tmp_path):
    sweep = PlainSweep(path := tmp_path / "sweep", JsonlLoggerCallback())
    sweep.run("done", 1.0)
    first, second, *twins = (sweep.add(name) for name in ("first", "second", "twin", "twin2"))
    twins[1].name = "twin"
    for trial in (first, second, *twins):
        sweep.start(trial)

    refusals = {
        "frist": "no trial with the id or name 'frist' has started. Did you mean 'first'?",
        "done": "done has ended already",
        "twin": "2 trials have that name. Give an id: id-twin, id-twin2",
    }
    assert {name: stop(path, name) for name in refusals} == {
        name: (2, f"Error: {text}") for name, text in refusals.items()
    }
    assert stop(path, "first") == (0, "first will stop at its next result.")
    assert stop(tmp_path, "id-twin2")[0] == 0
    wait_until(lambda: is_stopping(sweep, first) and is_stopping(sweep, twins[1]))
    assert not any(is_stopping(sweep, other) for other in (second, twins[0]))
    sweep.finish()
    assert stop(path, "second") == (2, f"Error: the sweep in {path} is not running")

    rerun = PlainSweep(path, JsonlLoggerCallback())
    again, last = (rerun.start(rerun.add(name)) for name in ("first", "second"))
    assert stop(path, "second")[0] == 0
    wait_until(lambda: is_stopping(rerun, last))
    assert not is_stopping(rerun, again)
    rerun.finish()


def test_a_path_with_no_sweep_is_refused(tmp_path):
    assert stop(tmp_path, "a") == (2, f"Error: {tmp_path}: there is no journal in it")
    assert stop(tmp_path / "no", "a") == (2, f"Error: {tmp_path}/no: it does not exist")
    with Tracker(tmp_path, [JsonlSink()], name="a"):
        assert "only Tune's trials can be stopped" in stop(tmp_path, "a")[1]


def test_a_sweep_in_remote_storage_is_reached(tmp_path, s3, monkeypatch):
    monkeypatch.setattr(limits, "MIRROR_SECONDS", 0.2)
    monkeypatch.setattr(limits, "REMOTE_STOP_POLL_SECONDS", 0.2)
    filesystem, path = fs.FileSystem.from_uri(uri := f"s3://{s3.new_bucket()}/sweep")
    sweep = PlainSweep(path, JsonlLoggerCallback(), filesystem=filesystem)
    trials = [sweep.add(name) for name in ("first", "second", "train_5cd6b_00002")]
    first, second, usual = trials
    usual.trial_id = "5cd6b_00002"
    for trial in trials:
        sweep.start(trial)
    wait_until(lambda: stop(uri, "first")[0] == 0, interval=0.5)
    wait_until(lambda: stop(uri, "5cd6b_00002")[0] == 0, interval=0.5)
    wait_until(lambda: is_stopping(sweep, first) and is_stopping(sweep, usual))
    assert not is_stopping(sweep, second)
    sweep.finish()
    code, text = stop(uri, "second")
    assert (code, text.endswith("is not running")) == (2, True)


@pytest.mark.slow  # The SDK asks every 15 s.
def test_wandbs_stop_button_reaches_the_trial_and_spares_the_logging_process(
    tmp_path, wandb_online, warnings_shown
):
    sweep = PlainSweep(tmp_path / "sweep", TrackerCallback([wandb_online.sink()]))
    trial = sweep.start(sweep.add("first"))
    wait_until(lambda: wandb_online.server.runs)["id-first"].stopped = True
    sweep.report(trial, {"loss": 1.0})
    wait_until(lambda: is_stopping(sweep, trial), timeout=90)
    sweep.report(trial, {"loss": 0.5, "done": True})
    sweep.end(trial)
    sweep.finish()
    run = wandb_online.only_run()
    assert (run.status, run.values("loss")) == ("finished", [1.0, 0.5])
    assert (run.tags["stopped_by"], run.tags["stop_reason"]) == ("person", "W&B's Stop button")
    assert warnings_shown() == []
