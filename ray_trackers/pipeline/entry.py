"""A logging process's entry point. It imports late, so that the supervisor loads no sinks."""

from __future__ import annotations

import importlib
from typing import Any

#: The fork server imports this, and every logging process is forked from it.
PRELOAD = "ray_trackers.pipeline.worker.preload"


def run_logging_process(*arguments: Any) -> None:
    importlib.import_module("ray_trackers.pipeline.worker.process").run(*arguments)
