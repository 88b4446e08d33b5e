"""What Pulsar's clients write, in the core's terms: topics, message ids and consumers' options."""

import re
from collections.abc import Iterable

from offloader.gateway.subscriptions.options import (
    ConsumerOptions,
    SeekTarget,
    SubscriptionId,
    SubscriptionType,
)
from offloader.positions import EARLIEST, LATEST, Position
from offloader.topics import partition_named
from offloader.units import now_millis
from offloader.wire import commands_pb2 as pb

_WORD_BYTES = 8
_FIRST_JAVA_THAT_COUNTS_MASKED = 4, 2, 4


def awaits_masked(client_version: bytes) -> bool:
    """Whether that client may wait for the items of a batch that an ack set masks.

    With batch index acknowledgement none does, but a client does not say whether it has that on.
    """
    java = re.match(rb"Pulsar-Java-v(\d{1,4})\.(\d{1,4})\.(\d{1,4})", client_version)
    return not java or tuple(map(int, java.groups())) < _FIRST_JAVA_THAT_COUNTS_MASKED


def position_in(message_id: pb.MessageId) -> Position:
    return Position(message_id.ledger, message_id.entry)


def start_in(message_id: pb.MessageId | Position) -> Position:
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


def options_in(request: pb.Subscribe) -> ConsumerOptions | None:
    """None if it can have no history, or the broker is sure to refuse it."""
    partition = partition_named(request.topic)
    if partition is None or not request.subscription or request.type not in list(SubscriptionType):
        return None
    name = request.subscription.decode(errors="replace")
    return ConsumerOptions(
        SubscriptionId(partition, name, request.durable),
        SubscriptionType(request.type),
        _start_in(request),
        request.priority_level,
        tuple(range(each.start, each.end + 1) for each in request.key_sharing.ranges),
        request.read_compacted,
    )


def _start_in(request: pb.Subscribe) -> SeekTarget:
    if request.rollback_seconds > 0:
        return SeekTarget(timestamp=now_millis() - 1000 * request.rollback_seconds)
    if request.HasField("start") and not request.durable and request.start.ledger != LATEST.ledger:
        return SeekTarget(start_in(request.start))
    return SeekTarget(EARLIEST if request.initial_position == pb.Subscribe.EARLIEST else LATEST)


def target_in(request: pb.Seek) -> SeekTarget:
    if not request.HasField("id"):
        return SeekTarget(timestamp=request.publish_time)
    if request.id.ledger == LATEST.ledger:
        return SeekTarget(LATEST)
    return SeekTarget(start_in(request.id), bits_in(request.id.ack_set))
