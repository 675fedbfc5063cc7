"""What `capture_output` and `register_model` journal, as each destination comes to hold it."""

import shutil
import time
import uuid

import pytest

from ray_trackers.events import records
from ray_trackers.sinks import JsonlSink
from tests.support.delivering import Bench
from tests.support.processes import wait_until
from tests.support.trackers import files_in
from tests.support.troubled_proxy import LOSE_REPLY

SYSTEM = {"scope": "system", "axis": "system/seconds", "step": 70}


def output_of(tracker):
    return tracker.output(tracker.only_run())


@pytest.mark.parametrize(
    "name", ["jsonl", "tensorboard", "mlflow_sqlite", "wandb_offline", "wandb_online"]
)
def test_output_and_samples_land_once_across_a_pause(name, request, tmp_path):
    tracker = request.getfixturevalue(name)
    bench = Bench(tmp_path / "run", tracker.sink())
    bench.add(records.Result, number=1, values={"system/cpu_cores_used": 1.5}, **SYSTEM)
    bench.results = 1
    bench.add(records.Output, text="one\n\n<b>é</b>\n")
    bench.log({"loss": 1.0}, step=3)
    bench.deliver()
    bench.add(records.Output, text="two\n")
    bench.end()
    bench.add(records.Output, text="as it cleans up\n")
    standing = bench.deliver()
    assert output_of(tracker) == "one\n\n<b>é</b>\ntwo\nas it cleans up\n"
    run = tracker.only_run()
    assert (run.series["loss"], run.series["system/cpu_cores_used"]) == ([(3, 1)], [(70, 1.5)])
    assert (run.status, standing.pending, standing.cursor.results) == ("finished", False, 1)


def test_a_sample_that_comes_first_does_not_choose_wandbs_axis(tmp_path, wandb_offline):
    bench = Bench(tmp_path / "run", wandb_offline.sink())
    bench.add(records.ChartRule, name="*", options={"summary": "max"})
    bench.add(records.Result, number=1, values={"system/cpu_cores_used": 1}, **SYSTEM)
    bench.add(records.Result, number=2, step=1, axis="training_iteration", values={"loss": 1})
    bench.deliver()
    axes = {key: rule.step_metric for key, rule in wandb_offline.only_run().raw.metrics.items()}
    assert (axes["*"], axes["loss"]) == ("training_iteration",) * 2
    assert axes["system/cpu_cores_used"] == "system/seconds"


def test_wandb_gets_the_lines_that_it_lacks_and_no_others(tmp_path, wandb_online):
    import wandb

    if not hasattr(wandb.sdk.wandb_run.Run, "write_logs"):
        pytest.skip("this wandb has no way into the Logs tab")
    bench = Bench(tmp_path / "run", wandb_online.sink())
    bench.add(records.Output, text="one\ntwo\nthree\n")
    bench.deliver()
    del wandb_online.only_run().raw.streams["output.log"][2]  # As when the core was killed.
    bench.end()
    bench.deliver()
    assert output_of(wandb_online) == "one\ntwo\nthree\n"


def test_the_users_own_output_log_is_left_alone(tmp_path):
    (tmp_path / "output.log").write_text("mine\n")
    bench = Bench(tmp_path, JsonlSink())
    bench.add(records.Output, text="printed\n")
    bench.deliver()
    files = files_in(tmp_path)
    assert (files["output.log"], files["output.tracker.log"]) == (b"mine\n", b"printed\n")


def with_model(directory, sink, name, weights, **fields):
    bench = Bench(directory, sink)
    bench.end()
    (snapshot := bench.journal.directory / "snapshots" / "a").mkdir(parents=True)
    (snapshot / "weights.txt").write_text(weights)
    time.sleep(0.002)
    place = {"folder": "registered_model/checkpoint_000001", "path": "snapshots/a"}
    kind = {"type": "model", "source": "registered_model", "aliases": ["best"]}
    bench.add(records.Artifact, number=1, name=name, **place, **kind, **fields)
    return bench


def download(name, uri, tmp_path):
    import mlflow

    mlflow.set_tracking_uri(uri)
    target = str(tmp_path / uuid.uuid4().hex)
    return files_in(mlflow.artifacts.download_artifacts(f"models:/{name}@best", dst_path=target))


def versions(client, name):
    return [each for each in client.search_model_versions() if each.name == name]


def test_a_replay_makes_no_second_version_and_a_late_one_takes_no_alias(tmp_path, mlflow_sqlite):
    name = f"it's {uuid.uuid4().hex}"
    earlier, later = (with_model(tmp_path / w, mlflow_sqlite.sink(), name, w) for w in "12")
    for bench in (later, earlier, later, earlier):
        shutil.rmtree(bench.journal.directory / "cursors", ignore_errors=True)
        assert not bench.deliver().pending
        assert download(name, mlflow_sqlite.uri, tmp_path)["weights.txt"] == b"2"
    assert len(versions(mlflow_sqlite.client, name)) == 2
    ends = {
        int(next(r for r, _ in b.journal.read(only=records.End)).time * 1000)
        for b in (earlier, later)
    }
    assert {run.raw.info.end_time for run in mlflow_sqlite.runs()} == ends


@pytest.mark.slow
def test_sync_completes_a_model_after_an_outage_and_a_lost_reply(tmp_path, mlflow_http, proxied):
    registry, name = proxied(mlflow_http.uri, lambda path, body: 503), uuid.uuid4().hex
    bench = with_model(tmp_path, mlflow_http.sink(registry_uri=registry.url), name, "1")
    bench.start()
    wait_until(lambda: bench.standing().cursor.error)
    bench.make_way()
    assert (bench.standing().pending_artifacts, mlflow_http.only_run().status) == (1, "finished")
    replies = iter([LOSE_REPLY])
    registry.trouble = lambda path, body: next(replies, None) if "versions/create" in path else None
    bench.sync()
    assert (registry.answers[LOSE_REPLY], len(versions(mlflow_http.client, name))) == (1, 1)
    assert download(name, mlflow_http.uri, tmp_path)["weights.txt"] == b"1"
