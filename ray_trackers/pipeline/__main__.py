"""The supervisor's entry point. multiprocessing never imports a `__main__` module again."""

from __future__ import annotations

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
from typing import Any

from ray_trackers.common import limits
from ray_trackers.common.secrets import explain
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.channel import Channel


def main(descriptor: int, parent_pid: int) -> None:
    # Whatever the user's process ignored or blocked is inherited, and we rely on these two.
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=descriptor))
    received: list[Any] = []
    while not received and not channel.peer_gone:
        wait([channel])  # type: ignore[list-item]
        received = channel.receive()
    if not received:
        return
    setup: messages.Configure = received[0]
    os.environ[messages.PRELOAD_VARIABLE] = json.dumps([vars(sink[0]) for sink in setup.sinks])
    multiprocessing.set_forkserver_preload(["ray_trackers.pipeline.preload"])
    multiprocessing.forkserver.ensure_running()

    # Imported only now, so that the fork server's slow imports start first.
    from ray_trackers.pipeline.supervisor import Supervisor, end_process_group

    def end_when_overdue() -> None:
        """The main thread may be stuck, waiting for a fork server that hangs in an SDK."""
        while os.getppid() == parent_pid and not channel.peer_gone:
            time.sleep(1.0)
        time.sleep(limits.DRAIN_SECONDS + 5.0)
        end_process_group()

    threading.Thread(target=end_when_overdue, daemon=True).start()
    try:
        Supervisor(channel, setup, parent_pid).serve(received[1:])
    except Exception as error:
        channel.send(
            messages.Warn(f"the supervisor failed: {type(error).__name__}: {explain(error)}")
        )
    finally:
        end_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
