"""What is measured from outside a sweep."""

from __future__ import annotations

import contextlib
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from tests.support.processes import logging_processes, supervisors

Watch = Callable[["subprocess.Popen[bytes]", Path], dict[str, float]]


def total_pss_mb(pid: int) -> float:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 1e6


def our_peak_memory(sweep: subprocess.Popen[bytes], directory: Path) -> dict[str, float]:
    """Of the supervisor and all that it starts. They are few, so this is quick."""
    peak = 0.0
    while sweep.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(total_pss_mb(each.pid) for each in supervisors(sweep.pid)))
        time.sleep(1.0)
    return {"our_pss_mb": peak}


def delays(sweep: subprocess.Popen[bytes], directory: Path) -> dict[str, float]:
    """Time each result from Tune's loop into the MLflow store, and count logging processes."""
    seen: dict[tuple[str, int], float] = {}
    most, count_at = 0, 0.0
    query = "SELECT run_uuid, timestamp FROM metrics WHERE key = 'metric0'"
    while sweep.poll() is None:
        with contextlib.closing(sqlite3.connect(directory / "mlflow.db", timeout=60)) as store:
            for run, milliseconds in store.execute(query).fetchall():
                seen.setdefault((run, milliseconds), time.time() - milliseconds / 1000)
        if time.monotonic() >= count_at:  # At each look, this would take a third of a core.
            count_at = time.monotonic() + 3.0
            with contextlib.suppress(psutil.Error):
                most = max([most, *map(len, map(logging_processes, supervisors(sweep.pid)))])
        time.sleep(0.25)
    waits = list(seen.values())
    return {"median_delay": statistics.median(waits), "max_delay": max(waits), "processes": most}
