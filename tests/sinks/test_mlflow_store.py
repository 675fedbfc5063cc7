"""MLflow's own migrations survive neither a race nor a kill."""

import subprocess
import sys

from tests.support import trackers
from tests.support.processes import environment, wait_until

CREATE = """
import sys
from ray_trackers.sinks.mlflow.preload import warm_up
warm_up(None)
from ray_trackers.sinks.mlflow.store import connect
connect(sys.argv[1]).create_run("0")
"""


def test_several_processes_create_one_store_after_a_kill_during_its_creation(tmp_path):
    uri = f"sqlite:///{tmp_path}/mlflow.db"

    def creator():
        return subprocess.Popen([sys.executable, "-c", CREATE, uri], env=environment())

    killed = creator()
    wait_until(lambda: any(f.stat().st_size for f in tmp_path.rglob("*.db")), interval=0.01)
    killed.kill()
    assert (killed.wait(30), (tmp_path / "mlflow.db").exists()) == (-9, False)

    assert [process.wait(120) for process in [creator() for _ in range(3)]] == [0, 0, 0]
    assert len(trackers.MLflow(uri).client.search_runs(["0"])) == 3
