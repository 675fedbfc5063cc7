"""Runs one sweep in a fresh process, and checks in the tracker's own store that all landed."""

from __future__ import annotations

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.watchers import Watch
from benchmarks.workload import EXPERIMENT, Workload
from tests.support.mlflow_server import mlflow_server
from tests.support.wandb_offline import read_offline_run

_TIMEOUT_SECONDS = 3600
_CREATE_STORE = "import sys, mlflow; mlflow.MlflowClient(sys.argv[1]).search_experiments()"


class Bench:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._empty_store = scratch / "empty.db"
        command = [sys.executable, "-c", _CREATE_STORE, f"sqlite:///{self._empty_store}"]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)

    def measure(self, who: str, workload: Workload, watch: Watch | None = None) -> dict[str, float]:
        """Return the figures of one sweep. `who` is "none", "ray", "ours" or "sdk"."""
        with self.store("server" in workload.trackers and who != "none") as (directory, uri):
            arguments = [who, json.dumps(vars(workload)), str(directory), uri]
            with (directory / "output.txt").open("w+") as output:
                command = [sys.executable, "-m", "benchmarks.sweep", *arguments]
                sweep = subprocess.Popen(command, stdout=output, stderr=output)
                watched = watch(sweep, directory) if watch else {}
                if sweep.wait(_TIMEOUT_SECONDS) != 0:
                    output.seek(0)
                    raise RuntimeError(f"{workload} failed with {who}:\n{output.read()[-3000:]}")
            figures = json.loads((directory / "figures.json").read_text())
            if who != "none":
                figures["missing"] = _missing_points(workload, directory)
            if who in ("ours", "sdk") and figures["missing"]:
                raise RuntimeError(f"{workload}: {figures['missing']} points did not land once")
            return figures | watched

    @contextlib.contextmanager
    def store(self, served: bool) -> Iterator[tuple[Path, str]]:
        """Yield a new directory with an empty MLflow store, and the URI to log to."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            directory = Path(name)
            uri = f"sqlite:///{shutil.copy(self._empty_store, directory / 'mlflow.db')}"
            server = mlflow_server(uri, directory / "artifacts") if served else None
            with server or contextlib.nullcontext(uri) as address:
                yield directory, address


def mlflow_points(directory: Path) -> int:
    with contextlib.closing(sqlite3.connect(directory / "mlflow.db", timeout=60)) as store:
        return store.execute("SELECT count(*) FROM metrics WHERE key LIKE 'metric%'").fetchone()[0]


def _missing_points(workload: Workload, directory: Path) -> int:
    # A function with no checkpoint starts again after a pause, and reports its first result twice.
    expected = workload.trials * (workload.results + workload.pauses) * workload.metrics
    missing = 0
    if "mlflow" in workload.trackers:
        missing += abs(expected - mlflow_points(directory))
    if "wandb" in workload.trackers:
        runs = map(read_offline_run, directory.glob("wandb/offline-run-*/*.wandb"))
        rows = (row for run in runs if run.project == EXPERIMENT for row in run.history)
        missing += abs(expected - sum(key.startswith("metric") for row in rows for key in row))
    if "jsonl" in workload.trackers:
        texts = (file.read_text() for file in directory.glob("*/*/metrics.jsonl"))
        missing += abs(expected - sum(text.count('"metric') for text in texts))
    return missing
