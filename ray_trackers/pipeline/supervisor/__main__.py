"""The supervisor's entry point. multiprocessing never imports a `__main__` module again."""

from __future__ import annotations

import contextlib
import multiprocessing.resource_tracker
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback

from ray_trackers.common import limits
from ray_trackers.common.files import socket_directory
from ray_trackers.common.rank import started_by_ray
from ray_trackers.common.shortages import is_shortage
from ray_trackers.pipeline.message_socket import END_SIGNAL, MessageSocket
from ray_trackers.pipeline.supervisor.fork_server import ForkServer

_OPEN_FILES = 10_240


def main(descriptor: int, parent_pid: int, directory: str, kinds: list[str]) -> None:
    channel = MessageSocket(socket.socket(fileno=descriptor))
    try:
        _run(channel, parent_pid, directory, kinds)
    except Exception as error:
        from ray_trackers.common.errors import describe
        from ray_trackers.common.secrets import explain
        from ray_trackers.pipeline.messages import EVERY_SESSION, OutOfResources, Warn

        text = f"the supervisor failed: {describe(error)}"
        message = OutOfResources(explain(error)) if is_shortage(error) else Warn(text)
        channel.send((EVERY_SESSION, message))
        traceback.print_exc()
    finally:
        signal.raise_signal(END_SIGNAL)


def _run(channel: MessageSocket, parent_pid: int, directory: str, kinds: list[str]) -> None:
    descriptor = channel.fileno()
    _allow_many_files()
    _set_signals()
    os.set_inheritable(descriptor, False)
    if started_by_ray():
        parent_pid = _become_grandchild(descriptor, parent_pid)
    scratch = tempfile.tempdir = socket_directory()

    def end(*_: object) -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        signal.signal(END_SIGNAL, signal.SIG_DFL)
        os.killpg(0, END_SIGNAL)

    signal.signal(END_SIGNAL, end)
    fork_server = ForkServer(directory)
    for kind in kinds:
        fork_server.warm_up(kind, {})

    # Imported only now, so that the fork server's slow imports start first.
    from ray_trackers.pipeline.supervisor.serving import Supervisor

    supervisor = Supervisor(channel, fork_server, parent_pid)
    signal.signal(signal.SIGTERM, supervisor.flush_all)

    def end_when_overdue() -> None:
        """The main thread may be stuck, waiting for a fork server that hangs in an SDK."""
        while os.getppid() == parent_pid and not channel.peer_gone:
            time.sleep(1.0)
        left_at = active_at = time.monotonic()
        while time.monotonic() < active_at + limits.DRAIN_SECONDS + 5.0:
            time.sleep(1.0)
            active_at = max(left_at, supervisor.progress_at)
        os.killpg(0, END_SIGNAL)

    threading.Thread(target=end_when_overdue, daemon=True).start()
    supervisor.serve()


def _set_signals() -> None:
    """Replace whatever the user's process ignored or blocked. Our children inherit these."""
    # A scheduler sends SIGTERM to every process of a job, and we have until its SIGKILL.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Only the resource tracker outlives the end, to remove the queues' semaphores.
    signal.signal(END_SIGNAL, signal.SIG_IGN)
    multiprocessing.resource_tracker.ensure_running()
    signal.signal(END_SIGNAL, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _become_grandchild(descriptor: int, parent_pid: int) -> int:
    """Fork, as `ray.kill` kills an actor's direct children. Return the new parent's pid."""
    intermediate = os.getpid()
    if child := os.fork():
        os.close(descriptor)
        while os.getppid() == parent_pid and os.waitpid(child, os.WNOHANG) == (0, 0):
            time.sleep(0.5)
        os._exit(1)
    return intermediate


def _allow_many_files() -> None:
    """Each logging process takes five here, and the usual limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4:])
