"""Imported by the fork server: pays once for what every logging process needs."""

from __future__ import annotations

import contextlib
import gc
import json
import os

from ray_trackers.pipeline import worker  # noqa: F401
from ray_trackers.pipeline.destinations import Destination
from ray_trackers.pipeline.messages import PRELOAD_VARIABLE

gc.disable()  # An import makes little garbage, and looking for it takes a fifth of the time.
for _fields in json.loads(os.environ.pop(PRELOAD_VARIABLE, "[]")):
    # Only speed is at stake: the same error comes up, and is reported, when a run opens.
    with contextlib.suppress(Exception):
        Destination.from_json(_fields).build().warm_up()
gc.freeze()  # The collector would otherwise write to, and so copy, every shared page.
gc.enable()
