"""Starting the fork server, and telling `worker/preload.py` there what to prepare."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import multiprocessing.forkserver
import os
import tempfile
from typing import Any

from ray_trackers.pipeline.entry import PRELOAD


class ForkServer:
    def __init__(self, directory: str) -> None:
        # Its standard input is the one file that it inherits.
        reading, writing = os.pipe()
        os.dup2(reading, 0)
        os.close(reading)
        multiprocessing.set_forkserver_preload([PRELOAD])
        multiprocessing.forkserver.ensure_running()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self._to_preload = open(writing, "w", buffering=1)  # noqa: SIM115
        self._tell([directory, tempfile.gettempdir()])

    def warm_up(self, kind: str, options: dict[str, Any]) -> None:
        self._tell([kind, options])

    def start_serving(self) -> None:
        """It forks nothing before this, and warms up nothing after."""
        with contextlib.suppress(BrokenPipeError):
            self._to_preload.close()

    def _tell(self, line: object) -> None:
        if not self._to_preload.closed:
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps(line), file=self._to_preload)
