"""Single HTTP exchanges that another thread can cut short."""

import contextlib
import ssl
import threading
from collections.abc import Callable
from typing import Any

import httpx

from offloader.broker.errors import ClosedError
from offloader.broker.transport.retries import CONNECT_SECONDS
from offloader.broker.transport.tls import raise_if_tls_refusal
from offloader.network.retries import SilenceError, UnreachableError
from offloader.network.sockets import OpenSockets

_POOL = httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=15)


class AnswerOverdueError(SilenceError):
    """The server took the request, and did not answer it in time."""


class GarbledAnswerError(UnreachableError):
    """The server's answer has a header that HTTP does not allow."""


class HttpPool:
    """Kept-alive connections, made anew when `tls_context` starts to give another context."""

    def __init__(self, tls_context: Callable[[], ssl.SSLContext], proxy: str | None = None) -> None:
        self._tls_context = tls_context
        self._proxy = proxy
        self._lock = threading.Lock()
        self._transports: dict[ssl.SSLContext | None, httpx.HTTPTransport] = {}
        self._sockets = OpenSockets()

    def send(self, request: httpx.Request, timeout: float) -> httpx.Response:
        timeouts = httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS))
        request.extensions = {"timeout": timeouts.as_dict(), "trace": self._note_socket}
        peer = request.url.netloc.decode()
        try:
            response = self._transport(request.url).handle_request(request)
            with contextlib.closing(response):
                response.read()
        except httpx.ReadTimeout as error:
            raise AnswerOverdueError(f"{peer} did not answer in {timeout:.0f} s") from error
        except httpx.TimeoutException as error:
            raise SilenceError(f"connecting to {peer} timed out") from error
        except httpx.RequestError as error:
            raise_if_tls_refusal(error, peer)
            if str(error).startswith("illegal header line"):
                # The line can be a message's property, so it stays out of the error.
                raise GarbledAnswerError(f"{peer} sent an illegal header") from None
            raise UnreachableError(f"{peer}: {str(error).rstrip('.')}") from error
        return response

    def close(self) -> None:
        self._sockets.cut()
        with self._lock:
            for transport in self._transports.values():
                transport.close()

    def _transport(self, url: httpx.URL) -> httpx.HTTPTransport:
        context = self._tls_context() if url.scheme == "https" else None
        with self._lock:
            if self._sockets.is_cut:
                raise ClosedError
            if context not in self._transports:
                # Plain HTTP gets a context that trusts nobody: loading the system's CAs is slow.
                self._transports[context] = httpx.HTTPTransport(
                    verify=context or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                    limits=_POOL,
                    proxy=self._proxy,
                )
            return self._transports[context]

    def _note_socket(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            stream = details["return_value"]
            self._sockets.add(stream.get_extra_info("socket"))
            if self._sockets.is_cut:  # perhaps before this one was added
                stream.close()
                raise ClosedError
