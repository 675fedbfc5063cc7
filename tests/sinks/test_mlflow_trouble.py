"""A real MLflow that is shaky, refuses things, or has a broken artifact store."""

import itertools
import json
import sys
import threading
import time

import pytest

from ray_trackers.events import records
from ray_trackers.sinks import MLflowSink
from ray_trackers.sinks.mlflow.clock import Clock
from tests.support import trackers
from tests.support.delivering import Bench
from tests.support.processes import wait_until
from tests.support.troubled_proxy import LOSE_REPLY, Reply


def refusal(code, status=400):
    return Reply(status, json.dumps({"error_code": code, "message": "no"}))


@pytest.fixture
def file_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    return trackers.MLflow(str(tmp_path / "mlruns"))


@pytest.mark.parametrize("answer", [503, LOSE_REPLY])
@pytest.mark.parametrize("steps", [range(4), [3, 2, 2, 0]], ids=["forward", "back"])
def test_an_error_repeats_one_request(tmp_path, mlflow_http, mlflow_behind, answer, steps):
    sent = []

    def trouble(path, body):
        if "log-batch" in path:
            sent.append(len(json.loads(body)["metrics"]))
            return answer if len(sent) == 2 else None

    bench = Bench(tmp_path, mlflow_behind(trouble))
    for number, step in enumerate(steps):
        bench.log({f"m{k}": number for k in range(600)}, step)
    bench.end()

    assert not bench.deliver().pending
    assert sum(sent) == 2400 + (1000 if answer == 503 else 0)
    run_id = bench.standing().cursor.state["run_id"]
    for key in ("m0", "m399", "m400", "m599"):
        points = mlflow_http.client.get_metric_history(run_id, key)
        assert sorted((p.value, p.step) for p in points) == list(enumerate(steps))


@pytest.mark.parametrize(
    "answer",
    [*map(refusal, ["BAD_REQUEST", "QUOTA_EXCEEDED", "RESOURCE_LIMIT_EXCEEDED"]), Reply(413)],
    ids=lambda reply: reply.json[16:27] or "413",
)
def test_a_refused_value_costs_itself_alone(tmp_path, mlflow_http, mlflow_behind, answer):
    count = itertools.count(1)

    def trouble(path, body):
        if "log-batch" in path and next(count) == 20:
            return 503
        return answer if b'"bad' in body or b": 13.5" in body else None

    bench = Bench(tmp_path, mlflow_behind(trouble), config={"lr": 1, "bad param": 2})
    for step in range(20):
        bench.log({"loss": step + 0.5, "bad": 1})
    bench.end()

    dropped = {why.partition(":")[0]: n for why, n in bench.deliver().dropped.items()}
    assert dropped == {"'bad'": 20, "'loss'": 1, "'bad param'": 1}
    run = mlflow_http.only_run()
    assert run.values("loss") == [step + 0.5 for step in range(20) if step != 13]
    assert (run.status, run.config) == ("finished", {"lr": "1"})


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Reply(401, '{"message": "log in first"}'), "refuses the credentials: HTTP 401"),
        (Reply(403, '{"error": {"code": 7}}'), "refuses the credentials: HTTP 403"),
        (refusal("QUOTA_EXCEEDED"), "refuses the run: HTTP 400: QUOTA_EXCEEDED"),
    ],
)
def test_a_store_that_takes_nothing_stops_the_sink_and_costs_nothing(
    tmp_path, mlflow_http, mlflow_behind, answer, said
):
    answers = [answer]
    bench = Bench(tmp_path, mlflow_behind(lambda p, _: answers[-1] if "log-batch" in p else None))
    bench.log({"loss": 1, "acc": 2})
    bench.end()
    standing = bench.deliver()
    assert (standing.cursor.stopped, standing.pending_results, standing.dropped) == (True, 1, {})
    assert [said in text for text in bench.warnings()] == [True]

    answers.append(None)
    assert not bench.deliver().pending
    assert mlflow_http.only_run().summary == {"loss": 1, "acc": 2}


def test_it_says_why_it_is_failing_and_heeds_retry_after(tmp_path, mlflow_behind):
    times = []

    def trouble(path, body):
        if "log-batch" in path:
            times.append(time.monotonic())
            busy = Reply(429, '{"message": "slow down"}', (("Retry-After", "2"),))
            return {1: busy, 2: 503}.get(len(times))

    bench = Bench(tmp_path, mlflow_behind(trouble))
    bench.log({"loss": 1})
    assert bench.deliver().cursor.results == 1
    assert times[1] - times[0] >= 2
    assert ["is failing" in text and " 503 " in text for text in bench.warnings()] == [True]


def test_a_replay_into_the_file_store_doubles_nothing(tmp_path, file_store):
    bench = Bench(tmp_path, file_store.sink())
    reported = [(step % 7, float(n % 3)) for n, step in enumerate(range(0, 90, 3))]
    for part in (reported[:20], reported[20:]):
        for step, value in part:
            bench.log({"a": value, "b": float("nan"), "c": float("inf")}, step)
        bench.deliver()
        [cursor] = bench.journal.directory.glob("cursors/*.json")
        cursor.unlink()
    run = file_store.only_run()
    assert sorted(run.series["a"]) == sorted(reported)
    assert len(run.series["b"]) == len(run.series["c"]) == len(reported)


def test_the_file_store_drops_only_the_keys_that_it_cannot_keep_as_paths(tmp_path, file_store):
    bench = Bench(tmp_path, file_store.sink(), config={"p": 1, "p/q": 2})
    for step in range(8):
        bench.log({"a": step, "a/b": 1, "é" * 200: 1, "z": step})
    bench.end()
    assert bench.deliver().dropped.total() == 17
    run = file_store.only_run()
    assert run.values("a") == run.values("z") == list(range(8))
    assert (run.status, run.config) == ("finished", {"p": "1"})


@pytest.mark.slow
def test_postgresql_drops_only_what_holds_a_nul(tmp_path, postgres_uri):
    store = trackers.MLflow(postgres_uri)
    bench = Bench(tmp_path, store.sink(tags={"team": "a\0b"}), config={"lr": 1, "raw": "\0"})
    bench.log({"loss": 1, "text": "a\0"})
    bench.add(records.Tags, values={"host": "node"})
    bench.end()
    assert sorted(why[:5] for why in bench.deliver().dropped) == ["'raw'", "'text"]
    run = store.only_run()
    assert (run.status, run.config, run.values("loss")) == ("finished", {"lr": "1"}, [1])
    assert (run.tags["host"], run.tags["team"]) == ("node", "a\ufffdb")


def test_a_broken_artifact_store_costs_no_result_and_no_status(
    tmp_path, mlflow_http, mlflow_behind
):
    answers = [500]
    bench = Bench(tmp_path, mlflow_behind(lambda p, _: answers[-1] if "artifacts" in p else None))
    for step in range(1500):
        (bench.log_image if step == 4 else bench.log)({"loss": step})
    bench.log_artifact({"weights": b"1"})
    bench.end()
    bench.start()
    wait_until(lambda: bench.standing().cursor.closed)
    bench.make_way()

    run, standing = mlflow_http.only_run(), bench.standing()
    assert (run.status, run.values("loss")) == ("finished", list(range(1500)))
    assert (standing.pending, standing.pending_results, standing.pending_artifacts) == (True, 0, 2)
    assert (standing.cursor.artifacts, "500" in standing.cursor.error) == (0, True)
    assert ["an upload is failing: 500" in text for text in bench.warnings()] == [True]
    assert bench.snapshots()

    answers.append(None)
    standing = bench.deliver()
    assert (standing.pending, standing.cursor.artifacts, bench.snapshots()) == (False, 1, [])
    run = mlflow_http.only_run()
    assert (run.status, len(run.values("loss"))) == ("finished", 1500)
    kinds = sorted(name.rpartition(".")[2] for name in mlflow_http.files(run))
    assert kinds == ["model/v1/weights", "png", "webp"]


def test_an_upload_in_flight_holds_back_neither_charts_nor_status(
    tmp_path, mlflow_http, mlflow_behind
):
    release = threading.Event()

    def trouble(path, body):
        if path.endswith("/big"):
            release.wait(60)

    bench = Bench(tmp_path, mlflow_behind(trouble))
    bench.log_artifact({"big": b"1"})
    bench.log({"loss": 1})
    bench.end()
    bench.start()
    wait_until(lambda: [run.status for run in mlflow_http.runs()] == ["finished"])
    assert mlflow_http.only_run().values("loss") == [1]
    assert "model.latest" not in mlflow_http.only_run().tags
    release.set()
    assert not bench.finish().pending
    assert mlflow_http.only_run().tags["model.latest"] == "model/v1"


def test_a_file_that_fails_costs_no_other_and_takes_no_alias_back(
    tmp_path, mlflow_http, mlflow_behind
):
    puts = []

    def trouble(path, body):
        if "mlflow-artifacts/artifacts" in path:
            puts.append(name := path.partition("/model/")[2])
            return 413 if name == "v2/huge" else 503 if puts == ["v1/a", "v1/b"] else None

    bench = Bench(tmp_path, mlflow_behind(trouble))
    bench.log_artifact({"a": b"1", "b": b"2"}, ["latest", "best"])
    bench.log_artifact({"huge": b"3", "small": b"4"})
    bench.end()
    standing = bench.deliver()

    assert puts == ["v1/a", "v1/b", "v2/huge", "v2/small", "v1/b"]
    assert ([why[:15] for why in standing.dropped], standing.pending) == (
        ["'model/v2/huge'"],
        False,
    )
    tags = mlflow_http.only_run().tags
    assert (tags["model.latest"], tags["model.best"]) == ("model/v2", "model/v1")


def test_an_s3_root_without_boto3_says_what_to_install(tmp_path, mlflow_sqlite, monkeypatch):
    mlflow_sqlite.client.create_experiment(mlflow_sqlite.experiment, "s3://bucket/root")
    monkeypatch.setitem(sys.modules, "boto3", None)
    bench = Bench(tmp_path, mlflow_sqlite.sink())
    bench.log_artifact({"weights": b"1"})
    bench.log({"loss": 1})
    bench.end()
    standing = bench.deliver()

    assert (standing.pending_artifacts, bench.lane.whole) == (1, False)
    assert ["pip install boto3" in text for text in bench.warnings()] == [True]
    run = mlflow_sqlite.only_run()
    assert (run.status, run.values("loss")) == ("finished", [1])


def test_timestamps_part_the_values_of_one_step_and_stay_true():
    clock, times = Clock({}), [1000 + n / 20_000 for n in range(20_000)]
    stamps = [clock.stamp("", 0, time)[0] for time in times]
    assert stamps[:900] == list(range(1_000_000, 1_000_900))
    assert stamps == sorted(stamps)
    assert max(abs(ms / 1000 - time) for ms, time in zip(stamps, times, strict=True)) < 1


def test_databricks_is_told_that_it_needs_a_path(tmp_path):
    import mlflow

    bench = Bench(tmp_path, MLflowSink("databricks", experiment_name="e"))
    try:
        assert "'/Users/YOUR_LOGIN/e'" in bench.deliver().cursor.error
        assert mlflow.get_tracking_uri() == "databricks"  # Where its artifact code looks.
    finally:
        mlflow.set_tracking_uri(None)
