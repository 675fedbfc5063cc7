"""`watch --serve`: the live page, for a browser on this machine or at the end of an SSH tunnel."""

from __future__ import annotations

import contextlib
import hashlib
import re
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ray_trackers.watch.page import live_page
from ray_trackers.watch.terminal import REMOTE_PAUSE_SECONDS
from ray_trackers.watch.watcher import SweepWatcher

#: A site can point a name of its own at 127.0.0.1, and read what answers to it. A tunnel may
#: have any port.
_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
#: Pages that ask within this time get the same answer.
_FRESH_SECONDS = 0.5
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class PageServer(ThreadingHTTPServer):
    """It refreshes when a page asks, so it costs nothing while nobody looks."""

    def __init__(self, watcher: SweepWatcher, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self._watcher, self._lock = watcher, threading.Lock()
        self._update, self._fresh_until = "", 0.0

    def page(self, *, with_scripts: bool) -> str:
        with self._lock:
            watcher = self._watcher
            if time.monotonic() >= self._fresh_until:
                watcher.refresh()
                fresh = REMOTE_PAUSE_SECONDS if watcher.is_remote else _FRESH_SECONDS
                self._update, self._fresh_until = "", time.monotonic() + fresh
            if with_scripts:
                return live_page(watcher.snapshot, with_scripts=True)
            self._update = self._update or live_page(watcher.snapshot, with_scripts=False)
            return self._update


class _Handler(BaseHTTPRequestHandler):
    """It has no method but GET, and serves no file."""

    server: PageServer
    timeout = 60

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # The tab was closed.
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not _OUR_HOST.fullmatch(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "Open this page as 127.0.0.1 or localhost")
        elif path == "/favicon.ico":
            self._send(HTTPStatus.NO_CONTENT, {})
        elif path not in ("/", "/update"):
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            body = self.server.page(with_scripts=path == "/").encode()
            tag = f'"{hashlib.sha256(body).hexdigest()}"'
            if self.headers.get("If-None-Match") == tag:
                self._send(HTTPStatus.NOT_MODIFIED, {"ETag": tag})
            else:
                self._send(HTTPStatus.OK, {"ETag": tag, "Content-Length": str(len(body))}, body)

    def log_message(self, format: str, *args: object) -> None:
        """A line for each second would bury the address."""

    def _send(self, status: HTTPStatus, headers: dict[str, str], body: bytes = b"") -> None:
        self.send_response(status)
        for header in (_HEADERS | headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
