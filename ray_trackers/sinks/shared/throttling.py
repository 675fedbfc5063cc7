"""How long a server has asked to be left alone."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from ray_trackers.common import limits

if TYPE_CHECKING:
    from requests import Response


def seconds_to_wait(reply: Response) -> float:
    """Read `Retry-After` and `RateLimit-Reset`, for `ThrottledError`. Without them it is 0."""
    from urllib3 import Retry  # The user's process has no use for it.
    from urllib3.exceptions import InvalidHeader

    headers, seconds = reply.headers, 0.0
    if reply.status_code >= 400:
        with contextlib.suppress(KeyError, InvalidHeader):
            seconds = Retry().parse_retry_after(headers["Retry-After"])
    with contextlib.suppress(KeyError, ValueError):
        if reply.status_code == 429 or float(headers["RateLimit-Remaining"]) < 1:
            seconds = max(seconds, float(headers["RateLimit-Reset"]))
    return min(seconds, limits.LONGEST_THROTTLE_SECONDS)
