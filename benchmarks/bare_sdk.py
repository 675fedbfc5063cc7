"""A short trial's calls to MLflow with nothing of ours around them, in a process that is warm."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.measuring import Bench
from benchmarks.speed import Row
from benchmarks.workload import Workload

HEADER = ("MLflow on SQLite", "CPU time, a run")
#: What a trial of 5 results x 5 metrics sends, with the keys that Tune adds.
_RESULTS, _KEYS, _TAGS = 5, 12, 12


def bare_sdk(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    """Two busy threads of one core slow each other, so it is also timed beside a sweep."""
    count = 10 if quick else 400
    with bench.store(served=False) as (_, uri):
        command = [sys.executable, "-m", "benchmarks.bare_sdk", uri, str(count)]

        def measure(*_: object) -> dict[str, float]:
            return {"ms": float(subprocess.check_output(command, timeout=600))}

        yield "The SDK alone", f"{measure()['ms']:.1f} ms"
        beside = bench.measure("none", Workload(count, 5, 5, "mlflow"), measure)
        yield "The SDK alone, beside an untracked sweep", f"{beside['ms']:.1f} ms"


def _milliseconds_for_a_run(uri: str, count: int) -> float:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, RunTag

    client = MlflowClient(uri)

    def log_a_run() -> None:
        tags = {f"origin{k}": "text" for k in range(5)}
        run = client.create_run("0", 1, tags, run_name="trial").info.run_id
        points = [Metric(f"m{k}", n, n, n) for n in range(_RESULTS) for k in range(_KEYS)]
        more_tags = [RunTag(f"tag{k}", "text") for k in range(_TAGS - len(tags))]
        client.log_batch(run, points, [Param("x", "1")], more_tags)
        client.set_terminated(run, "FINISHED", 2)

    log_a_run()
    start = time.process_time()
    for _ in range(count):
        log_a_run()
    return 1000 * (time.process_time() - start) / count


if __name__ == "__main__":
    print(_milliseconds_for_a_run(sys.argv[1], int(sys.argv[2])))
