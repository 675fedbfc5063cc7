"""Signs of life for an upload, which is one request and shows no progress until it is done."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator

import psutil

from ray_trackers.common import limits

SECONDS = 1.0
#: Less than this is the process's own bookkeeping.
_NOISE_BYTES = 64 << 10


@contextlib.contextmanager
def heartbeats(size_bytes: int, progress: Callable[[], None]) -> Iterator[None]:
    """Report progress each second, for as long as an upload of this size may still be moving."""
    patience = size_bytes / limits.SLOWEST_UPLOAD_BYTES_PER_SECOND
    over = threading.Event()

    def watch() -> None:
        started = moved_at = time.monotonic()
        seen = 0.0
        while not over.wait(SECONDS) and (now := time.monotonic()) < started + patience:
            if (read := _bytes_read()) >= seen + _NOISE_BYTES:
                seen, moved_at = read, now
            on_time = now < started + size_bytes / limits.USUAL_UPLOAD_BYTES_PER_SECOND
            if on_time or now < moved_at + limits.QUIET_UPLOAD_SECONDS:
                progress()

    if patience > SECONDS:
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _bytes_read() -> float:
    """An SDK, or its helper process, reads a file only as fast as the network takes it."""
    process = psutil.Process()
    try:
        return sum(each.io_counters().read_chars for each in [process, *process.children()])
    except AttributeError:
        return math.inf  # Only Linux counts them. Elsewhere an upload is taken to be moving.
    except (psutil.Error, OSError, ValueError):
        return 0
