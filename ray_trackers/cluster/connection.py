"""Calling Ray from a background thread, while the user's thread may call `ray.shutdown()`.

A call that is under way at that moment may never return, or may end the process. One that comes
later starts a new cluster. So background threads make only calls that return at once, inside
`connected`, and wait for a result through its `future()`.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

import ray

#: `ray.shutdown()` holds this. Older releases have no such lock, and there we can only check first.
SHUTDOWN_LOCK = getattr(
    sys.modules.get("ray._private.worker"), "_connect_or_shutdown_lock", threading.RLock()
)


class DisconnectedError(Exception):
    """This process is not connected to Ray any more."""


@contextlib.contextmanager
def connected() -> Iterator[None]:
    """Keep `ray.shutdown()` waiting meanwhile. Raise `DisconnectedError` if it has come already."""
    with SHUTDOWN_LOCK:
        if not ray.is_initialized():
            raise DisconnectedError
        yield


def current_connection() -> tuple[str, str] | None:
    """Return this process's node and job. They change with each `ray.init()`."""
    with contextlib.suppress(DisconnectedError), connected():
        context = ray.get_runtime_context()
        return context.get_node_id(), context.get_job_id()
    return None
