"""`setup_mlflow(tracker=...)` and `setup_wandb(tracker=...)`. They change their process."""

import json
import tracemalloc

import pytest
from mlflow.entities import Metric

from ray_trackers import setup_wandb
from ray_trackers.own_calls.mlflow_points import Points
from tests.support.processes import run_python

SCRIPT = """
import json, multiprocessing, os, sys, threading
from concurrent.futures import ThreadPoolExecutor
import mlflow, wandb
from ray_trackers import Tracker, setup_mlflow, setup_wandb
from ray_trackers.sinks import JsonlSink, MLflowSink

def child(scope):
    mlflow.log_metric("forked", 1)
    wandb.log({"forked_w": 1})
    setup_mlflow(tracker=scope).log_metric("m", 7, step=3)
    mlflow.log_text("note", "a.txt")
    run = setup_wandb(tracker=scope)
    wandb.init().log({"w": 8})
    run.summary["last"] = run.summary["w"]

def default_sink():
    (sink := MLflowSink()).prepare(None)
    return sink.options()

seen, pool = {"before": default_sink()}, ThreadPoolExecutor(1)
first = Tracker("first", [JsonlSink()])
setup_mlflow({"lr": 0.5}, tracker=first)
first_id, first_run = mlflow.active_run().info.run_id, setup_wandb(tracker=first)
with mlflow.start_run(), wandb.init(config={"depth": 2}):
    mlflow.log_metric("m", 1)
    wandb.log({"w": 1})
pool.submit(mlflow.log_metric, "thread", 1).result()
process = multiprocessing.get_context("fork").Process(target=child, args=[first.scope("a/3")])
process.start()
process.join(60)
seen["while_bound"], seen["inherited"] = default_sink(), os.environ.get("MLFLOW_TRACKING_URI")

with Tracker("second", [JsonlSink(), MLflowSink(sys.argv[1], experiment_name=sys.argv[2])]) as two:
    setup_mlflow(tracker=two), setup_wandb(tracker=two)
    mlflow.log_metric("m", 2)
    wandb.log({"w": 2})
    pool.submit(mlflow.log_metric, "thread", 2).result()
    mlflow.MlflowClient().log_text(first_id, "late", "late.txt")
    first_run.log({"w": 3})
    first.close()
    mlflow.log_metric("m", 3, step=1)
    mlflow.end_run()

mlflow.log_metric("m", 4), mlflow.log_text("x", "x.txt"), mlflow.log_table({"a": [1]}, "t.json")
mlflow.log_table({"a": [2]}, "t.json")
pool.submit(mlflow.log_metric, "thread", 3).result()
wandb.log({"w": 4}), wandb.run.summary.update(late=1), wandb.finish()
seen["found"] = list(mlflow.search_runs(experiment_names=[sys.argv[2]])["metrics.m"])
seen["after"] = default_sink()
mlflow.set_experiment(sys.argv[2])
with mlflow.start_run():
    mlflow.log_metric("m", 5)
seen["found_later"] = sorted(mlflow.search_runs()["metrics.m"])
seen["new_wandb_run"] = isinstance(wandb.init(mode="disabled"), wandb.sdk.wandb_run.Run)
seen["ray"] = "ray" in sys.modules
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory, mlflow_store):
    from tests.support import trackers

    root, mlflow = tmp_path_factory.mktemp("bound"), trackers.MLflow(mlflow_store)
    start = (
        f"import os, sys; os.chdir({str(root)!r}); sys.argv += {[mlflow.uri, mlflow.experiment]}"
    )
    done = run_python(start + SCRIPT)
    return root, json.loads(done.stdout.splitlines()[-1]), done.stderr


def values(file, key):
    rows = map(json.loads, file.read_text().splitlines())
    return [row[key] for row in rows if key in row]


def test_run_objects_ids_and_threads_stay_with_their_run_when_another_is_bound(ran):
    first, second = (ran[0] / name / "metrics.jsonl" for name in ("first", "second"))
    assert [values(first, key) for key in ("m", "w", "thread")] == [[1], [1, 3], [1, 2]]
    assert [values(second, key) for key in ("m", "w", "thread")] == [[2, 3], [2], []]
    assert (ran[0] / "first/artifacts/late.txt").read_text() == "late"
    facts = json.loads((ran[0] / "first/run.json").read_text())
    assert facts["config_changes"] == {"lr": 0.5, "depth": 2}
    assert not ran[1]["ray"]


def test_a_child_logs_to_the_run_or_to_a_scope(ran):
    first = ran[0] / "first"
    assert [values(first / "metrics.jsonl", key) for key in ("forked", "forked_w")] == [[1], [1]]
    [scoped] = first.glob("metrics.*.jsonl")
    assert [values(scoped, key) for key in ("m", "w", "step")] == [[7], [8], [3, 4]]
    assert (first / "artifacts/a/3/a.txt").read_text() == "note"
    assert json.loads((first / "run.json").read_text())["summary"] == {"a/3/last": 8}


def test_after_the_end_late_calls_are_skipped_and_the_sdks_are_the_users_again(ran):
    _, seen, said = ran
    assert (seen["found"], seen["found_later"], seen["new_wandb_run"]) == ([3], [3, 5], True)
    assert said.count("second is closed") == 1


def test_our_uri_reaches_no_later_sink_or_process(ran):
    seen = ran[1]
    assert seen["before"] == seen["while_bound"] == seen["after"]
    assert seen["inherited"] is None


@pytest.mark.parametrize("ending", ["run.close()", ""])
def test_no_mlflow_store_is_made_at_exit(tmp_path, ending):
    run_python(f"""
        import os
        from ray_trackers import Tracker, setup_mlflow
        os.chdir({str(tmp_path)!r})
        setup_mlflow(tracker=(run := Tracker("run"))).log_metric("m", 1)
        {ending}
    """)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_tracker_must_be_one():
    with pytest.raises(TypeError, match="must be a Tracker"):
        setup_wandb(tracker="runs/ppo")


@pytest.mark.parametrize("keys", [20, 100_000])
def test_the_points_that_are_kept_are_bounded_in_all(keys):
    points, sizes = Points(max_points=2_000, max_keys=200), []
    tracemalloc.start()
    try:
        for step in range(20_000):
            points.add("run", Metric(f"key{step % keys}", step / 7, step, step))
            if step % (100 if keys > 200 else 1_000) == 0:
                points.add("run", Metric("rare", float("nan"), step, step))
            if step in (3_999, 19_999):
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] < min(1.5 * sizes[0], 800_000)
    assert points.history("run", "rare")[0].step == 0
    assert points.latest("run")[-1].value == 19_999 / 7
