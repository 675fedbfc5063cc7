"""Running out of descriptors, processes, threads or memory, which passes when others end."""

from __future__ import annotations

import contextlib
import errno
import os
import threading

_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)


def is_shortage(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in _ERRORS
    # Python gives no errno for a thread.
    return isinstance(error, RuntimeError) and "can't start new thread" in str(error)


def check_spare(descriptors: int, threads: int) -> None:
    """Raise the system's error unless this many more can be had. Threads count as processes."""
    over = threading.Event()
    with contextlib.ExitStack() as stack:
        for _ in range(descriptors):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        for _ in range(threads):
            thread = threading.Thread(target=over.wait, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(over.set)
