"""The supervisor's entry point. multiprocessing never imports a `__main__` module again."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import socket
import sys
import threading
import time
from multiprocessing.connection import wait
from typing import Any, TextIO

from ray_trackers.common import limits
from ray_trackers.common.rank import started_by_ray
from ray_trackers.pipeline.channel import Channel


def main(descriptor: int, parent_pid: int, kinds: list[str]) -> None:
    # Whatever the user's process ignored or blocked is inherited, and we rely on these two.
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.set_inheritable(descriptor, False)
    if started_by_ray():
        parent_pid = _step_behind_a_stand_in(descriptor, parent_pid)
    channel = Channel(socket.socket(fileno=descriptor))
    to_preload = _start_fork_server(kinds)

    # Imported only now, so that the fork server's slow imports start first.
    from ray_trackers.common.secrets import explain
    from ray_trackers.pipeline.messages import Warn
    from ray_trackers.pipeline.supervisor import Supervisor

    def end_when_overdue() -> None:
        """The main thread may be stuck, waiting for a fork server that hangs in an SDK."""
        while os.getppid() == parent_pid and not channel.peer_gone:
            time.sleep(1.0)
        time.sleep(limits.DRAIN_SECONDS + 5.0)
        _end_process_group()

    threading.Thread(target=end_when_overdue, daemon=True).start()
    try:
        received: list[Any] = []
        while not received and not channel.peer_gone:
            wait([channel])  # type: ignore[list-item]
            received = channel.receive()
        if received:
            setup, *first = received
            with contextlib.suppress(BrokenPipeError), to_preload:
                for destination, _ in setup.sinks:
                    print(json.dumps([destination.kind, destination.options]), file=to_preload)
            Supervisor(channel, setup, parent_pid).serve(first)
    except Exception as error:
        channel.send(Warn(f"the supervisor failed: {type(error).__name__}: {explain(error)}"))
    finally:
        _end_process_group()


def _step_behind_a_stand_in(descriptor: int, parent_pid: int) -> int:
    """Fork, and return the parent's pid: `ray.kill` also kills an actor's direct children."""
    stand_in = os.getpid()
    if child := os.fork():
        os.close(descriptor)
        while os.getppid() == parent_pid and os.waitpid(child, os.WNOHANG) == (0, 0):
            time.sleep(0.5)
        os._exit(1)
    return stand_in


def _start_fork_server(kinds: list[str]) -> TextIO:
    """Return the way to the fork server's standard input, the one file that it inherits."""
    reading, writing = os.pipe()
    os.dup2(reading, 0)
    os.close(reading)
    multiprocessing.set_forkserver_preload(["ray_trackers.pipeline.preload"])
    multiprocessing.forkserver.ensure_running()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    to_preload = open(writing, "w", buffering=1)  # noqa: SIM115
    to_preload.writelines(json.dumps([kind, {}]) + "\n" for kind in kinds)
    return to_preload


def _end_process_group() -> None:
    # Not SIGKILL: multiprocessing's resource tracker outlives SIGTERM to remove semaphores.
    os.killpg(0, signal.SIGTERM)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
