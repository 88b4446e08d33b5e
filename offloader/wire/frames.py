"""Frames: a u32 size of the rest, a u32 size of the command, the command, and maybe an entry."""

import struct
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError, Message

from offloader.errors import OffloaderError
from offloader.wire.commands_pb2 import Command

DEFAULT_MAX_MESSAGE_BYTES = 5 << 20
# Not the broker's present message limit: a stored entry may date from a higher one.
MAX_BROKER_FRAME_BYTES = 256 << 20

_SIZES = struct.Struct(">II")
_SIZE_BYTES = 4
_BODY_NAMES = {field.number: field.name for field in Command.DESCRIPTOR.fields if field.number > 1}

# A frame within a block: its command, and where it starts, its entry starts, and it ends.
Located = tuple[Command, int, int, int]


class MalformedFrameError(OffloaderError):
    """The peer does not speak Pulsar's protocol. Nothing more can be read from it."""


class Frame(NamedTuple):
    command: Command
    payload: bytes = b""
    """The stored entry of a MESSAGE or a SEND."""

    def encode(self) -> bytes:
        command = self.command.SerializeToString()
        sizes = _SIZES.pack(_SIZE_BYTES + len(command) + len(self.payload), len(command))
        return b"".join((sizes, command, self.payload))


def command_of(kind: int, body: Message) -> Command:
    """The command of this `Command.Type` with this body."""
    fields: dict[str, Any] = {_BODY_NAMES[kind]: body}
    return Command(type=kind, **fields)


def body_of(command: Command) -> Any:
    """The body that the command's type selects, or None for a type that is not known here."""
    name = _BODY_NAMES.get(command.type)
    return getattr(command, name) if name else None


class FrameDecoder:
    """Cuts a byte stream into frames. Unknown commands and fields survive `Frame.encode`."""

    def __init__(self, *, max_frame_bytes: int) -> None:
        self.max_frame_bytes = max_frame_bytes
        self._buffer = bytearray()

    def feed(self, data: bytes | memoryview) -> None:
        """Take a copy of `data`. Drain the frames between calls, and the buffer stays capped."""
        self._buffer += data

    def next_frame(self) -> Frame | None:
        """None while the next frame is incomplete. Bad sizes raise before its body is awaited."""
        if (located := self._locate(0)) is None:
            return None
        command, _, entry_at, end = located
        return Frame(command, self._take(entry_at, end))

    def next_block(self) -> tuple[bytes, list[Located]]:
        """All complete frames as they came, for those who pass them on, and where each one is."""
        frames, end = [], 0
        while located := self._locate(end):
            frames.append(located)
            end = located[3]
        return self._take(0, end), frames

    def _locate(self, start: int) -> Located | None:
        buffer, command_at = self._buffer, start + _SIZES.size
        if len(buffer) < command_at:
            return None
        size, command_size = _SIZES.unpack_from(buffer, start)
        if size > self.max_frame_bytes:
            raise MalformedFrameError(
                f"a frame of {size:,} bytes is over the limit of {self.max_frame_bytes:,}"
            )
        entry_at, end = command_at + command_size, start + _SIZE_BYTES + size
        if entry_at > end:
            raise MalformedFrameError("a command is longer than its frame")
        if len(buffer) < end:
            return None
        try:
            return Command.FromString(bytes(buffer[command_at:entry_at])), start, entry_at, end
        except DecodeError as error:
            raise MalformedFrameError("a command cannot be parsed") from error

    def _take(self, start: int, end: int) -> bytes:
        """These bytes, dropping all up to `end`."""
        taken = memoryview(self._buffer)[start:end].tobytes()
        del self._buffer[:end]  # A bytearray drops its head without moving the rest.
        return taken
