"""Hands each finished trial to `bare_sdk.py`, with the same points, params and tags as we log."""

from __future__ import annotations

import json
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ray import tune

_TAGS = ("trial_id", "node_ip", "hostname", "pid", "date")
_ORIGIN = ("user", "source", "commit", "source_type", "trial_name", "key")


class BareCallback(tune.Callback):
    def __init__(self, tracker: str, place: str) -> None:
        command = [sys.executable, "-m", "benchmarks.bare_sdk", tracker, place]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, **pipes, text=True, bufsize=1)
        self._sender = ThreadPoolExecutor(1)  # A full pipe must not hold up Tune.
        self._rows: defaultdict[str, list[dict[str, float]]] = defaultdict(list)

    def on_trial_result(self, trial: Any, result: dict[str, Any], **info: Any) -> None:
        row = {k: v for k, v in result.items() if type(v) in (int, float) and k not in _TAGS}
        self._rows[trial.trial_id].append(row | {"attempt": 1})

    def on_trial_complete(self, trial: Any, **info: Any) -> None:
        tags = {key: trial.last_result[key] for key in _TAGS} | {"trial_log_path": trial.path}
        run = {"name": str(trial), "config": trial.config, "rows": self._rows.pop(trial.trial_id)}
        run |= {"tags": tags, "origin": dict.fromkeys(_ORIGIN, "text")}
        self._sender.submit(print, json.dumps(run), file=self._process.stdin)

    def finish(self) -> float:
        """Wait until all is logged, and return the CPU time that it took."""
        self._sender.shutdown()
        return float(self._process.communicate(timeout=600)[0])
