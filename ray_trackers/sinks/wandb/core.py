"""The wandb-core process behind a run, whose death the SDK does not notice."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

import psutil
import wandb

from ray_trackers.common.compatibility import unsupported
from ray_trackers.sinks.api import TransientError

_NAME = "wandb"


class Core:
    """The wandb-core that this process has started. The SDK names no pid, so it goes by name."""

    def __init__(self, warn: Callable[[str], None] | None) -> None:
        """Call it after `wandb.init`. `warn` is None where the SDK need not have started one."""
        self._cores = _cores()
        if warn and not self._cores:
            warn(unsupported("wandb", "noticing that wandb-core has died"))

    def check_alive(self) -> None:
        """Raise if the core died. The SDK would go on accepting rows, and then wait for ever."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if all(core.status() != psutil.STATUS_ZOMBIE for core in self._cores):
                return
        raise TransientError("wandb-core died")

    def wait_for(
        self, call: Callable[[], object], meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """Wait for an SDK call, but raise if the core dies. `meanwhile` runs once a second."""
        self.check_alive()
        outcome: Future[object] = Future()

        def run() -> None:
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        while not wait([outcome], timeout=1.0).done:
            try:
                self.check_alive()
            except TransientError:
                if not wait([outcome], timeout=1.0).done:  # Some SDKs end the core themselves.
                    raise
            meanwhile()
        outcome.result()


def kill_core() -> None:
    """Drop the open run without ending it, so that the next `wandb.init` starts afresh."""
    for core in _cores():
        with contextlib.suppress(psutil.Error):
            core.kill()
    with contextlib.suppress(Exception, SystemExit):
        wandb.teardown()
    wandb.run = None  # Older SDKs would hand the dead run back.


def _cores() -> list[psutil.Process]:
    cores = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.name().startswith(_NAME) and child.status() != psutil.STATUS_ZOMBIE:
                cores.append(child)
    return cores
