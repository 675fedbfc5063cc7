"""`ray.shutdown()` while our threads use Ray, and a new cluster in the same process."""

import inspect

import pytest
import ray

from ray_trackers.cluster.connection import SHUTDOWN_LOCK
from tests.support.processes import run_python

DRIVER = """
    import ray
    from pathlib import Path
    from ray_trackers import Tracker
    from ray_trackers.sinks import JsonlSink
    from tests.support.trackers import Jsonl

    @ray.remote(num_cpus=0)
    def log_by_the_relay(run, number):
        from ray_trackers.channel import routes, sender
        sender.connect = lambda server, _: routes.ray_relay().RelayRoute(server)
        run.log({"n": number})
        return run.flush()

    def log_and_shut_down(number, before_the_end):
        ray.init(num_cpus=1, include_dashboard=False)
        assert ray.get(log_by_the_relay.remote(run, number), timeout=90)
        before_the_end()
        ray.shutdown()

    run = Tracker("run", [JsonlSink()])
    log_and_shut_down(0, lambda: None)
    log_and_shut_down(1, run.close)
    print(Jsonl.read(Path("run")).values("n"), ray.is_initialized())
"""


@pytest.mark.system
def test_a_run_is_reached_on_one_cluster_after_another():
    done = run_python(DRIVER, timeout=240)
    assert done.stdout.splitlines()[-1] == "[0, 1] False"
    assert "ray_trackers: jsonl: 2 results" in done.stderr


def test_the_lock_is_the_one_that_shutdown_takes():
    worker = ray._private.worker
    if "with_connect_or_shutdown_lock" not in inspect.getsource(worker.shutdown):
        assert tuple(map(int, ray.__version__.split(".")[:2])) < (2, 61)
        pytest.skip("this release has no such lock")
    assert SHUTDOWN_LOCK is worker._connect_or_shutdown_lock
