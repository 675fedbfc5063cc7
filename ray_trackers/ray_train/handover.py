"""How sinks and their secrets get from the user's process to Train's controller.

Not through Ray, which keeps an actor's arguments in its tables and may spill an object to disk.
Train starts the controller on the node that calls `fit`, so a loopback socket serves, once.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import pickle
import re
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

import cloudpickle

from ray_trackers.common.secrets import Secret, explain, pickle_with_secrets, remember_variables
from ray_trackers.ray_train.hooks import warn
from ray_trackers.recording.origin import find_origin
from ray_trackers.sinks.destinations import prepare_sinks
from ray_trackers.sinks.shared.contract import Sink

_HOST = "127.0.0.1"
_WORD_BYTES = 32
_TIMEOUT_SECONDS = 30.0
#: These describe a process, not a tracker. The cluster may run as another user, too.
_NOT_HANDED_OVER = re.compile(
    r"RAY_(?!TRACKERS_).*|PYTHON.*|XDG_.*|LD_.*|HOME|USER|LOGNAME|PATH|PWD|TMPDIR"
)


@dataclass
class Handover:
    #: They are prepared.
    sinks: list[Sink]
    origin: dict[str, str]
    #: A controller has the cluster's variables, and none that were set after `ray.init`.
    environment: dict[str, str] = field(repr=False, default_factory=dict)
    alerts: list[Secret] | None = None

    @classmethod
    def made_here(cls, sinks: list[Sink]) -> Handover:
        return cls(prepare_sinks(sinks), find_origin())

    @contextlib.contextmanager
    def variables_set(self) -> Iterator[None]:
        """For as short as can be: Train passes some of the controller's on to its workers."""
        before = {name: os.environ.get(name) for name in self.environment}
        os.environ.update(self.environment)
        try:
            remember_variables()
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


@dataclass
class HandoverAddress:
    """It holds no secret, and is of no use once the handover is collected."""

    port: int
    password: bytes
    answer: bytes
    origin: dict[str, str]
    #: Pickled without their secrets, and not prepared.
    plain_sinks: bytes

    def collect(self) -> Handover:
        try:
            with socket.create_connection((_HOST, self.port), _TIMEOUT_SECONDS) as connection:
                connection.sendall(self.password)
                with connection.makefile("rb") as stream:
                    if not hmac.compare_digest(stream.read(_WORD_BYTES), self.answer):
                        raise ConnectionError("another program answered")
                    handover: Handover = pickle.loads(stream.read())
                    return handover
        except OSError as error:
            warn(
                f"Train's controller cannot reach the process that called fit ({explain(error)}), "
                f"so logins must come from the cluster's own environment"
            )
            return Handover(prepare_sinks(pickle.loads(self.plain_sinks)), self.origin)


class HandoverServer:
    """Prepares the sinks, which raises on a mistake, and keeps them ready for one controller."""

    def __init__(self, sinks: list[Sink], alerts: list[Secret] | None = None) -> None:
        made = Handover.made_here(sinks)
        made.alerts = alerts
        made.environment = {
            name: value
            for name, value in os.environ.items()
            if not _NOT_HANDED_OVER.fullmatch(name)
        }
        handover = pickle_with_secrets(made)
        plain_sinks = cloudpickle.dumps(sinks)
        server = socket.create_server((_HOST, 0))
        server.settimeout(0.5)
        words = os.urandom(_WORD_BYTES), os.urandom(_WORD_BYTES)
        self.address = HandoverAddress(server.getsockname()[1], *words, made.origin, plain_sinks)
        self._is_over = False
        threading.Thread(
            target=self._serve, args=(server, handover), name="ray_trackers", daemon=True
        ).start()

    def withdraw(self) -> None:
        self._is_over = True

    def _serve(self, server: socket.socket, handover: bytes) -> None:
        with server:
            while not self._is_over:
                with contextlib.suppress(OSError), server.accept()[0] as connection:
                    connection.settimeout(_TIMEOUT_SECONDS / 3)
                    with connection.makefile("rb") as stream:
                        if hmac.compare_digest(stream.read(_WORD_BYTES), self.address.password):
                            self._is_over = True
                            connection.sendall(self.address.answer + handover)
