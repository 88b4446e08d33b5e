"""One client's connection. Its requests are answered one at a time, as a Kafka broker does."""

import asyncio
import socket
import ssl
from collections.abc import Callable

from offloader.gateway.kafka.calls import Client
from offloader.gateway.kafka.codec import SIZE, MalformedRequestError, read_header
from offloader.gateway.kafka.dispatch import Handlers
from offloader.gateway.listener import HangUpError

HANDSHAKE_SECONDS = 30.0
MAX_FRAME_BYTES = 2 << 20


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
    def __init__(self, client: Client, handlers: Handlers) -> None:
        self._client = client
        self._handlers = handlers
        self._reader = asyncio.StreamReader()
        self._task = asyncio.current_task()
        self._is_busy = False

    async def run(self, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Until either side leaves. Raises why, if the gateway ended it."""
        loop, protocol = asyncio.get_running_loop(), _Protocol(self._reader, self.stop)
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            transport, _ = await loop.connect_accepted_socket(lambda: protocol, accepted, ssl=tls)
        writer = asyncio.StreamWriter(transport, protocol, self._reader, loop)
        try:
            while not self._client.is_leaving:
                frame = await self._next_frame()
                header = read_header(frame)
                self._is_busy = not self._handlers.is_long(header)
                writer.write(await self._handlers.answer(header, frame, self._client))
                await writer.drain()
                self._is_busy = False
        finally:
            self._task = None
            writer.close()

    def stop(self) -> None:
        """A short request that is under way is still answered."""
        self._client.is_leaving = True
        if self._task and not self._is_busy:
            self._task.cancel()

    async def _next_frame(self) -> bytes:
        (size,) = SIZE.unpack(await self._reader.readexactly(SIZE.size))
        if size < 0:
            raise MalformedRequestError("a request has a negative size")
        if size > MAX_FRAME_BYTES:
            raise HangUpError("too_large", f"A request has {size:,} bytes.")
        return await self._reader.readexactly(size)
