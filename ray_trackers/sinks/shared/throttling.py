"""How long a server has asked to be left alone."""

from __future__ import annotations

import contextlib

from requests import Response
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from ray_trackers.common import limits


def seconds_to_wait(reply: Response) -> float:
    headers, seconds = reply.headers, 0.0
    if not reply.ok:
        with contextlib.suppress(KeyError, InvalidHeader):
            seconds = Retry().parse_retry_after(headers["Retry-After"])
    with contextlib.suppress(KeyError, ValueError):
        if reply.status_code == 429 or float(headers["RateLimit-Remaining"]) < 1:
            seconds = max(seconds, float(headers["RateLimit-Reset"]))
    return min(seconds, limits.LONGEST_THROTTLE_SECONDS)
