import contextlib
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import cluster_address
from tests.support.gate import Gate
from tests.support.processes import environment, processes_with, run_command, wait_until
from tests.support.trackers import WANDB_KEY


@pytest.fixture(scope="package")
def cluster(shared_cluster):
    with cluster_address(shared_cluster) as address:
        yield address


class Scene:
    """A driver process whose two trackers are each behind a gate."""

    def __init__(self, home, cluster, mlflow, wandb, gates):
        self.home, self.trackers, self.gates = home, (mlflow, wandb), gates
        self.experiment = home / "storage" / "sweep"
        self.driver = None
        self.plan = {
            "home": str(home),
            "cluster": cluster,
            "storage": str(home / "storage"),
            "mlflow": {"tracking_uri": gates[0].url, "experiment_name": mlflow.experiment},
            "wandb": {"project": "tests", "mode": "online", "settings": {"base_url": gates[1].url}},
            "checkpoints": False,
            "remote": None,
            "restore": None,
        }
        self.variables = {"WANDB_API_KEY": WANDB_KEY, "TUNE_GLOBAL_CHECKPOINT_S": "1"}

    def start(self, **plan):
        self.plan |= plan
        script = Path(__file__).with_name("driver.py")
        with (self.home / "output.txt").open("a") as output:
            self.driver = subprocess.Popen(
                [sys.executable, script, json.dumps(self.plan)],
                env=environment(SCENE=str(self.home), **self.variables),
                stdout=output,
                stderr=output,
                start_new_session=True,  # So that Ctrl-C can go to its group, as a terminal's does.
            )

    def run_until_reported(self, count=5, **plan):
        self.start(**plan)
        self.wait_for_more(count)

    def wait_for_more(self, count=5):
        before = {name: len(values) for name, values in self.reported().items()}

        def has_more():
            assert self.driver.poll() is None, self.output()
            now = self.reported()
            return len(now) == 2 and all(len(now[n]) >= before.get(n, 0) + count for n in now)

        wait_until(has_more)

    def wait_until_delivering(self):
        for tracker in self.trackers:
            wait_until(
                lambda t=tracker: sum(bool(r.values("value")) for r in t.runs()) == 2, interval=0.5
            )

    def finish(self, timeout=90):
        (self.home / "stop").touch()
        assert self.driver.wait(timeout) == 0, self.output()

    def network(self, *modes):
        for gate, mode in zip(self.gates, modes * 2, strict=False):
            gate.mode = mode

    def output(self):
        return (self.home / "output.txt").read_text()

    def reported(self):
        by_trial = defaultdict(list)
        with contextlib.suppress(FileNotFoundError):
            for line in (self.home / "reported.jsonl").read_text().split("\n")[:-1]:
                name, value = json.loads(line)
                by_trial[name].append(value)
        return by_trial

    def processes_left(self):
        return processes_with("SCENE", str(self.home))

    def kill_everything(self):
        """Freeze all first, so that none can react to another's death."""
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in self.processes_left():
                with contextlib.suppress(psutil.NoSuchProcess):
                    act(process)
        self.driver.wait(30)

    def command(self, *arguments, **options):
        return run_command(*arguments, **self.variables | options)

    def assert_landed_once(self, status, *, unwitnessed=0, trackers=None):
        """A kill may fall between the callbacks and the witness, who then misses a result."""
        reported = self.reported()
        for tracker in trackers or self.trackers:
            runs = tracker.runs()
            assert [(run.name, run.status) for run in runs] == [
                (n, status) for n in sorted(reported)
            ]
            for run in runs:
                landed, witnessed = run.values("unique"), set(reported[run.name])
                assert [value for value in landed if value in witnessed] == reported[run.name]
                assert len(landed) == len(set(landed)) <= len(witnessed) + unwitnessed


@pytest.fixture
def scene(tmp_path, cluster, mlflow_http, wandb_online):
    with Gate(mlflow_http.uri) as first, Gate(wandb_online.server.url) as second:
        scene = Scene(tmp_path, cluster, mlflow_http, wandb_online, (first, second))
        yield scene
        if scene.driver:
            scene.kill_everything()
            print(scene.output())
