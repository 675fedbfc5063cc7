"""Starting a supervisor, if possible early, so that its imports overlap Ray's own start."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator

from ray_trackers.common import limits
from ray_trackers.common.imports import search_path
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.message_socket import END_SIGNAL, MessageSocket

#: Set it to see what logging processes print. That may include secrets.
DEBUG_VARIABLE = "RAY_TRACKERS_DEBUG"

#: Logging processes take the environment as the sweep finds it, but that is too late for these.
_READ_ON_IMPORT = ("WANDB_", "MLFLOW_", "DO_NOT_TRACK", "PYTHONPATH", DEBUG_VARIABLE)

#: The supervisor that was started early, by its parent's pid. One thread wins the `pop`.
_early: dict[int, SupervisorProcess] = {}


class SupervisorProcess:
    """A supervisor that imports the SDKs for `kinds`, and then waits for sessions."""

    def __init__(self, environment: dict[str, str], kinds: Iterable[str] = ()) -> None:
        self.environment, self._directory = environment, working_directory()
        self._expiry: threading.Timer | None = None
        ours, theirs = socket.socketpair()
        self.channel = MessageSocket(ours)
        output = None if os.environ.get(DEBUG_VARIABLE) else subprocess.DEVNULL
        arguments = [str(theirs.fileno()), str(os.getpid()), self._directory, *kinds]
        with theirs, _sigterm_blocked(), contextlib.ExitStack() as on_error:
            on_error.enter_context(ours)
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
            on_error.pop_all()

    @classmethod
    def start_early(cls, kinds: list[str]) -> None:
        """Start a supervisor for `start` to reuse. It is ended if that does not happen soon."""
        environment = supervisor_environment()
        with contextlib.suppress(OSError):  # `start` meets the same error, and raises it.
            supervisor = cls.start(environment, kinds)
            supervisor._expiry = threading.Timer(limits.HEAD_START_SECONDS, _discard)
            supervisor._expiry.name, supervisor._expiry.daemon = "ray_trackers", True
            if _early.setdefault(os.getpid(), supervisor) is not supervisor:
                supervisor.reap()  # Another thread was faster.
                return
            try:
                supervisor._expiry.start()
            except RuntimeError:  # There is no thread to spare.
                _discard()

    @classmethod
    def start(cls, environment: dict[str, str], kinds: Iterable[str] = ()) -> SupervisorProcess:
        if supervisor := _early.pop(os.getpid(), None):
            assert supervisor._expiry is not None
            supervisor._expiry.cancel()
            if (
                supervisor.is_compatible(environment)
                and supervisor._directory == working_directory()
            ):
                for kind in kinds:
                    supervisor.channel.send((messages.EVERY_SESSION, messages.Preload(kind)))
                return supervisor
            supervisor.reap()
        return cls(environment, kinds)

    @property
    def pid(self) -> int:
        return self._process.pid

    def is_compatible(self, environment: dict[str, str]) -> bool:
        changed = {name for name, _ in self.environment.items() ^ environment.items()}
        changed.discard("MLFLOW_TRACKING_URI")  # Each sink has its own.
        stale = any(name.startswith(_READ_ON_IMPORT) for name in changed)
        return not stale and self._process.poll() is None

    def terminate(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, END_SIGNAL)

    def reap(self) -> int:
        """End the supervisor and all that it started, and return its exit code."""
        self.channel.close()
        self.terminate()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGCONT)  # A stopped process handles no signal.
        return self._process.wait()


@atexit.register
def _discard() -> None:
    if supervisor := _early.pop(os.getpid(), None):
        supervisor.reap()


@contextlib.contextmanager
def _sigterm_blocked() -> Iterator[None]:
    """A child inherits this, and so is safe until it has set up its own signals."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"


def supervisor_environment() -> dict[str, str]:
    environment = dict(os.environ)
    environment["PYTHONPATH"] = search_path()  # For this package, sinks and hooks.
    # numpy would otherwise start a thread for each core, in a process that forks.
    environment["OPENBLAS_NUM_THREADS"] = environment["OMP_NUM_THREADS"] = "1"
    return environment
