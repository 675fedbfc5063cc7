"""Starting a supervisor, if possible early, so that its imports overlap Ray's own start."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator

from ray_trackers.common import limits
from ray_trackers.pipeline.channel import END_SIGNAL, Channel

#: Set it to see what logging processes print. That may include secrets.
DEBUG_VARIABLE = "RAY_TRACKERS_DEBUG"

#: Logging processes take the environment as the sweep finds it, but that is too late for these.
_READ_ON_IMPORT = ("WANDB_", "MLFLOW_", "DO_NOT_TRACK", "PYTHONPATH", DEBUG_VARIABLE)

#: By the pid that started them and their sinks' kinds. `dict.pop` decides who gets one.
_early: dict[tuple[int, frozenset[str]], Launch] = {}


class Launch:
    """A supervisor that imports the SDKs for `kinds`, and then waits to be configured."""

    def __init__(self, kinds: Iterable[str], environment: dict[str, str]) -> None:
        self.kinds, self.environment = list(kinds), environment
        self.directory = _working_directory()
        self._expiry: threading.Timer | None = None
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        output = None if os.environ.get(DEBUG_VARIABLE) else subprocess.DEVNULL
        arguments = [str(theirs.fileno()), str(os.getpid()), self.directory, *self.kinds]
        with theirs, _sigterm_blocked():
            # Its own session keeps it clear of Ctrl-C, and of Ray's clean-up of a dead actor.
            self._process = subprocess.Popen(
                [sys.executable, "-m", "ray_trackers.pipeline.supervisor", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",  # Python would import any `queue.py` in the directory that it starts in.
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @classmethod
    def early(cls, kinds: list[str]) -> None:
        """Start a supervisor for `now` to find. One that nobody asks for soon is ended."""
        key = os.getpid(), frozenset(kinds)
        if key not in _early:
            with contextlib.suppress(OSError):  # `now` meets the same error, and raises it.
                launch = _early[key] = cls(kinds, _environment())
                launch._expiry = threading.Timer(limits.HEAD_START_SECONDS, _discard, [key])
                launch._expiry.name, launch._expiry.daemon = "ray_trackers", True
                launch._expiry.start()

    @classmethod
    def now(cls, kinds: list[str]) -> Launch:
        environment = _environment()
        if launch := _early.pop((os.getpid(), frozenset(kinds)), None):
            assert launch._expiry is not None
            launch._expiry.cancel()
            if launch._process.poll() is None and launch._suits(environment):
                launch.environment = environment
                return launch
            launch.reap()
        return cls(kinds, environment)

    def terminate(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, END_SIGNAL)

    def reap(self) -> int:
        """End the supervisor and all that it started, and return its exit code."""
        self.channel.close()
        self.terminate()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGCONT)  # A stopped process handles no signal.
        return self._process.wait()

    def _suits(self, environment: dict[str, str]) -> bool:
        changed = {name for name, _ in self.environment.items() ^ environment.items()}
        changed.discard("MLFLOW_TRACKING_URI")  # Each sink has its own.
        stale = any(name.startswith(_READ_ON_IMPORT) for name in changed)
        return not stale and self.directory == _working_directory()


def _discard(key: tuple[int, frozenset[str]]) -> None:
    if key[0] == os.getpid() and (launch := _early.pop(key, None)):
        launch.reap()


@atexit.register
def _discard_all() -> None:
    for key in list(_early):
        _discard(key)


@contextlib.contextmanager
def _sigterm_blocked() -> Iterator[None]:
    """A child inherits this, and so is safe until it has set up its own signals."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"


def _environment() -> dict[str, str]:
    environment = dict(os.environ)
    # The supervisor must find what this process finds: this package, sinks, hooks.
    # The standard library goes first, as this process may have loaded it before it moved.
    standard = [sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED")]
    paths = dict.fromkeys(os.path.abspath(entry) for entry in [*filter(None, standard), *sys.path])
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    # numpy would otherwise start a thread for each core, in a process that forks.
    environment["OPENBLAS_NUM_THREADS"] = environment["OMP_NUM_THREADS"] = "1"
    return environment
