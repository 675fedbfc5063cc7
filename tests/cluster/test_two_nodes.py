"""A run's handles on another node than its host, and seeded chaos on the way between them.

`CHAOS_FAULTS` and `CHAOS_SEED` choose another run than the short one.
"""

import contextlib
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict

import pytest
import ray
from ray.cluster_utils import Cluster

from ray_trackers import Tracker
from ray_trackers.sinks import JsonlSink, Result
from tests.support.journals import records
from tests.support.processes import wait_until
from tests.support.trackers import Jsonl, files_in

pytestmark = pytest.mark.slow

FAULTS = int(os.environ.get("CHAOS_FAULTS", 8))
SEED = int(os.environ.get("CHAOS_SEED", 1))
FAR = {"resources": {"far": 0.01}, "num_cpus": 0}
NEAR = {"resources": {"near": 0.01}, "num_cpus": 0}


@pytest.fixture(scope="module")
def two_nodes():
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    head = {"num_cpus": 0, "resources": {"near": 1}, "include_dashboard": False}
    nodes = Cluster(initialize_head=True, head_node_args=head)
    try:
        ray.init(nodes.address)  # First, or an older Ray may put the driver on either node.
        nodes.far = nodes.add_node(num_cpus=0, resources={"far": 1})
        yield nodes
    finally:
        ray.shutdown()
        nodes.shutdown()


def relays():
    named = ray.util.list_named_actors(all_namespaces=True)
    return [each["name"] for each in named if each["namespace"] == "ray_trackers"]


def log_in_a_child(tracker):
    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(
            target=Tracker.log, args=[tracker, {"method": method}]
        )
        child.start()
        child.join(60)


def log_and_exit(tracker):
    for number in range(500):
        tracker.log({"n": number})


def log_a_file(tracker, path):
    with open(path, "wb") as file:
        file.write(bytes(5 << 20))
    tracker.log_artifact(path, "model")
    os.unlink(path)


def log_late(tracker):
    began = time.monotonic()
    tracker.log({"late": 1})
    return tracker.flush(), time.monotonic() - began < 3


def test_tasks_their_children_and_a_copy_that_comes_too_late(two_nodes, tmp_path, warnings_shown):
    def call(function, *arguments, **options):
        return ray.get(ray.remote(**FAR, **options)(function).remote(*arguments), timeout=90)

    with Tracker(tmp_path / "run", [JsonlSink()]) as run:
        call(log_in_a_child, run.scope("child"))
        call(log_a_file, run, str(tmp_path / "weights"))
        assert len(relays()) == 1
        call(log_and_exit, run.scope("task"), max_calls=1)  # As a task on a GPU does.
        copy = ray.put(run)
    landed = Jsonl.read(tmp_path / "run")
    assert (landed.values("child/method"), landed.values("task/n")) == (
        ["fork", "spawn"],
        [*range(500)],
    )
    assert len(files_in(tmp_path)["run/artifacts/model/v0/weights"]) == 5 << 20
    assert warnings_shown() == []
    wait_until(lambda: not relays())
    assert call(log_late, copy) == (False, True)


class Writer:
    """Each life of it counts from 0, and flushes only now and then."""

    def __init__(self, tracker):
        self.tracker, self.life, self.count = tracker, os.urandom(4).hex(), 0

    def work(self, flushes):
        for _ in range(200):
            self.tracker.log({"life": self.life, "n": self.count})
            self.count += 1
        return self.life, self.count if flushes and self.tracker.flush() else 0, os.getpid()


@pytest.mark.timeout(300 + 10 * FAULTS)
def test_all_that_was_acknowledged_lands_once_in_order_and_in_its_own_run(two_nodes, tmp_path):
    dice, struck = random.Random(SEED), Counter()
    runs = {name: Tracker(tmp_path / name, [JsonlSink()]) for name in "ab"}
    writers = {
        (name, scope): ray.remote(Writer)
        .options(max_restarts=-1, **place)
        .remote(runs[name].scope(scope))
        for name, scope, place in [("a", "near", NEAR), ("a", "far", FAR), ("b", "far", FAR)]
    }
    acknowledged, pids = defaultdict(Counter), {}

    def start_round(flushes):
        return {key: writer.work.remote(flushes()) for key, writer in writers.items()}

    def finish_round(calls):
        for key, call in list(calls.items()):
            with contextlib.suppress(ray.exceptions.RayActorError):
                life, count, pids[key] = ray.get(call, timeout=120)
                acknowledged[key] |= Counter({life: count})
                if count:
                    del calls[key]
        return not calls

    def strike(kind):
        if kind == "sender":
            os.kill(pids[dice.choice(sorted(pids))], signal.SIGKILL)
        elif kind == "relay":
            ray.kill(ray.get_actor(relays()[0], "ray_trackers"))
        else:
            two_nodes.remove_node(two_nodes.far)
            two_nodes.far = two_nodes.add_node(num_cpus=0, resources={"far": 1})
        struck[kind] += 1

    kinds = ["sender", "relay", "node"]
    for kind in kinds + dice.choices(kinds, [5, 4, 1], k=FAULTS - len(kinds)):
        wait_until(lambda: finish_round(start_round(lambda: True)), timeout=120)
        calls = start_round(lambda: dice.random() < 0.5)
        time.sleep(dice.uniform(0, 0.02))
        strike(kind)
        finish_round(calls)
    wait_until(lambda: finish_round(start_round(lambda: True)), timeout=120)
    for run in runs.values():
        run.close()

    lives = {}
    for name, scope in writers:
        rows = [row for row in records(tmp_path / name, Result) if row.scope == scope]
        assert [row.step for row in rows] == list(range(len(rows)))
        landed = defaultdict(list)
        for row in rows:
            landed[row.values[f"{scope}/life"]].append(row.values[f"{scope}/n"])
        for life, numbers in landed.items():
            assert numbers == list(range(len(numbers)))
            assert lives.setdefault(life, (name, scope)) == (name, scope)
        assert all(len(landed[life]) >= count for life, count in acknowledged[name, scope].items())
    print(
        dict(struck), sum(sum(each.values()) for each in acknowledged.values()), "rows acknowledged"
    )
    assert len(lives) > len(writers)
