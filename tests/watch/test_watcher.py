import json
import math
import random
import shutil
from dataclasses import replace

import pytest

from ray_trackers import Tracker
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.events import records
from ray_trackers.journal import lines
from ray_trackers.journal.cursor import Cursor, CursorFile
from ray_trackers.journal.outbox import Outbox
from ray_trackers.journal.remote.mirror import Mirror
from ray_trackers.journal.status import survey
from ray_trackers.readers import entries
from ray_trackers.readers.errors import ReadError
from ray_trackers.report.building import build_report
from ray_trackers.report.model import Importance
from ray_trackers.sinks import JsonlSink
from ray_trackers.watch import followers
from tests.support.live_sweeps import DESTINATION, LiveSweep
from tests.support.processes import wait_until
from tests.support.run_files import write, write_lines
from tests.support.sweep_files import SweepFiles


@pytest.fixture(autouse=True)
def without_importances(monkeypatch):
    """Each `report` would fit a forest."""
    monkeypatch.setattr("ray_trackers.report.loading.importance_of", lambda *_: Importance({}))


def agreed(watcher, path):
    """Refresh, and return the trials, which must be all that a new `report` says of them."""
    snapshot, expected = watcher.refresh(), build_report(str(path), None, None)
    assert (snapshot.problem, snapshot.report.objective) == (None, expected.objective)
    found, wanted = (
        [repr((trial, trial.curve)) for trial in each.trials]
        for each in (snapshot.report, expected)
    )
    assert found == wanted
    return snapshot.report.trials


def standings(watcher, path):
    return [(trial.value, trial.status) for trial in agreed(watcher, path)]


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def noted(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, noted)
    return calls


@pytest.mark.parametrize("seed", range(2))
def test_it_agrees_with_report_at_every_moment_of_a_rough_sweep(sweep, watch, seed):
    rng, watcher = random.Random(seed), watch(sweep.directory)
    sweep.start({"lr": 0})
    for _ in range(60):
        trial, chance = rng.choice(sweep.trials), rng.random()
        if chance < 0.06:
            sweep.start({"lr": rng.random()})
        elif chance < 0.25:  # A retry, or PBT.
            trial.step = rng.randint(0, trial.step)
            trial.add(records.Config, changed={"lr": rng.random()})
        elif chance < 0.3:
            trial.add(records.Failure, attempt=1, traceback="KeyError: 'x'")
            trial.end(rng.choice(["failed", "finished"]))
        elif chance < 0.35:
            trial.add(records.Open, destinations=[vars(DESTINATION)])
        else:
            trial.report(*rng.choices([math.nan, 1, rng.random()], [1, 1, 6], k=rng.randint(1, 4)))
        agreed(watcher, sweep.directory)


def test_a_sweeps_life_from_before_its_first_trial_to_a_rerun(tmp_path, watch):
    watcher = watch(tmp_path)
    assert (watcher.snapshot.state, watcher.snapshot.report) == ("waiting", None)
    sweep = LiveSweep(tmp_path, goals=())
    trial = sweep.start({"lr": 1})
    assert standings(watcher, tmp_path) == [(None, "running")]
    trial.report({"accuracy": 0.5}).end()
    assert standings(watcher, tmp_path) == [(0.5, "finished")]
    assert watcher.snapshot.state == "running"

    sweep.start({"lr": 2}).report({"accuracy": 0.7})
    sweep.die()
    assert standings(watcher, tmp_path) == [(0.7, "interrupted"), (0.5, "finished")]
    assert watcher.snapshot.state == "died"

    again = LiveSweep(tmp_path, name="jsonl-run-2")
    again.start({"lr": 3}).report(9).end()
    again.end()
    assert standings(watcher, tmp_path) == [(9, "finished")]
    assert watcher.snapshot.state == "delivering"
    again.die()
    assert watcher.refresh().state == "finished"


def test_a_sweep_that_is_deleted_and_made_again_is_read_anew(sweep, watch):
    sweep.start({"lr": 1}).report(1, 2, 3)
    watcher = watch(sweep.directory)
    shutil.rmtree(sweep.directory)
    stale = watcher.refresh()
    assert "no such file or directory" in stale.problem
    assert stale.report.best.value == 3
    again = LiveSweep(sweep.directory)
    trial = again.start({"lr": 2}).report(7)
    older = trial.journal.path.read_bytes()
    trial.report(8, 9, 10)
    assert standings(watcher, sweep.directory) == [(10, "running")]
    trial.journal.path.write_bytes(older)
    assert standings(watcher, sweep.directory) == [(7, "running")]


def test_a_refresh_reads_only_what_is_new(sweep, watch, monkeypatch):
    trials = [sweep.start({"lr": lr}).report(*range(20)) for lr in range(5)]
    watcher = watch(sweep.directory)
    write(trials[0].journal.run_directory / "checkpoint_000001" / "weights", "")
    trials[0].report(-1, -2)
    with trials[1].journal.path.open("ab") as file:
        file.write(b'{"crc":"half a line')
    decoded, read = spy(monkeypatch, lines, "_decode"), spy(monkeypatch, lines.Journal, "read")
    searched = spy(monkeypatch, entries, "_kind_of")

    assert watcher.refresh().report.best.value == -2
    assert len(decoded) == 2
    assert {journal.path for journal, _ in read} == {each.journal.path for each in trials[:2]}
    assert [directory for directory, _ in searched] == [sweep.directory]
    assert sum(backlog.results for backlog in watcher.snapshot.backlogs) == 102


def test_tunes_own_files_are_followed_too(tmp_path, watch, monkeypatch):
    files = SweepFiles(tmp_path / "sweep")
    results = files.add({"lr": 1}, [3, 2], status="RUNNING") / "result.json"
    files.add({"lr": 2}, [], status="PENDING")
    watcher = watch(files.save())

    def line(loss, step):
        return json.dumps({"loss": loss, "training_iteration": step}) + "\n"

    results.write_text(results.read_text() + line(1, 3))
    decoded = spy(monkeypatch, followers, "with_nan_restored")
    assert standings(watcher, files.directory) == [(1, "running"), (None, "pending")]
    assert len(decoded) == 1
    whole = results.read_text()
    for text, value in [(whole + line(0, 4)[:9], 1), (whole + line(0, 2), 0), (line(5, 1) * 99, 5)]:
        results.write_text(text)
        assert standings(watcher, files.directory)[0] == (value, "running")

    [state] = files.directory.glob("experiment_state*")
    state.write_text(state.read_text()[:99])  # Tune is in the middle of saving it.
    assert [trial.status for trial in watcher.refresh().report.trials] == ["running", "pending"]
    files.add({"lr": 3}, [4])
    assert standings(watcher, files.save())[0] == (4, "finished")


def test_other_tools_logs_are_read_again_when_they_change(tmp_path, watch):
    write_lines(tmp_path / "a" / "metrics.jsonl", [{"step": 1, "loss": 2}])
    watcher = watch(tmp_path)
    write_lines(tmp_path / "a" / "metrics.jsonl", [{"step": 1, "loss": 2}, {"step": 2, "loss": 1}])
    assert [trial.value for trial in agreed(watcher, tmp_path)] == [1]


def test_a_metric_that_is_yet_to_come_is_waited_for_while_trials_run(sweep, watch):
    trial = sweep.start({}).report(1)
    watcher = watch(sweep.directory, "val_loss")
    assert "so far, no trial has the metric 'val_loss'" in watcher.snapshot.report.notes[0]
    sweep.die()
    with pytest.raises(ReadError, match="no trial has the metric 'val_loss'"):
        watch(sweep.directory, "val_loss")
    trial.report({"val_loss": 2})
    assert watcher.refresh().report.best.value == 2


def test_the_backlog_is_what_status_counts(sweep, watch):
    trial = sweep.start({}).report(1, ago=500)
    trial.deliver()
    watcher = watch(trial.journal.run_directory)
    [backlog] = watcher.snapshot.backlogs
    assert (backlog.is_pending, backlog.since) == (False, None)

    trial.report(2, 3, ago=90)
    cursor = CursorFile(trial.journal, DESTINATION.id)
    cursor.save(replace(cursor.load(), error="Connection refused"))
    model = records.Artifact(time=watcher.snapshot.time, name="m", type="model", folder="m")
    Outbox(trial.journal, DESTINATION.id).add(model)
    [backlog], [[run], _] = watcher.refresh().backlogs, survey(trial.journal.run_directory)
    assert backlog.results == run.deliveries[0].pending_results == 2
    assert (backlog.uploads, backlog.error) == (1, "Connection refused")
    assert watcher.snapshot.time - backlog.since == pytest.approx(120, abs=30.1)

    trial.add(records.Open, destinations=[])  # Restored without that sink.
    trial.report(4)
    cursor.save(Cursor())
    assert [each.results for each in watcher.refresh().backlogs] == [3]


def test_one_trial_shows_its_own_alerts_and_a_sweep_all(sweep, watch):
    first, second = sweep.start({}), sweep.start({})
    whole, one = watch(sweep.directory), watch(first.journal.run_directory)
    for trial in (first, second):
        sweep.add(records.Alert, kind="nan", title=trial.name, run_id=trial.journal.info().id)
    assert [alert.title for alert in whole.refresh().alerts] == [first.name, second.name]
    assert [alert.title for alert in one.refresh().alerts] == [first.name]


def test_a_real_tracker(tmp_path, watch):
    with Tracker(tmp_path / "run", [JsonlSink()], goals={"loss": "min"}) as run:
        watcher = watch(tmp_path)
        for loss in (3, 1, 2):
            run.log({"loss": loss})
        run.flush()
        assert standings(watcher, tmp_path) == [(1, "running")]
        wait_until(lambda: not any(each.is_pending for each in watcher.refresh().backlogs))
        assert watcher.snapshot.state == "running"
    assert standings(watcher, tmp_path) == [(1, "finished")]
    assert watcher.snapshot.state == "finished"
    assert [(each.destination, each.is_pending) for each in watcher.snapshot.backlogs] == [
        ("jsonl", False)
    ]


def test_of_remote_storage_only_new_segments_are_fetched(s3, sweep, watch, monkeypatch):
    uri = f"s3://{(bucket := s3.new_bucket())}/sweep"
    mirror = Mirror(RemoteFolder.from_uri(uri), sweep.directory, "jsonl", pytest.fail)
    busy, idle = (sweep.start({"lr": lr}).report(*range(30)) for lr in (1, 2))

    def upload():
        mirror.lease.renew()
        for run in (sweep, busy, idle):
            mirror.run_in(run.journal.run_directory).upload()

    monkeypatch.setattr("ray_trackers.common.segments._WRITES_PER_SEGMENT", 2)
    upload()
    watcher = watch(uri)
    fetched = spy(monkeypatch, RemoteFolder, "chunks")
    for loss in range(-1, -6, -1):
        busy.report(loss).deliver()
        upload()
        fetched.clear()
        assert watcher.refresh().report.best.value == loss
        [name] = [name for _, name in fetched if "journal" in name]
        assert name.startswith(busy.journal.run_directory.name)
    assert ".from-" in name
    assert sorted(each.results for each in watcher.snapshot.backlogs) == [0, 0, 30]

    busy.end()
    upload()
    mirror.run_in(busy.journal.run_directory).merge()
    stored = s3.files(bucket)
    assert standings(watcher, uri) == [(-5, "finished"), (29, "running")]
    assert s3.files(bucket) == stored
    with s3.refusing_keys():
        assert "Put credentials" in watcher.refresh().problem
    mirror.lease.release()
    assert (watcher.refresh().state, watcher.snapshot.problem) == ("died", None)
