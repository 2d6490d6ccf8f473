"""Serves the page, the metrics and the health check, on threads of its own, so no client can hold the gateway up."""

import logging
import re
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from io import BytesIO
from ipaddress import ip_address
from pathlib import Path
from socketserver import ThreadingTCPServer
from threading import Lock, Thread
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from edge_ml.errors import InputError
from gateway.service import Extension, Gateway
from gateway.status.metrics import Metrics
from gateway.status.monitor import Monitor

log = logging.getLogger(__name__)

MAX_CLIENTS = 32
"""One client more cuts off the oldest, so that stuck clients cannot lock a health check out."""
MAX_CONNECTIONS = 4 * MAX_CLIENTS
"""Connections beyond this many are refused. Those that were cut off count until they have closed."""
MAX_REQUEST_BYTES = 2**15
PATIENCE_SECONDS = 5
REST_FACTOR = 9
"""After a report, the server rests this multiple of its run time, so that reports take a tenth of the time."""
MAX_PORT = 65535
TEXT = "text/plain; charset=utf-8"
FILES = {"/": ("page.html", "html"), "/page.css": ("page.css", "css"), "/page.js": ("page.js", "javascript")}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
LOCAL_HOST = re.compile(r"(localhost\.?|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class Request(BaseHTTPRequestHandler):
    server: "Server"
    timeout = PATIENCE_SECONDS

    def handle(self) -> None:
        head = b""
        while not re.search(rb"\n\r?\n", head):
            if not (more := self.request.recv(MAX_REQUEST_BYTES - len(head))):
                return
            head += more
        self.rfile.close()
        self.rfile = BytesIO(head)
        super().handle()

    def do_GET(self) -> None:
        code, kind, body = self.server.answer(self.path, self.headers.get("Host", "localhost"))
        self.send_response(code)
        for name, value in (HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        """Logs nothing, as requests would flood the log."""


class Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"
    request_queue_size = 128

    def __init__(self, host: str, port: int, monitor: Monitor) -> None:
        self.address_family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        self.host = host.lower()
        self.local = ip_address(address[0]).is_loopback
        self.monitor = monitor
        self.metrics = Metrics(monitor)
        self.clients: list[socket.socket] = []
        self.turn = Lock()
        """This lock is held while a report is made."""
        self.next_report_at = 0.0
        self.failed = False
        super().__init__(address, Request)  # type: ignore[arg-type]

    def verify_request(self, request: Any, _address: Any) -> bool:
        self.clients = [client for client in self.clients if client.fileno() >= 0] + [request]
        for oldest in self.clients[:-MAX_CLIENTS]:
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        return len(self.clients) <= MAX_CONNECTIONS

    def handle_error(self, _request: Any, _address: Any) -> None:
        if not isinstance(sys.exception(), OSError) and not self.failed:
            self.failed = True
            log.exception("A request for the status failed. No more of these are logged.")

    def in_turn(self, kind: str, make: Callable[[], bytes]) -> tuple[int, str, bytes]:
        if not self.turn.acquire(timeout=PATIENCE_SECONDS):
            return 503, TEXT, b"Too many requests at once.\n"
        try:
            time.sleep(max(0, self.next_report_at - time.monotonic()))
            began = time.thread_time()
            body = make()
            self.next_report_at = time.monotonic() + REST_FACTOR * (time.thread_time() - began)
            return 200, kind, body
        finally:
            self.turn.release()

    def answer(self, target: str, host: str) -> tuple[int, str, bytes]:
        path, _, query = target.partition("?")
        # A web page elsewhere can point its own name at 127.0.0.1, and would then be let in to read.
        if self.local and not LOCAL_HOST.fullmatch(host) and host.lower().partition(":")[0] != self.host:
            return 403, TEXT, b"This address answers only to the name localhost.\n"
        if path in ("/health", "/healthz"):
            trouble = self.monitor.health.trouble()
            return 503 if trouble else 200, TEXT, f"{trouble or 'ok'}\n".encode()
        if path == "/metrics":
            return self.in_turn(CONTENT_TYPE_PLAIN_0_0_4, self.metrics.text)
        if path == "/status.json":
            asked = [dict(parse_qsl(query)).get(key, "") for key in ("find", "order")]
            return self.in_turn("application/json", lambda: msgspec.json.encode(self.monitor.report(*asked)))
        if path in FILES:
            name, kind = FILES[path]
            return 200, f"text/{kind}; charset=utf-8", Path(__file__).with_name(name).read_bytes()
        return 404, TEXT, b"There are /, /status.json, /metrics and /health.\n"


class StatusPage(Extension):
    def __init__(self, gateway: Gateway, where: str) -> None:
        parts = re.fullmatch(r"(?:(\[[^]]+\]|[^:/\[\]]+):)?([0-9]{1,5})", where)
        if not parts or int(parts[2]) > MAX_PORT:
            raise InputError(f'The status address is a port, such as 9180, or HOST:PORT, not "{where}".')
        host = parts[1] or "127.0.0.1"
        self.monitor = Monitor(gateway)
        try:
            self.server = Server(host.strip("[]"), int(parts[2]), self.monitor)
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"Cannot serve the status on {host}:{parts[2]}: {getattr(error, 'strerror', error)}. "
                "Give --status a free port, and an address of this machine."
            ) from None
        Thread(target=self.server.serve_forever, name="status", daemon=True).start()
        public = "" if self.server.local else ", with no password, for all who can reach it"
        log.info("Status at http://%s:%d/%s", host, self.server.server_address[1], public)

    def tick(self) -> None:
        self.monitor.tick()

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()
