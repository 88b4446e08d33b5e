"""Cold entries, made ready to send."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from offloader.positions import Position, Span
from offloader.wire.entries import Entry, MalformedEntryError, message_count, parse_metadata
from offloader.wire.key_hash import key_hash, sticky_key
from offloader.wire.metadata_pb2 import MessageMetadata


class Chunk(NamedTuple):
    message: bytes  # the producer's name for it
    number: int
    is_last: bool


class Routing(NamedTuple):
    """What decides where and when an entry goes, if not every entry goes to one consumer."""

    key_hash: int
    deliver_at: int
    chunk: Chunk | None


class Page:
    """Every entry that there is in [start, stop). It never changes, so all may share it."""

    def __init__(
        self,
        start: Position,
        stop: Position,
        entries: Sequence[Entry] = (),
        *,
        is_archived: bool = True,
    ) -> None:
        """Without `is_archived`, it is empty because the bucket has no history of this topic."""
        self.start = start
        self.stop = stop
        self.is_archived = is_archived
        self.entries = entries
        self._positions = [*(entry.position for entry in entries), stop]
        self._messages_before = [0, *accumulate(message_count(each.data) for each in entries)]
        self._bytes_before = [0, *accumulate(len(entry.data) for entry in entries)]

    def __contains__(self, position: Position) -> bool:
        return self.start <= position < self.stop

    def position(self, index: int) -> Position:
        """Past the last entry, it is `stop`."""
        return self._positions[index]

    def indexes(self, span: Span) -> range:
        count = len(self.entries)
        return range(*(bisect_left(self._positions, each, 0, count) for each in span))

    def messages(self, indexes: range) -> int:
        return self._messages_before[indexes.stop] - self._messages_before[indexes.start]

    def leading(self, indexes: range, *, messages: int, size: int) -> range:
        """The first of them, up to the one that reaches either limit."""
        first, stop = indexes.start, indexes.stop
        for before, limit in (self._messages_before, messages), (self._bytes_before, size):
            stop = bisect_left(before, before[first] + limit, first, stop)
        return range(first, stop)

    def holes(self, span: Span) -> Iterator[Span]:
        """Where there is no entry: markers, and from one ledger to the next."""
        expected, stop = span
        indexes = self.indexes(span)
        for position in self._positions[indexes.start : indexes.stop]:
            if position != expected:
                yield expected, position
            expected = position.next_entry()
        if expected < stop:
            yield expected, stop

    @cached_property
    def routings(self) -> list[Routing]:
        return [_routing(metadata_of(entry.data)) for entry in self.entries]


def page_of(start: Position, entries: Sequence[Entry]) -> Page:
    return Page(start, entries[-1].position.next_entry(), entries)


def metadata_of(data: bytes) -> MessageMetadata:
    """A malformed entry is sent as it was stored, and counts as one message with no key."""
    try:
        return parse_metadata(data)[0]
    except MalformedEntryError:
        return MessageMetadata()


def key_hash_of(metadata: MessageMetadata) -> int:
    return key_hash(sticky_key(metadata))


def _routing(metadata: MessageMetadata) -> Routing:
    chunk = None
    if (count := metadata.num_chunks_from_msg) > 1:
        chunk = Chunk(metadata.uuid, metadata.chunk_id, metadata.chunk_id == count - 1)
    return Routing(key_hash_of(metadata), metadata.deliver_at_time, chunk)
