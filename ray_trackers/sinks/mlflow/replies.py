"""Seeing the HTTP replies behind MLflow's errors, which keep neither a status nor a header.

MLflow has no hook for that, nor for one request's timeout, so `requests` is wrapped. This module
is imported in logging processes alone.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from urllib3 import Retry

_send = HTTPAdapter.send
_this_thread = threading.local()


@dataclass
class Exchange:
    """One call to MLflow: the time that its requests get on top, and the last reply."""

    extra_seconds: float
    reply: Response | None = None


@contextlib.contextmanager
def watched(extra_seconds: float = 0.0) -> Iterator[Exchange]:
    """Keep the last reply that this thread gets, and give its requests more time."""
    _this_thread.exchange = Exchange(extra_seconds)
    try:
        yield _this_thread.exchange
    finally:
        _this_thread.exchange = None


def sees_replies() -> bool:
    """Tell whether the wrapper works. Ask after this thread has had an answer from a server."""
    return getattr(_this_thread, "has_watched", False)


def _watching_send(adapter: HTTPAdapter, request: PreparedRequest, *a: Any, **options: Any) -> Any:
    exchange: Exchange | None = getattr(_this_thread, "exchange", None)
    if exchange is None:
        return _send(adapter, request, *a, **options)
    if not isinstance(getattr(adapter, "max_retries", None), Retry) or "timeout" not in options:
        return _send(adapter, request, *a, **options)  # `sees_replies` then says no.
    _this_thread.has_watched = True
    adapter.max_retries.raise_on_status = False  # Or a 429 or 503 is an error with no reply.
    if isinstance(options.get("timeout"), int | float):
        options["timeout"] += exchange.extra_seconds
    exchange.reply = None
    exchange.reply = _send(adapter, request, *a, **options)
    return exchange.reply


HTTPAdapter.send = _watching_send  # type: ignore[method-assign, assignment]
