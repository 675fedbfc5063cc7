"""Imported by the fork server: pays once for what every logging process needs."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import signal
import sys
import tempfile

from ray_trackers.sinks.registry import sink_class

#: Each process would import these by itself.
_NEEDED_LATE = (
    "encodings.utf_8_sig",
    "multiprocessing.popen_forkserver",
    "multiprocessing.queues",
    "multiprocessing.synchronize",
    "ray_trackers.pipeline.entry",
    "ray_trackers.pipeline.worker.process",
)

gc.disable()  # An import makes little garbage, and looking for it takes a fifth of the time.
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Not inherited by a fork server's second start.
# Python was started elsewhere, so that no file in the user's directory stands in for a module.
sys.path[:] = filter(None, sys.path)
for _name in _NEEDED_LATE:
    importlib.import_module(_name)
with contextlib.suppress(OSError, ValueError):
    # What an SDK makes on import goes where the supervisor clears up, as no exit hook will run.
    _directory, tempfile.tempdir = json.loads(sys.stdin.readline())
    os.chdir(_directory)

# The supervisor sends each sink's kind at once, and its options when it learns them.
for _line in sys.stdin:
    _kind, _options = json.loads(_line)
    # Only speed is at stake: the same error comes up, and is reported, when a run opens.
    with contextlib.suppress(Exception):
        sink_class(_kind).from_options(_options).warm_up()
tempfile.tempdir = None
gc.freeze()  # The collector would otherwise write to, and so copy, every shared page.
gc.enable()
