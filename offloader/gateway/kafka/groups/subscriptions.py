"""Which topics a joining consumer wants. The rest of its metadata is for the group's leader."""

from contextlib import suppress

from kio.schema.errors import ErrorCode
from kio.serial import readers
from kio.serial.errors import SerialError

from offloader.gateway.kafka.groups.membership import GroupError
from offloader.gateway.kafka.names import InvalidTopicError, topic_of
from offloader.topics import Topic

MAX_TOPICS = 10_000
_VERSION_BYTES = 2


def subscribed_topics(metadata: bytes) -> set[Topic]:
    """Every version starts with them. A name that no topic can have is refused by Metadata."""
    topics = set()
    try:
        count, size = readers.read_legacy_array_length(metadata, _VERSION_BYTES)
        if count > MAX_TOPICS:
            raise GroupError(ErrorCode.group_max_size_reached)
        at = _VERSION_BYTES + size
        for _ in range(count):
            name, size = readers.read_legacy_string(metadata, at)
            at += size
            with suppress(InvalidTopicError):
                topics.add(topic_of(name))
    except (SerialError, ValueError) as error:
        raise GroupError(ErrorCode.inconsistent_group_protocol) from error
    return topics
