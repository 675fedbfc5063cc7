"""A webhook on loopback, for Apprise to send alerts to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import wait_until

TOKEN = "t0ken0fthewebh00k"


class Receiver:
    """It answers with `status`, and only while `is_answering` is set."""

    def __init__(self):
        self.status, self.requests, self.messages = 200, 0, []
        self.is_answering = threading.Event()
        self.is_answering.set()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        self.address = f"127.0.0.1:{self._server.server_port}/{TOKEN}"
        self.url = f"json://{self.address}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_answering.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def titles(self):
        return [message["title"] for message in self.messages]

    def wait_for(self, words):
        """Return the first message whose title has these words."""
        return wait_until(lambda: [each for each in self.messages if words in each["title"]])[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, receiver.requests = receiver.status, receiver.requests + 1
        receiver.is_answering.wait(120)
        if status == 200:
            receiver.messages.append(message)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
