"""A loopback proxy in front of a real server, which can be made to fail like a network."""

import contextlib
import select
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit

_UNAUTHORIZED = b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Gate(socketserver.ThreadingTCPServer):
    """Its `mode` is "open", "down" (hangs up), "silent" (never answers) or "unauthorized"."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_url):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target = ("127.0.0.1", urlsplit(target_url).port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.mode = "open"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.mode = "down"
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        gate, client = self.server, self.request
        with contextlib.suppress(OSError), socket.create_connection(gate.target) as server:
            while gate.mode != "down":
                for source in select.select([client, server], [], [], 0.05)[0]:
                    data = source.recv(1 << 16)
                    if not data or (gate.mode == "silent" and self._keep_silent()):
                        return
                    if gate.mode == "unauthorized":
                        client.sendall(_UNAUTHORIZED)
                        time.sleep(0.2)
                        return
                    (server if source is client else client).sendall(data)

    def _keep_silent(self):
        while self.server.mode == "silent":
            time.sleep(0.05)
        return True
