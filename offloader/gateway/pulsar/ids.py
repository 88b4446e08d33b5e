"""Message ids as the protocol writes them."""

from collections.abc import Iterable

from offloader.positions import EARLIEST, Position
from offloader.wire import commands_pb2 as pb

_WORD_BYTES = 8


def position_in(message_id: pb.MessageId) -> Position:
    return Position(message_id.ledger, message_id.entry)


def start_in(message_id: pb.MessageId) -> Position:
    """The first position that a start or a seek at this id includes."""
    if message_id.ledger < 0:
        return EARLIEST
    return Position(message_id.ledger, max(message_id.entry, 0))


def bits_in(ack_set: Iterable[int]) -> int:
    """An ack set as one number. A set bit is a message of the batch that is not acknowledged."""
    if not ack_set:
        return 0
    words = (word.to_bytes(_WORD_BYTES, "little", signed=True) for word in ack_set)
    return int.from_bytes(b"".join(words), "little")


def ack_set_of(bits: int) -> list[int]:
    data = bits.to_bytes((bits.bit_length() + 63) // 64 * _WORD_BYTES, "little")
    words = (data[at : at + _WORD_BYTES] for at in range(0, len(data), _WORD_BYTES))
    return [int.from_bytes(word, "little", signed=True) for word in words]
