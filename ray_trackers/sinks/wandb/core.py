"""The wandb-core behind this process's runs, whose death the SDK does not notice."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path

import psutil
import wandb

from ray_trackers.common.compatibility import unsupported
from ray_trackers.sinks.api import TransientError

_NAME = "wandb"
#: A core is kept for the next run if it lets go of the last this soon, and is no larger than this.
_RELEASE_SECONDS, _LARGEST_BYTES = 1.0, 150 << 20

#: The SDK names its core's socket there, in a directory that only a clean exit removes.
_SERVICE_VARIABLE, _SOCKET = "WANDB_SERVICE", re.compile(r"-unix-(/.*/wandb-[^/]+)/[^/]+$")

#: The core that the last run left, and the variables that the SDK read when it started that.
_kept: dict[psutil.Process, dict[str, str]] = {}


class Core:
    """The wandb-core that this process has started. The SDK names no pid, so it goes by name."""

    def __init__(self, folder: Path, warn: Callable[[str], None] | None) -> None:
        """Call it after `wandb.init`. `warn` is None where the SDK need not have started one."""
        self._folder, self._variables = folder.resolve(), _variables()
        self._cores = [*_kept] or _cores()
        _kept.clear()
        if warn and not self._cores:
            warn(unsupported("wandb", "noticing that wandb-core has died"))

    def check_alive(self) -> None:
        """Raise if the core died. The SDK would go on accepting rows, and then wait for ever."""
        if not all(map(_is_alive, self._cores)):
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

    def release(self) -> None:
        """After `finish`: return once the run's file is whole, and keep the core if it can be."""
        with contextlib.suppress(psutil.Error, ValueError):  # Old SDKs end the core themselves.
            [core] = self._cores
            is_fit = self._closes_file(core) and core.memory_info().rss < _LARGEST_BYTES
            if is_fit and _is_alive(core):  # One that died has closed its files too.
                _kept[core] = self._variables
                if socket := _SOCKET.search(os.environ.pop(_SERVICE_VARIABLE, "")):
                    shutil.rmtree(socket[1], ignore_errors=True)  # The connection stays open.
                return
        try:
            wandb.teardown()
        except SystemExit as error:
            raise TransientError(f"wandb-core ended with exit code {error.code}") from None

    def _closes_file(self, core: psutil.Process) -> bool:
        """The core writes the end of a run's file only after `finish` has returned."""
        deadline = time.monotonic() + _RELEASE_SECONDS
        while time.monotonic() < deadline:
            paths = (Path(file.path) for file in core.open_files())
            if not any(path.parent == self._folder for path in paths):
                return True
            time.sleep(0.002)
        return False


def drop_unfit_core() -> None:
    """Call it before `wandb.init`, which would wait for a dead core, and read no variable again."""
    if not all(_is_alive(core) and then == _variables() for core, then in _kept.items()):
        kill_core()


def kill_core() -> None:
    """Drop the open run without ending it, so that the next `wandb.init` starts afresh."""
    _kept.clear()
    for core in _cores():
        with contextlib.suppress(psutil.Error):
            core.kill()
    with contextlib.suppress(Exception, SystemExit):
        wandb.teardown()
    wandb.run = None  # Older SDKs would hand the dead run back.


def _variables() -> dict[str, str]:
    names = (name for name in os.environ if name.startswith("WANDB_") and name != _SERVICE_VARIABLE)
    return {name: os.environ[name] for name in names}


def _is_alive(core: psutil.Process) -> bool:
    try:
        return bool(core.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _cores() -> list[psutil.Process]:
    cores = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.name().startswith(_NAME) and child.status() != psutil.STATUS_ZOMBIE:
                cores.append(child)
    return cores
