"""A destination that is slow for longer than any of our time limits is not a stalled one."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ray_trackers import Tracker
from ray_trackers.common import limits
from ray_trackers.journal.status import survey
from ray_trackers.sinks import JsonlSink
from tests.support.delivering import Bench
from tests.support.processes import run_command, run_python, wait_until

pytestmark = pytest.mark.slow


def slow_batches(seconds):
    return lambda path, body: time.sleep(seconds * ("log-batch" in path))


def log_wide_results(directory, sink):
    with Tracker(directory, [sink]) as run:
        for step in range(400):
            run.log({f"m{k}": step for k in range(100)})


def is_pending(directory):
    return any(each.pending for run in survey(directory)[0] for each in run.deliveries)


def test_slow_and_shaky_servers_get_all(tmp_path, mlflow_http, mlflow_behind, wandb_online):
    """These mostly wait, so they run side by side."""
    count = itertools.count(1)

    def shaky():
        sink = mlflow_behind(
            lambda p, _: 503 if "log-batch" in p and next(count) % 10 == 0 else None
        )
        log_wide_results(tmp_path / "shaky", sink)

    def slow():
        log_wide_results(tmp_path / "slow", mlflow_behind(slow_batches(1)))

    def slow_link():
        (tmp_path / "weights").write_bytes(b"1" * (2 << 20))
        sink = mlflow_behind(lambda path, body: time.sleep(len(body) / (30 << 10)))
        with Tracker(tmp_path / "link", [sink]) as run:
            run.log_artifact(tmp_path / "weights")

    def dead_driver():
        sink = mlflow_behind(slow_batches(6))
        script = f"""
            import os, ray_trackers.sinks
            sink = ray_trackers.sinks.MLflowSink.from_options({sink.options()})
            run = ray_trackers.Tracker("dead", [sink])
            for step in range(100):
                run.log({{f"m{{k}}": step for k in range(100)}})
            os.kill(os.getpid(), 9)
        """
        run_python(script, cwd=tmp_path, exit_code=-9)
        wait_until(lambda: survey(tmp_path / "dead")[0][0].deliveries[0].cursor.closed, 150, 1)

    def synced():
        bench = Bench(tmp_path / "synced", mlflow_behind(slow_batches(8)))
        bench.log({f"m{k}": 0 for k in range(5000)})
        bench.end()
        run_command("sync", tmp_path / "synced")

    def stale():
        wandb_online.server.lag = 30
        with Tracker(tmp_path / "stale", [wandb_online.sink()]) as run:
            for step in range(20):
                run.log({"loss": step})

    with ThreadPoolExecutor(6) as pool:
        for job in [pool.submit(f) for f in (shaky, slow, slow_link, dead_driver, synced, stale)]:
            job.result(170)

    assert not is_pending(tmp_path)
    assert next(count) <= 46  # 40 requests' worth, and one more for each that failed.
    client = mlflow_http.client
    experiment = client.get_experiment_by_name(mlflow_http.experiment).experiment_id
    runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    for name, results in (("shaky", 400), ("slow", 400), ("dead", 100)):
        for key in runs[name].data.metrics:
            points = client.get_metric_history(runs[name].info.run_id, key)
            assert sorted(point.value for point in points) == list(range(results))
    sizes = {name: len(run.data.metrics) for name, run in runs.items()}
    assert sizes == {"shaky": 100, "slow": 100, "dead": 100, "run": 5000, "link": 0}
    assert client.list_artifacts(runs["link"].info.run_id, "weights/v0")[0].file_size == 2 << 20
    run = wandb_online.only_run()
    assert (run.status, wandb_online.server.rows_received) == ("finished", 20)


def test_a_store_that_accepts_nothing_ends_the_wait(tmp_path, mlflow_behind, capfd):
    (tmp_path / "weights").write_bytes(b"1" * (2 << 20))
    run = Tracker(tmp_path / "run", [mlflow_behind(lambda p, _: 500 if "artifacts" in p else None)])
    run.log_artifact(tmp_path / "weights")
    start = time.monotonic()
    run.close()
    assert time.monotonic() - start < limits.STALL_SECONDS + 20
    assert "1 artifact pending (500" in capfd.readouterr().err
    assert "failing: 500" in run_command("status", tmp_path).stdout


@pytest.mark.timed
def test_closing_takes_time_in_step_with_the_artifacts(tmp_path):
    (tmp_path / "file").write_text("small")

    def seconds(count):
        start = time.monotonic()
        with Tracker(tmp_path / str(count), [JsonlSink()]) as run:
            for _ in range(count):
                run.log_artifact(tmp_path / "file")
        assert len(list(tmp_path.glob(f"{count}/artifacts/file/*"))) == count
        assert not list(tmp_path.glob(f"{count}/.ray_trackers/*/snapshots/*"))
        print(f"{count:,} artifacts: {time.monotonic() - start:.1f} s")
        return time.monotonic() - start

    assert seconds(10_000) < 20 * seconds(1_000)
