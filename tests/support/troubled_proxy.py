"""A loopback proxy that makes a healthy HTTP server look slow, throttled or broken.

``trouble(path, body)`` is asked about each request. It may sleep, and returns ``None`` to pass
the request on, a status or a ``Reply`` to answer with, or ``LOSE_REPLY`` to pass it on and hang
up::

    with TroubledProxy(url, lambda path, body: 500 if "artifacts" in path else None) as proxy:
        MLflowSink(proxy.url)
"""

from __future__ import annotations

import contextlib
import http.client
import threading
from collections import Counter
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

LOSE_REPLY = -1
_NOT_RELAYED = ("host", "connection", "accept-encoding")


class Reply(NamedTuple):
    status: int
    json: str = "{}"
    headers: tuple[tuple[str, str], ...] = ()


class TroubledProxy:
    def __init__(self, url: str, trouble: Callable[[str, bytes], int | Reply | None]) -> None:
        self.port, self.trouble = urlsplit(url).port, trouble
        #: How often ``trouble`` gave each answer.
        self.answers: Counter[int | Reply | None] = Counter()

    def __enter__(self) -> TroubledProxy:
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def relay(self) -> None:
                with contextlib.suppress(OSError, http.client.HTTPException):
                    proxy._relay(self)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

            def log_message(self, *args: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _relay(self, request: BaseHTTPRequestHandler) -> None:
        body = request.rfile.read(int(request.headers.get("Content-Length") or 0))
        answer = self.trouble(request.path, body)
        self.answers[answer] += 1
        status, kind, data = answer, "text/plain", b"from the proxy"
        extra = ()
        if isinstance(answer, Reply):
            status, kind, data = answer.status, "application/json", answer.json.encode()
            extra = answer.headers
        elif answer in (None, LOSE_REPLY):
            headers = {k: v for k, v in request.headers.items() if k.lower() not in _NOT_RELAYED}
            with contextlib.closing(
                http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)
            ) as server:
                server.request(request.command, request.path, body, headers)
                reply = server.getresponse()
                status, kind, data = (
                    reply.status,
                    reply.getheader("Content-Type", kind),
                    reply.read(),
                )
        if answer != LOSE_REPLY:
            request.send_response(status)
            request.send_header("Content-Type", kind)
            request.send_header("Content-Length", str(len(data)))
            for header in extra:
                request.send_header(*header)
            request.end_headers()
            request.wfile.write(data)
