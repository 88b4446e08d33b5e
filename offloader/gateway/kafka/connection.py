"""One client's connection. Its requests are answered one at a time, as a Kafka broker does."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from offloader.gateway.kafka.budgets import Budget, Share
from offloader.gateway.kafka.calls import Client
from offloader.gateway.kafka.codec import SIZE, MalformedRequestError
from offloader.gateway.kafka.dispatch import Handlers
from offloader.gateway.listener import HANDSHAKE_SECONDS, LINGER_SECONDS, HangUpError

_IDLE_SECONDS = 600.0  # as at a Kafka broker. Java itself leaves a minute sooner.
_TRANSFER_SECONDS = 60.0
_SMALL_BYTES = 128 << 10
_MAX_FRAME_BYTES = 2 << 20
_BYTES_FOR_AN_ITEM = 4 << 10  # A partition in a Fetch takes a task.
_TLS_HANDSHAKE = b"\x16\x03"


class _Protocol(asyncio.StreamReaderProtocol):
    """Tells when the client has gone, even while nothing is being read."""

    def __init__(self, reader: asyncio.StreamReader, on_gone: Callable[[], None]) -> None:
        super().__init__(reader)
        self._on_gone = on_gone

    def eof_received(self) -> bool | None:
        self._on_gone()
        return super().eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_gone()
        super().connection_lost(exc)


class Connection:
    """Make it in the task that runs it."""

    def __init__(self, client: Client, handlers: Handlers, for_requests: Budget) -> None:
        self._client = client
        self._handlers = handlers
        self._request = Share(for_requests)
        self._reader = asyncio.StreamReader()
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task()
        self._handshake = asyncio.timeout(HANDSHAKE_SECONDS)
        self._is_stopping = False
        self._must_finish = False

    async def run(self, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Until either side leaves. Raises why, if the gateway ended it."""
        protocol = _Protocol(self._reader, self.stop)
        async with self._handshake:
            transport, _ = await self._loop.connect_accepted_socket(
                lambda: protocol, accepted, ssl=tls
            )
            writer = asyncio.StreamWriter(transport, protocol, self._reader, self._loop)
            try:
                while not self._is_stopping and (size := await self._next_size()) is not None:
                    await self._answer(size, writer)
                    await asyncio.sleep(0)  # A queue of requests must not keep others waiting.
            finally:
                self._task = None
                self._request.resize(0)
                self._client.response.resize(0)
                writer.close()
                self._loop.call_later(LINGER_SECONDS, transport.abort)

    def stop(self) -> None:
        """A short request that is under way is still answered."""
        self._is_stopping = True
        if self._task and not self._must_finish:
            self._task.cancel()

    async def _next_size(self) -> int | None:
        """None if the client has been idle for long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_SECONDS):
                start = await self._reader.readexactly(SIZE.size)
            if start.startswith(_TLS_HANDSHAKE):
                raise HangUpError("tls", "It uses TLS, and gateway.cert_file is not set.")
            size: int = SIZE.unpack(start)[0]
            limit = _MAX_FRAME_BYTES if self._client.access.is_admitted else _SMALL_BYTES
            if not 0 <= size <= limit:
                raise MalformedRequestError(f"a request has {size:,} bytes, and may have {limit:,}")
            return size
        return None

    async def _answer(self, size: int, writer: asyncio.StreamWriter) -> None:
        self._make_room(size)
        async with _transfer("sent the rest of its request"):
            frame = await self._reader.readexactly(size)
        request = await self._handlers.admit(frame, self._client)
        self._note_admission()
        self._make_room(size + request.items * _BYTES_FOR_AN_ITEM)
        self._must_finish = not request.is_long
        response = await request.answer()
        self._note_admission()
        self._request.resize(0)
        self._client.response.resize(len(response))
        writer.write(response)
        del frame, request, response
        async with _transfer("taken its answer"):
            await writer.drain()
        self._client.response.resize(0)
        self._must_finish = False
        if refusal := self._client.sasl.refusal:
            raise HangUpError("credentials", refusal)

    def _note_admission(self) -> None:
        if self._client.access.is_admitted:
            self._handshake.reschedule(None)

    def _make_room(self, size: int) -> None:
        """There is always room for a small request, so that large ones cannot shut others out."""
        self._request.resize(size)
        if size > _SMALL_BYTES and self._request.budget.free < 0:
            raise HangUpError("memory", "Too many large Kafka requests are under way.")


@asynccontextmanager
async def _transfer(what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_TRANSFER_SECONDS):
            yield
    except TimeoutError:
        raise HangUpError("frozen", f"It has not {what} in {_TRANSFER_SECONDS:.0f} s.") from None
