"""The two kinds of page that stored rows are decoded into: entries ready to send, and rows."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from offloader.gateway.cold.erased import sendable
from offloader.positions import Position, Span
from offloader.reading.selection import between
from offloader.segment import ROW_SCHEMA, join_packed
from offloader.segment.packed import PackedEntries, offsets_of
from offloader.wire.entries import Entry, MalformedEntryError, parse_metadata
from offloader.wire.key_hash import key_hash, sticky_key
from offloader.wire.metadata_pb2 import MessageMetadata

_PAGE_OVERHEAD = 3000
_ENTRY_OVERHEAD = 150
_ROW_PAGE_OVERHEAD = 12_000
_NO_ROWS = pa.RecordBatch.from_arrays(
    [pa.nulls(0, kind) for kind in ROW_SCHEMA.types], schema=ROW_SCHEMA
)


class ChunkId(NamedTuple):
    """Which part of which chunked message an entry is."""

    message: bytes  # the producer's name for it
    number: int
    is_last: bool


class Routing(NamedTuple):
    """What decides where and when an entry goes, if not every entry goes to one consumer."""

    key_hash: int
    deliver_at: int
    chunk: ChunkId | None


class EntryPage:
    """Every entry that there is in [start, stop). It never changes, so all may share it."""

    STRIDE = 1  # A page goes from one bound of its row group to the next.

    def __init__(
        self,
        start: Position,
        stop: Position,
        entries: Sequence[Entry] | PackedEntries = (),
        ack_sets: Mapping[Position, int] | None = None,
        *,
        is_archived: bool = True,
        is_compacted: bool = False,
    ) -> None:
        """Without `is_archived`, it is empty because the bucket has no history of this topic.

        With `is_compacted`, it leaves out the entries that compaction has replaced.
        """
        self.start = start
        self.stop = stop
        self.ack_sets = {at: bits for at, bits in (ack_sets or {}).items() if at in self}
        """Of each batch that has erased messages. A set bit is one that is not erased."""
        self.is_archived = is_archived
        self.is_compacted = is_compacted
        packed = entries if isinstance(entries, PackedEntries) else PackedEntries.of(entries)
        self.entries = packed
        # A memoryview gives one number far faster than numpy does.
        self.ledgers, self.ids = packed.ledgers.data, packed.ids.data
        self.offsets = packed.offsets.data
        self._messages_before = offsets_of(packed.messages).data

    @classmethod
    def of_rows(cls, start: Position, stop: Position, rows: pa.RecordBatch) -> "EntryPage":
        """It has no entry of which every message is erased."""
        rows, ack_sets = sendable(rows)
        return cls(start, stop, join_packed(rows), ack_sets)

    def __contains__(self, position: Position) -> bool:
        return self.start <= position < self.stop

    @property
    def size(self) -> int:
        """In memory, with its routings."""
        counted = len(self.ids) + len(self.ack_sets)
        return _PAGE_OVERHEAD + len(self.entries.data) + _ENTRY_OVERHEAD * counted

    def within(self, start: Position, stop: Position) -> "EntryPage":
        """With other bounds. The caller knows that wider ones would take in no entry."""
        if (start, stop) == (self.start, self.stop):
            return self
        return self._part(start, stop)

    def divided_at(self, bounds: Sequence[Position]) -> list["EntryPage"]:
        """Copies, so that none keeps the others in memory."""
        return [self._part(start, stop) for start, stop in pairwise(bounds)]

    def position(self, index: int) -> Position:
        """Past the last entry, it is `stop`."""
        if index == len(self.ids):
            return self.stop
        return Position(self.ledgers[index], self.ids[index])

    def indexes(self, span: Span) -> range:
        ledgers, ids = self.ledgers, self.ids
        return range(_first_from(ledgers, ids, span[0]), _first_from(ledgers, ids, span[1]))

    def messages(self, indexes: range) -> int:
        return self._messages_before[indexes.stop] - self._messages_before[indexes.start]

    def leading(self, indexes: range, *, messages: int, size: int, entries: int = 0) -> range:
        """The first of them, up to the one that reaches `size`, or both the other numbers."""
        first, before = indexes.start, self._messages_before
        stop = bisect_left(self.offsets, self.offsets[first] + size, first, indexes.stop)
        least = min(first + max(entries, 0), stop)
        return range(first, bisect_left(before, before[first] + messages, least, stop))

    def holes(self, span: Span) -> Iterator[Span]:
        """Where there is no entry: markers, and from one ledger to the next."""
        expected, stop = span
        indexes, jumps = self.indexes(span), self._after_jumps
        inside = jumps[bisect_right(jumps, indexes.start) : bisect_left(jumps, indexes.stop)]
        for first, after in pairwise([indexes.start, *inside, indexes.stop] if indexes else ()):
            if (position := self.position(first)) != expected:
                yield expected, position
            expected = self.position(after - 1).next_entry()
        if expected < stop:
            yield expected, stop

    @cached_property
    def routings(self) -> list[Routing]:
        return [_routing(metadata_of(entry.data)) for entry in self.entries]

    @cached_property
    def has_chunks(self) -> bool:
        return any(routing.chunk for routing in self.routings)

    @cached_property
    def _after_jumps(self) -> Sequence[int]:
        """The indexes of the entries that do not directly follow the one before."""
        ledgers, ids = self.ledgers, self.ids
        if not ids or (ledgers[0], ids[0] + len(ids) - 1) == (ledgers[-1], ids[-1]):
            return ()
        jumps = (np.diff(self.entries.ids) != 1) | (np.diff(self.entries.ledgers) != 0)
        return (np.flatnonzero(jumps) + 1).data

    def _part(self, start: Position, stop: Position) -> "EntryPage":
        indexes = self.indexes((start, stop))
        return EntryPage(start, stop, self.entries.part(indexes.start, indexes.stop), self.ack_sets)


@dataclass(frozen=True)
class RowPage:
    """Every stored row in [start, stop), hidden ones and chunks too. All may share it."""

    STRIDE = 6  # About what one Fetch takes, since each page costs it as much as 1,000 rows do.

    start: Position
    stop: Position
    rows: pa.RecordBatch = field(default_factory=lambda: _NO_ROWS)

    @classmethod
    def of_rows(cls, start: Position, stop: Position, rows: pa.RecordBatch) -> "RowPage":
        return cls(start, stop, rows)

    def __contains__(self, position: Position) -> bool:
        return self.start <= position < self.stop

    @cached_property
    def size(self) -> int:
        """In memory."""
        return _ROW_PAGE_OVERHEAD + int(self.rows.get_total_buffer_size())

    def within(self, start: Position, stop: Position) -> "RowPage":
        """With other bounds. The caller knows that wider ones would take in no row."""
        if (start, stop) == (self.start, self.stop):
            return self
        return RowPage(start, stop, between(self.rows, start, stop))

    def divided_at(self, bounds: Sequence[Position]) -> list["RowPage"]:
        """Copies, so that none keeps the others in memory."""
        ledgers, ids = (self.rows[name].to_numpy().data for name in ("__ledgerId", "__entryId"))
        firsts = pairwise(_first_from(ledgers, ids, bound) for bound in bounds)
        parts = (pa.concat_batches([self.rows[first:stop]]) for first, stop in firsts)
        return [RowPage(*span, rows) for span, rows in zip(pairwise(bounds), parts, strict=True)]


Page = TypeVar("Page", EntryPage, RowPage)
PageKind = type[EntryPage] | type[RowPage]


def page_of(start: Position, entries: Sequence[Entry]) -> EntryPage:
    return EntryPage(start, entries[-1].position.next_entry(), entries)


def metadata_of(data: bytes) -> MessageMetadata:
    """A malformed entry is sent as it was stored, and counts as one message with no key."""
    try:
        return parse_metadata(data)[0]
    except MalformedEntryError:
        return MessageMetadata()


def key_hash_of(metadata: MessageMetadata) -> int:
    return key_hash(sticky_key(metadata))


def _first_from(ledgers: Sequence[int], ids: Sequence[int], position: Position) -> int:
    """The index of the first entry at or after the position."""
    ledger, entry, batch = position
    low, high = bisect_left(ledgers, ledger), bisect_right(ledgers, ledger)
    return bisect_left(ids, entry + (batch >= 0), low, high)


def _routing(metadata: MessageMetadata) -> Routing:
    chunk = None
    if (count := metadata.num_chunks_from_msg) > 1:
        chunk = ChunkId(metadata.uuid, metadata.chunk_id, metadata.chunk_id == count - 1)
    return Routing(key_hash_of(metadata), metadata.deliver_at_time, chunk)
