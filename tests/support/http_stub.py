"""A loopback HTTP server that answers with a function."""

import contextlib
import json
import ssl
import threading
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    headers: Message
    body: bytes


class HttpStub:
    """`answer(request)` returns a status, a body for JSON and, if it likes, headers."""

    def __init__(self, answer, *, identity=None):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.command, self.path, self.headers, body)
                requests.append(request)
                status, reply, *extra = answer(request)
                self.send_response(status)
                for name, value in ({"Content-Type": "application/json"} | dict(*extra)).items():
                    self.send_header(name, value)
                encoded = json.dumps(reply).encode()
                self.send_header("Content-Length", str(len(encoded)))
                with contextlib.suppress(ConnectionError):
                    self.end_headers()
                    self.wfile.write(encoded)

            do_GET = do_PUT = do_POST = do_DELETE = respond  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*identity)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
