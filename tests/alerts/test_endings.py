"""The last alert and `watch` tell the same story of how a sweep has ended."""

import pytest

from ray_trackers import JsonlLoggerCallback
from ray_trackers.watch.tables import alerts_table
from ray_trackers.watch.watcher import watching
from tests.support.plain_sweeps import PlainSweep
from tests.support.processes import wait_until
from tests.support.winners import sweep_runs


def cut_short(sweep):
    """As `time_budget_s` does, which tells no callback."""
    sweep.start(sweep.add("running")).status = "TERMINATED"
    sweep.finish()


def cut_short_between_trials(sweep):
    sweep.add("queued").status = "TERMINATED"
    sweep.finish()


def fail(sweep):
    sweep.end(sweep.start(sweep.add("broken")), failed=True)
    sweep.finish()


def raise_in_tune(sweep):
    try:
        raise KeyError("no such metric")
    except KeyError:
        sweep.finish()


def exit_unannounced(sweep):
    sweep.callback._sweep.abandon()


@pytest.mark.parametrize(
    ("end", "good", "fails_fast", "state", "said"),
    [
        (fail, 1, False, "finished", "2 trials, of which 1 failed\n"),
        (fail, 1, True, "failed", "2 trials, of which 1 failed\n"),
        (fail, 0, False, "failed", "1 trial, of which 1 failed\n"),
        (cut_short, 1, False, "interrupted", "0 failed and 1 did not finish\n"),
        (cut_short_between_trials, 1, False, "interrupted", "0 failed and 1 did not finish\n"),
        (raise_in_tune, 1, False, "failed", "Tune raised KeyError: 'no such metric'\n"),
        (exit_unannounced, 1, False, "interrupted", "1 trial, of which 0 failed\n"),
    ],
)
def test_the_alert_and_watch_agree(tmp_path, receiver, end, good, fails_fast, state, said):
    callback = JsonlLoggerCallback(alerts=[receiver.url])
    sweep = PlainSweep(tmp_path / "sweep", callback, ("loss", "min"), fails_fast=fails_fast)
    if good:
        sweep.run("good", 1.0)
    end(sweep)
    ending = wait_until(lambda: [m for m in receiver.messages if "of which" in m["message"]])[0]
    assert ending["title"].endswith(state)
    assert said in ending["message"]
    with watching(str(sweep.directory)) as watcher:
        wait_until(lambda: watcher.refresh().state != "delivering")
        assert watcher.snapshot.state == state


def test_watch_counts_the_failures_that_were_folded(tmp_path):
    sweep = PlainSweep(tmp_path / "sweep", JsonlLoggerCallback(), ("loss", "min"))
    for name in "abc":
        sweep.end(sweep.start(sweep.add(name)), failed=True)
    sweep.finish()
    with watching(str(sweep.directory)) as watcher:
        table = alerts_table(watcher.snapshot, 5)
    assert (len(table.rows), table.remark) == (1, "Not shown: 2 more alike failures.")


def test_a_sweep_in_an_except_block_is_not_blamed_for_that_error(tmp_path):
    try:
        raise FileNotFoundError("nothing to restore")
    except FileNotFoundError:
        sweep = PlainSweep(tmp_path / "sweep", JsonlLoggerCallback())
        sweep.run("good", 1.0)
        sweep.finish()
    assert [each.status for each in sweep_runs(sweep.directory)] == ["finished"]
