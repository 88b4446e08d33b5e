"""The admin port: its connections, and the limits on each request."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import httpx
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from offloader.catalog.counting import EntryCounter
from offloader.config import Config
from offloader.errors import UnavailableError
from offloader.gateway.admin import endpoints, lookups
from offloader.gateway.admin.call import AdminContext, RefusedError
from offloader.gateway.admin.upstream import HttpRequest, Upstream, end_to_end, refusal
from offloader.gateway.listener import DRAIN_SECONDS
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.units import format_size

_MAX_HEAD_BYTES = 64 << 10
_MAX_BODY_BYTES = 8 << 20
_MAX_BYTES_OF_ALL_BODIES = 128 << 20
_IDLE_SECONDS = 30
_BODY_SECONDS = 30.0
_CALL_SECONDS = 120.0
_LONGEST_CALL_SECONDS = 3600.0

Event = dict[str, Any]


class _HttpConnection(H11Protocol):
    """Ends unless an answer is sent in time. uvicorn alone would wait for a request for ever."""

    _ending: asyncio.TimerHandle

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._allow_time()

    def on_response_complete(self) -> None:
        self._ending.cancel()
        self._allow_time()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ending.cancel()
        super().connection_lost(exc)

    def _allow_time(self) -> None:
        seconds = _IDLE_SECONDS + _BODY_SECONDS + _CALL_SECONDS
        self._ending = self.loop.call_later(seconds, self.transport.abort)


class AdminServer:
    """uvicorn speaks HTTP on the sockets that the gateway accepts. It keeps headers as bytes."""

    def __init__(self, config: Config, binary_port: int, subscriptions: Subscriptions) -> None:
        self._services = subscriptions.services
        self._upstream = Upstream(config.require_pulsar())
        self._context = AdminContext(self._upstream, subscriptions, EntryCounter())
        self._advertised = config.gateway.advertised_address
        self._binary_port = binary_port
        self._body_bytes = 0
        self._handshakes = 0
        self._state = ServerState()
        self._config = uvicorn.Config(
            self._serve_request,
            interface="asgi3",
            http=_HttpConnection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_IDLE_SECONDS,
            h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
        )
        logging.getLogger("uvicorn.error").setLevel(logging.ERROR)  # It warns of each bad request.

    @property
    def connections(self) -> int:
        return len(self._state.connections) + self._handshakes

    async def take(self, accepted: socket.socket, _peer: str, tls: ssl.SSLContext | None) -> None:
        self._handshakes += 1
        try:
            with suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(
                    lambda: _HttpConnection(self._config, self._state, {}), accepted, ssl=tls
                )
        finally:
            self._handshakes -= 1

    async def drain(self) -> None:
        for connection in list(self._state.connections):
            connection.shutdown()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=DRAIN_SECONDS)
        await self._upstream.close()

    async def _serve_request(
        self,
        scope: Event,
        receive: Callable[[], Awaitable[Event]],
        send: Callable[[Event], Awaitable[None]],
    ) -> None:
        body = bytearray()
        try:
            await self._read_body(body, receive)
            path, query = scope["raw_path"].decode(), scope["query_string"].decode()
            request = HttpRequest(scope["method"], path, query, scope["headers"], bytes(body))
            reply = await self._in_time(request)
        except RefusedError as error:
            reply = error.reply
        finally:
            self._body_bytes -= len(body)
        headers = end_to_end(reply.headers.raw)
        if reply.status_code not in (httpx.codes.NO_CONTENT, httpx.codes.NOT_MODIFIED):
            size = reply.headers.get("content-length") if scope["method"] == "HEAD" else None
            headers.append((b"Content-Length", str(size or len(reply.content)).encode()))
        await send({"type": "http.response.start", "status": reply.status_code, "headers": headers})
        await send({"type": "http.response.body", "body": reply.content})

    async def _read_body(self, body: bytearray, receive: Callable[[], Awaitable[Event]]) -> None:
        """It is read whole, since it is sent again after each redirect."""
        status, reason = httpx.codes.REQUEST_TIMEOUT, "The request's body did not come in time."
        with suppress(TimeoutError):
            async with asyncio.timeout(_BODY_SECONDS):
                while (event := await receive())["type"] == "http.request":
                    body += event["body"]
                    self._body_bytes += len(event["body"])
                    if len(body) > _MAX_BODY_BYTES:
                        status = httpx.codes.REQUEST_ENTITY_TOO_LARGE
                        limit = format_size(_MAX_BODY_BYTES)
                        reason = f"The gateway takes {limit} at most. Send this to a broker."
                        break
                    if self._body_bytes > _MAX_BYTES_OF_ALL_BODIES:
                        status = httpx.codes.SERVICE_UNAVAILABLE
                        reason = "Too many large requests are under way."
                        break
                    if not event["more_body"]:
                        return
        raise RefusedError(refusal(status, reason))

    async def _in_time(self, request: HttpRequest) -> httpx.Response:
        """A change goes on after its caller has given up, lest it be left half done."""
        if not request.path.startswith("/"):
            return refusal(httpx.codes.BAD_REQUEST, "The request must name a path.")
        work = self._services.spawn(self._answer(request))
        await asyncio.wait([work], timeout=_CALL_SECONDS)
        if work.done():
            return work.result()
        grace = 0 if request.method in ("GET", "HEAD") else _LONGEST_CALL_SECONDS
        asyncio.get_running_loop().call_later(grace, work.cancel)
        reason = f"It has taken over {_CALL_SECONDS:.0f} s. A change may still take effect."
        return refusal(httpx.codes.GATEWAY_TIMEOUT, reason)

    async def _answer(self, request: HttpRequest) -> httpx.Response:
        try:
            reply = await endpoints.answer(self._context, request)
        except Exception as error:
            self._services.report(f"Cannot answer {request.method} {request.path}", error)
            # The cause names the bucket and its keys, which are the operator's business.
            reason = f"The gateway cannot finish this ({type(error).__name__}). Its log says why."
            if isinstance(error, UnavailableError):
                return refusal(httpx.codes.SERVICE_UNAVAILABLE, reason)
            return refusal(httpx.codes.INTERNAL_SERVER_ERROR, reason)
        if lookups.is_lookup(request, reply):
            return lookups.pointing_at_gateway(request, reply, self._advertised, self._binary_port)
        return reply
