"""Joining chunked messages. Each appears whole, at the position of its last chunk."""

import logging
import threading
from collections.abc import Hashable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from offloader.positions import EARLIEST, Position
from offloader.reading.partition_log import read_log
from offloader.reading.selection import Selection, Skip, has_opaque, position_at
from offloader.reading.skipping import Skipper
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.segment import Chunk, ChunkedMessage
from offloader.wire.entries import Entry

log = logging.getLogger(__name__)

# Abandoned messages never complete. One that is dropped too early is read again.
_PENDING_BYTES = 128 << 20
_NEARBY_ENTRIES = 1000
_LARGE_MESSAGE_BYTES = 32 << 20


class PendingMessages:
    """The chunked messages that lack their last chunks, for joiners that share one bound."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._messages: dict[tuple[Hashable, bytes], ChunkedMessage] = {}
        self.size = 0

    def take(self, owner: Hashable, uuid: bytes) -> ChunkedMessage:
        with self._lock:
            message = self._messages.pop((owner, uuid), None) or ChunkedMessage()
            self.size -= message.size
            return message

    def keep(self, owner: Hashable, uuid: bytes, message: ChunkedMessage) -> None:
        with self._lock:
            while self._messages and self.size > _PENDING_BYTES:
                self.take(*next(iter(self._messages)))
            if message:
                self._messages[owner, uuid] = message
                self.size += message.size

    def forget(self, owner: Hashable) -> None:
        with self._lock:
            for key in [key for key in self._messages if key[0] == owner]:
                self.take(*key)


class ChunkJoiner:
    """Joins the chunks among the rows of a PartitionLog that was given the same arguments."""

    def __init__(
        self,
        tiers: Tiers,
        source: PartitionSource,
        start: Position,
        selection: Selection,
        pending: PendingMessages | None = None,
    ) -> None:
        self._tiers = tiers
        self._source = source
        self._skip = selection.skip
        if start == EARLIEST:  # It wants what there is, and has missed nothing that expired.
            self._skip |= Skip.PARTLY_EXPIRED
        self._skipper = Skipper(tiers, source, selection)
        self._pending = pending or PendingMessages()

    def join(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        indexes, names = _chunk_indexes(rows), rows.schema.names
        if indexes and "value" not in names:
            first, last = position_at(rows, indexes[0]), position_at(rows, indexes[-1])
            yield rows.slice(0, indexes[0])
            for whole in self._reread(first, last):
                for part in self._join(whole, _chunk_indexes(whole)):
                    yield part.select(names)
            yield rows.slice(indexes[-1] + 1)
        else:
            yield from self._join(rows, indexes)

    def _join(self, rows: pa.RecordBatch, indexes: list[int]) -> Iterator[pa.RecordBatch]:
        done = 0
        for index in indexes:
            yield rows.slice(done, index - done)
            done = index + 1
            if (chunk := _chunk_at(rows, index)) and (message := self.add(chunk)):
                yield _as_row(message, self._source).select(rows.schema.names)
        yield rows.slice(done) if done else rows

    def add(self, chunk: Chunk) -> ChunkedMessage | None:
        """The message that this chunk completes, even with chunks that were never added."""
        message = self._pending.take(self, chunk.uuid)
        message.add(chunk)
        if chunk.index < chunk.count - 1:
            self._pending.keep(self, chunk.uuid, message)
            return None
        return message if message.is_whole else self._look_back(chunk)

    def close(self) -> None:
        self._pending.forget(self)

    def _look_back(self, last: Chunk) -> ChunkedMessage | None:
        """All chunks of a message share its publish time, which spares most of the history."""
        end = last.entry.position
        nearby = Position(end.ledger, max(0, end.entry - last.count - _NEARBY_ENTRIES))
        for start in (nearby, EARLIEST):
            message, saw_first = ChunkedMessage(), False
            for rows in self._reread(start, end, last.publish_time, last.publish_time + 1):
                for index in _chunk_indexes(rows):
                    if (chunk := _chunk_at(rows, index)) and chunk.uuid == last.uuid:
                        saw_first |= chunk.index == 0
                        # A last chunk that is sent twice must not complete its message twice.
                        if len(message) >= last.count:
                            message = ChunkedMessage()
                        message.add(chunk)
            if saw_first:
                return message if message.is_whole else None
        self._meet_missing_first_chunk(end)
        return None

    def _reread(
        self, first: Position, last: Position, since: int | None = None, before: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        selection = Selection(last.next_entry(), since, before, skip=self._skip & Skip.GAPS)
        return read_log(self._tiers, self._source, first, selection)

    def _meet_missing_first_chunk(self, position: Position) -> None:
        """If it was never sent, or is older than the history, then there is no such message."""
        head = self._source.find_head(self._tiers.catalog)
        what = f"the chunked message at {position} lacks its first chunk"
        if head and any(gap.after < position.ledger for gap in head.all_gaps):
            self._skipper.meet_gap(f"{what}, which may have been lost")
        elif head and head.expired_through >= 0 and Skip.PARTLY_EXPIRED not in self._skip:
            self._skipper.meet_gap(f"{what}, which may have expired")
        else:
            log.info("%s: %s, so it is no part of the history.", self._source.partition, what)


def _as_row(message: ChunkedMessage, source: PartitionSource) -> pa.RecordBatch:
    row = message.take_row(source.partition.url)
    if row["value"].nbytes >= _LARGE_MESSAGE_BYTES:
        # Both allocators keep what its chunks took, where no copy of the whole would fit.
        pa.default_memory_pool().release_unused()
        pa.system_memory_pool().release_unused()
    return row


def _chunk_indexes(rows: pa.RecordBatch) -> list[int]:
    if not has_opaque(rows):
        return []
    indexes: list[int] = pc.indices_nonzero(pc.equal(rows["__opaque"], "chunk")).to_pylist()
    return indexes


def _chunk_at(rows: pa.RecordBatch, index: int) -> Chunk | None:
    ledger, entry, _ = position_at(rows, index)
    return Chunk.of(Entry(ledger, entry, rows["value"][index].as_py()))
