"""A small HTTP server for /metrics and health checks, for commands that keep running."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest

from offloader.errors import UsageError

log = logging.getLogger(__name__)

HealthCheck = Callable[[], str | None]  # gives the cause while it fails
Checks = Mapping[str, HealthCheck]  # by path

_POLL_SECONDS = 0.1


@contextmanager
def serving_metrics(listen: str, registry: CollectorRegistry, checks: Checks) -> Iterator[int]:
    """Serve at `HOST:PORT` and yield the port."""
    host, _, port = listen.rpartition(":")
    kind = _Server6 if host.startswith("[") else _Server
    try:
        server = kind((host.strip("[]"), int(port)), partial(_Handler, registry, checks))
    except OSError as error:
        raise UsageError(
            f"Cannot serve metrics at {listen}: {error.strerror}. Change metrics.listen."
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            log.info("Serving %s at %s:%d", _paths(checks), host, server.server_address[1])
            yield server.server_address[1]
        finally:
            server.shutdown()


def _paths(checks: Checks) -> str:
    *others, last = "/metrics", *checks
    return f"{', '.join(others)} and {last}"


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("A request for metrics failed", exc_info=True)


class _Server6(_Server):
    address_family = socket.AF_INET6


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def __init__(self, registry: CollectorRegistry, checks: Checks, *connection: Any) -> None:
        self._registry = registry
        self._checks = checks
        super().__init__(*connection)

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                self._answer(HTTPStatus.OK, generate_latest(self._registry))
            case path if path in self._checks:
                cause = self._checks[path]()
                status = HTTPStatus.SERVICE_UNAVAILABLE if cause else HTTPStatus.OK
                self._answer(status, f"{cause or 'ok'}\n".encode())
            case _:
                self._answer(HTTPStatus.NOT_FOUND, f"There are {_paths(self._checks)}.\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)

    def _answer(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
