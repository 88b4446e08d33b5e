"""A connection as whole frames in and bytes out. It copies and parses no more than it must."""

import asyncio
import secrets
from collections.abc import Callable
from copy import deepcopy
from typing import Any, cast

from google.protobuf.message import Message

from offloader.errors import BrokerUnavailableError
from offloader.gateway.listener import HangUpError
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import (
    MAX_BROKER_FRAME_BYTES,
    Frame,
    FrameDecoder,
    Located,
    body_of,
    command_of,
)

_WRITE_BUFFER_BYTES = 512 << 10
# By then a broker has given up on a connection from which it hears nothing.
_MAX_BACKED_UP_SECONDS = 60.0
_MAX_PAUSE_SECONDS = 5.0
_PAUSE_STEP_SECONDS = 0.01

_REPLIES = frozenset(
    {Command.SUCCESS, Command.ERROR, Command.LOOKUP_RESPONSE, Command.GET_LAST_MESSAGE_ID_RESPONSE}
)


class Link(asyncio.Protocol):
    """Writes of one turn of the loop go out together. Whatever a handler raises ends the link."""

    def __init__(self, max_frame_bytes: int) -> None:
        self.decoder = FrameDecoder(max_frame_bytes=max_frame_bytes)
        self.on_frames: Callable[[bytes, list[Located]], None] = lambda _block, _frames: None
        self.on_writability: Callable[[], None] = lambda: None
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[Exception | None] = self._loop.create_future()
        """Gives what a handler raised, if that is why."""
        self._transport: asyncio.Transport | None = None
        self._outgoing: list[bytes | memoryview] = []
        self._outgoing_bytes = 0
        self._is_backed_up = False
        self._failure: Exception | None = None

    @property
    def is_writable(self) -> bool:
        return not self._is_backed_up and self._outgoing_bytes < _WRITE_BUFFER_BYTES

    def write(self, frames: bytes | memoryview) -> None:
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing.append(frames)
        self._outgoing_bytes += len(frames)

    def send(self, kind: int, body: Message) -> None:
        self.write(Frame(command_of(kind, body)).encode())

    def set_reading(self, is_reading: bool) -> None:
        if self._transport and not self._transport.is_closing():
            (self._transport.resume_reading if is_reading else self._transport.pause_reading)()

    async def wait_for(self, event: asyncio.Future[Any], *, timeout: float | None = None) -> bool:
        """Whether the event comes in time, and before the end of the connection."""
        awaited = [event, self.closed]
        await asyncio.wait(awaited, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        return event.done()

    def close(self) -> None:
        """After what has been written."""
        self._flush()
        if self._transport:
            self._transport.close()

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_WRITE_BUFFER_BYTES)

    def data_received(self, data: bytes) -> None:
        try:
            self.decoder.feed(data)
            block, frames = self.decoder.next_block()
            if frames:
                self.on_frames(block, frames)
        except Exception as error:
            self._fail(error)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.closed.set_result(self._failure)

    def pause_writing(self) -> None:
        self._is_backed_up = True
        self.on_writability()

    def resume_writing(self) -> None:
        self._is_backed_up = False
        self._loop.call_soon(self.on_writability)

    def _fail(self, error: Exception) -> None:
        self._failure = error
        self.abort()

    def _flush(self) -> None:
        outgoing, was_full = self._outgoing, self._outgoing_bytes >= _WRITE_BUFFER_BYTES
        self._outgoing, self._outgoing_bytes = [], 0
        if outgoing and self._transport and not self._transport.is_closing():
            self._transport.write(outgoing[0] if len(outgoing) == 1 else b"".join(outgoing))
            if was_full and not self._is_backed_up:
                self.on_writability()


class ClientLink(Link):
    """Ends if it stays backed up: its broker is not read meanwhile, and may have hung up."""

    _giving_up: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        error = HangUpError("frozen", f"It has not kept up for {_MAX_BACKED_UP_SECONDS:.0f} s.")
        self._giving_up = self._loop.call_later(_MAX_BACKED_UP_SECONDS, self._fail, error)
        super().pause_writing()

    def resume_writing(self) -> None:
        if self._giving_up:
            self._giving_up.cancel()
        super().resume_writing()


class BrokerLink(Link):
    """Can make requests of its own among those of a client."""

    def __init__(self) -> None:
        super().__init__(MAX_BROKER_FRAME_BYTES)
        self._awaited: dict[int, Callable[[Command], None]] = {}
        self._is_reading = True
        self._pauses = 0

    def set_reading(self, is_reading: bool) -> None:
        self._is_reading = is_reading
        super().set_reading(is_reading and not self._pauses)

    async def is_accepted(self, timeout: float) -> bool:
        """Await it as soon as CONNECT is sent. The link ends unless CONNECTED comes in time."""
        connected, on_frames = self._loop.create_future(), self.on_frames

        def on_answer(block: bytes, frames: list[Located]) -> None:
            if frames[0][0].type != Command.CONNECTED:
                self.abort()
                return
            self.on_frames = on_frames
            connected.set_result(None)
            if rest := frames[1:]:
                on_frames(block, rest)

        self.on_frames = on_answer
        if not await self.wait_for(connected, timeout=timeout):
            self.abort()
        return connected.done()

    def pause_while(self, is_waiting: Callable[[], bool]) -> None:
        """Read nothing meanwhile, but not for long: all else on the connection waits too."""
        deadline = self._loop.time() + _MAX_PAUSE_SECONDS

        def check() -> None:
            if is_waiting() and self._loop.time() < deadline:
                self._loop.call_later(_PAUSE_STEP_SECONDS, check)
            else:
                self._pauses -= 1
            self.set_reading(self._is_reading)

        self._pauses += 1
        check()

    def ask(
        self, kind: int, body: Any, on_reply: Callable[[Command], None] = lambda _: None
    ) -> asyncio.Future[Command]:
        """It is sent now. `on_reply` is called before any later frame is handled."""
        reply: asyncio.Future[Command] = self._loop.create_future()

        def settle(command: Command) -> None:
            on_reply(command)
            if not reply.done():
                reply.set_result(command)

        def give_up(_: object) -> None:
            if not reply.done():
                reply.set_exception(BrokerUnavailableError("The broker's connection was closed."))
                reply.exception()  # Whoever asked may have gone.

        self.closed.add_done_callback(give_up)
        reply.add_done_callback(lambda _: self.closed.remove_done_callback(give_up))
        sent = deepcopy(body)
        # The id cannot be guessed, so a client cannot draw a SUCCESS that passes for the reply.
        sent.request_id = secrets.randbits(62)
        self._awaited[sent.request_id] = settle
        self.send(kind, sent)
        return reply

    def is_awaited(self, command: Command) -> bool:
        return command.type in _REPLIES and body_of(command).request_id in self._awaited

    def resolve(self, command: Command) -> None:
        self._awaited.pop(body_of(command).request_id)(command)
