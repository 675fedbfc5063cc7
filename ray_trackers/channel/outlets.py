"""An outlet takes a handle's clean values to one host."""

from __future__ import annotations

import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from ray_trackers.channel import messages
from ray_trackers.channel.protocol import Target
from ray_trackers.channel.sender import Sender, sender_for
from ray_trackers.common.secrets import explain
from ray_trackers.events.flattening import Flat, render
from ray_trackers.events.records import Scalar
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import to_json

_CHUNK_BYTES = 1 << 20
_MAX_KEYS_SEEN = 2_000


class Outlet(Protocol):
    @property
    def is_closed(self) -> bool: ...
    def target(self) -> Target | None:
        """Return how another process reaches the run, or None if it has ended."""

    def result(self, flat: Flat, step: float | None, scope: str, is_partial: bool) -> None: ...
    def send(self, message: messages.Message) -> None: ...
    def files(self, source: Path | Mapping[str, Path], artifact: messages.ArtifactInfo) -> None:
        """Journal a file, a directory, or files by their names in the artifact, as they are now."""

    def flush(self, timeout: float | None) -> bool: ...


class RemoteOutlet:
    """For a host in another process. It encodes here, so that the host need only append."""

    def __init__(self, target: Target, parent_socket: str | None = None) -> None:
        self._target = target
        self.sender = sender_for(target.address, parent_socket)
        self._keys_seen: set[str] = set()
        self._has_partial_row = False
        # Ray lets go of a task's arguments before it returns, and of an actor before it exits.
        # At the exit itself, it no longer carries calls to other nodes.
        weakref.finalize(self, _wait_for, self.sender, os.getpid()).atexit = False

    @property
    def is_closed(self) -> bool:
        return self.sender.has_ended

    def target(self) -> Target:
        return self._target

    def result(self, flat: Flat, step: float | None, scope: str, is_partial: bool) -> None:
        values, was_partial = flat.values, self._has_partial_row
        if flat.media or is_partial or was_partial:
            self._has_partial_row = is_partial
            render(flat := Flat(values, dict(flat.media)), self._drop)
            self.send(messages.Logged(flat, step, scope, time.time(), is_partial))
            if flat.media:  # They are too dear to lose with a worker.
                self.sender.wait()
        elif values:
            encoded = to_json(values).encode()
            self.sender.send((time.time(), step, scope, encoded, self._noted(values)), len(encoded))

    def send(self, message: messages.Message) -> None:
        self.sender.send_message(message)
        if isinstance(message, messages.Alerted):  # Its process may be about to end.
            self.sender.wait()

    def files(self, source: Path | Mapping[str, Path], artifact: messages.ArtifactInfo) -> None:
        transfer, send = uuid.uuid4().hex, self.sender.send_message
        try:
            files = files_by_name(source) if isinstance(source, Path) else source
            send(
                messages.TransferBegun(
                    transfer, artifact, sum(map(os.path.getsize, files.values()))
                )
            )
        except (OSError, attachments.AttachmentError) as error:
            self._drop(artifact.name, explain(error))
            return
        cause: str | None = "its sender was interrupted"
        try:
            for name, file in files.items():
                with file.open("rb") as stream:
                    is_sent = send(messages.Chunk(transfer, name, b""))  # It may be empty.
                    while is_sent and (data := stream.read(_CHUNK_BYTES)):
                        is_sent = send(messages.Chunk(transfer, name, data))
                if not is_sent:
                    raise TimeoutError("the run's host did not answer for long")
            cause = None
        except OSError as error:
            cause = explain(error)
        finally:
            send(messages.TransferEnded(transfer, cause))
        self.sender.wait()

    def flush(self, timeout: float | None) -> bool:
        if self._has_partial_row:
            self._has_partial_row = False
            self.sender.send_message(messages.Committed())
        return self.sender.flush(timeout)

    def _noted(self, values: dict[str, Scalar]) -> dict[str, Scalar] | None:
        """Return what the host must see of a row: its goals, and any key that is new."""
        if not self._keys_seen.issuperset(values):
            if len(self._keys_seen) < _MAX_KEYS_SEEN:
                self._keys_seen.update(values)
            return values
        return {goal: values[goal] for goal in self._target.goals if goal in values} or None

    def _drop(self, key: str, cause: str) -> None:
        self.send(messages.Dropped(key, cause))


def _wait_for(sender: Sender, pid: int) -> None:
    """The garbage collector may call this in a thread that the sender itself is waiting for."""
    if os.getpid() == pid and threading.current_thread().name != "ray_trackers":
        sender.wait()


def files_by_name(path: Path, skip: Callable[[Path], bool] | None = None) -> dict[str, Path]:
    """Return a file, or a directory's files, by their names in an artifact."""
    attachments.check_is_no_journal(path)
    if not path.is_dir():
        return {path.name: path}
    return {file.relative_to(path).as_posix(): file for file in attachments.files_under(path, skip)}
