"""What it costs to log to a run from Ray actors: `python -m benchmarks channel`."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from ray_trackers import Tracker
from ray_trackers.journal.lines import Journal
from ray_trackers.sinks import Sink

HEADER = (
    "Actors × rows of 10 metrics",  # noqa: RUF001
    "Rows a second",
    "Sender's CPU, a row",
    "Host's CPU, a row",
    "Largest sender",
    "Host",
)
_METRICS = [f"metric{number}" for number in range(10)]


class Discards(Sink):
    """The journal is still read by a logging process, as for any tracker."""

    def write(self, records: object) -> None:
        pass


def channel(_: object, repeats: int, quick: bool) -> Iterator[list[str]]:
    shapes = [(2, 2_000)] if quick else [(1, 200_000), (16, 12_500), (16, 125_000)]
    for actors, rows in shapes:
        command = [sys.executable, "-m", __spec__.name, str(actors), str(rows)]
        runs = [
            json.loads(subprocess.check_output(command, timeout=900).splitlines()[-1])
            for _ in range(repeats)
        ]
        rate, sender, host, sender_mb, host_mb = map(statistics.median, zip(*runs, strict=True))
        figures = [f"{rate:,.0f}", f"{sender:.0f} µs", f"{host:.1f} µs"]
        yield [f"{actors} × {rows:,}", *figures, f"{sender_mb:.0f} MB", f"{host_mb:.0f} MB"]  # noqa: RUF001


def _measure(actors: int, rows: int, directory: Path) -> list[float]:
    import resource

    import ray

    def peak_mb() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    @ray.remote(num_cpus=0)
    class Writer:
        def __init__(self, run: Tracker) -> None:
            self._run = run
            run.set_tags({"ready": True})

        def write(self, count: int) -> tuple[float, float]:
            began = time.process_time()
            for step in range(count):
                self._run.log(dict.fromkeys(_METRICS, step / 7))
            assert self._run.flush(None)
            return time.process_time() - began, psutil.Process().memory_info().rss / 2**20

    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False)
    with Tracker(directory, [Discards()], upload_timeout=0) as run:
        writers = [Writer.remote(run.scope(f"actor/{number}")) for number in range(actors)]
        ray.get([writer.write.remote(0) for writer in writers])
        began, cpu = time.monotonic(), time.process_time()
        senders = ray.get([writer.write.remote(rows) for writer in writers])
        seconds, cpu, total = time.monotonic() - began, time.process_time() - cpu, actors * rows
    with Journal.of(directory, "tracker").path.open("rb") as journal:
        assert sum(b'"record":"result"' in line for line in journal) == total
    sender_cpu, sender_mb = sum(each[0] for each in senders), max(each[1] for each in senders)
    return [total / seconds, sender_cpu / total * 1e6, cpu / total * 1e6, sender_mb, peak_mb()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(_measure(int(sys.argv[1]), int(sys.argv[2]), Path(scratch))))
