"""Messages over a socket, without ever waiting for the other side."""

from __future__ import annotations

import contextlib
import pickle
import signal
import socket
import struct
import threading
import time
from typing import Any

#: Ends a supervisor's process group, which has no terminal, and which outlives SIGTERM.
END_SIGNAL = signal.SIGHUP

_LENGTH = struct.Struct("!Q")


class MessageSocket:
    """One end of the private socket pair between a user's process and its supervisor."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._outbox, self._inbox = bytearray(), bytearray()
        self._lock = threading.RLock()
        self.peer_gone = False

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def has_unsent(self) -> bool:
        return bool(self._outbox)

    def send(self, message: object) -> None:
        self.put(message)
        self.push()

    def put(self, message: object) -> None:
        """Keep a message for the next `push`."""
        data = pickle.dumps(message)
        with self._lock:
            self._outbox += _LENGTH.pack(len(data)) + data

    def push(self) -> None:
        """Send as much as the socket takes now."""
        with self._lock:
            try:
                while self._outbox:
                    # Without the flag, a program that restored SIGPIPE would die here.
                    sent = self._socket.send(self._outbox, getattr(socket, "MSG_NOSIGNAL", 0))
                    del self._outbox[:sent]
            except BlockingIOError:
                pass
            except OSError:
                self._outbox.clear()

    def finish_sending(self, timeout: float) -> None:
        """Tell the other side that nothing follows."""
        deadline = time.monotonic() + timeout
        while self._outbox and time.monotonic() < deadline:
            time.sleep(0.01)
            self.push()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def receive(self) -> list[Any]:
        """Return the whole messages that have arrived."""
        try:
            while chunk := self._socket.recv(1 << 16):
                self._inbox += chunk
            self.peer_gone = True
        except BlockingIOError:
            pass
        except OSError:
            self.peer_gone = True
        messages = []
        while len(self._inbox) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._inbox)[0]
            if len(self._inbox) < end:
                break
            messages.append(pickle.loads(self._inbox[_LENGTH.size : end]))
            del self._inbox[:end]
        return messages

    def close(self) -> None:
        with self._lock:
            self._socket.close()
