"""The MLflow runs of this process. An id leads to the run that it was made for."""

from __future__ import annotations

import os
import re
import threading

from mlflow.exceptions import MlflowException

from ray_trackers.channel.handle import Handle
from ray_trackers.own_calls.copies import Copies
from ray_trackers.own_calls.current import Current, renewed, take_name, unserved, warn
from ray_trackers.own_calls.mlflow_points import Points
from ray_trackers.own_calls.mlflow_run import MLflowRun
from ray_trackers.own_calls.mlflow_uri import ID_PREFIX
from ray_trackers.sinks.shared.names import digest
from ray_trackers.tracker import tracker_on

ASK_THE_SERVER = "To reach the server itself, use MlflowClient(tracking_uri=...)."


class Runs:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        #: `log_table` holds this one, since it waits for threads that need the other.
        self.table_lock = threading.RLock()
        self._runs: dict[str, MLflowRun] = {}
        self._points = Points()
        #: Where a new run leads.
        self._bound: MLflowRun | None = None
        #: The files of one run at a time, with that run's id.
        self._copies: tuple[str, Copies] | None = None

    def bind(self, current: Current) -> MLflowRun:
        name = re.sub(r"[^\w-]", "_", current.id, flags=re.ASCII)
        run_id = ID_PREFIX + name + (f"-{digest(current.scope)}" if current.scope else "")
        with self.lock:
            if run_id not in self._runs:
                self._runs[run_id] = MLflowRun(run_id, current, self._points)
            self._bound = self._runs[run_id]
            if self._bound.current.handle is not current.handle:  # The run goes on, as in a retry.
                self._bound.names.clear()
            self._bound.current = current
            return self._bound

    def start(self) -> MLflowRun:
        """Return the run for a `start_run` that names no other."""
        if self._bound is None:  # A child process has inherited our tracking URI.
            warn("MLflow's calls in this process log nothing. Call setup_mlflow(tracker=...) in it")
            return self.bind(Current(tracker_on(Handle())))
        return self.bind(renewed(self._bound.current))

    def nest(self, parent: MLflowRun, name: str | None) -> MLflowRun:
        with self.lock:
            parent.root.nested += 1
            number = parent.root.nested
            stem = re.sub(r"[^\w-]", "_", name or f"run-{number}")
            label = take_name(stem, parent.names)
            run = MLflowRun(f"{parent.id}-{number}", parent.current, self._points, parent, label)
            self._runs[run.id] = run
            return run

    def find(self, run_id: str | None) -> MLflowRun:
        if run_id and not run_id.startswith(ID_PREFIX):
            raise MlflowException(unserved(f"The MLflow run {run_id!r}", ASK_THE_SERVER))
        # An id from another process, or from a checkpoint, stands for the run that is bound here.
        run = self._runs.get(run_id or "") or self._bound or self.start()
        current = run.root.current
        if current.now() is current:
            return run
        present = self.bind(current.now())
        return run if present is run.root else present

    def is_bound(self, run: MLflowRun) -> bool:
        return run.root is self._bound

    def copies_of(self, run: MLflowRun) -> Copies:
        """Only the run that is bound keeps its files: an actor may serve thousands of trials."""
        with self.lock:
            if self._copies and self._copies[0] == run.root.id:
                return self._copies[1]
            copies = Copies()
            if self.is_bound(run):
                self._copies = run.root.id, copies
            return copies

    def after_fork(self) -> None:
        """Another thread may have held a lock. SQLite's file is not ours to use or close."""
        self.lock, self.table_lock = threading.RLock(), threading.RLock()
        self._parents_copies, self._copies = self._copies, None


runs = Runs()
os.register_at_fork(after_in_child=runs.after_fork)
