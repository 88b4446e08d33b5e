"""Joining chunked messages. Each appears whole, at the position of its last chunk."""

import logging
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from offloader.positions import EARLIEST, Position
from offloader.reading.partition_log import read_log
from offloader.reading.selection import Selection, Skip, has_opaque, position_at
from offloader.reading.skipping import Skipper
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.segment import join
from offloader.segment.chunks import Chunk, assemble

log = logging.getLogger(__name__)

# Abandoned messages never complete. One that is dropped too early is read again.
_PENDING_BYTES = 128 << 20
_NEARBY_ENTRIES = 1000


class ChunkJoiner:
    """Joins the chunks among the rows of a PartitionLog that was given the same arguments."""

    def __init__(
        self, tiers: Tiers, source: PartitionSource, start: Position, selection: Selection
    ) -> None:
        self._tiers = tiers
        self._source = source
        self._skip = selection.skip
        if start == EARLIEST:  # It wants what there is, and has missed nothing that expired.
            self._skip |= Skip.PARTLY_EXPIRED
        self._skipper = Skipper(tiers, source, selection)
        self._has_all_columns = selection.columns is None
        self._pending: dict[bytes, list[Chunk]] = {}
        self._pending_bytes = 0

    def join(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        indexes = _chunk_indexes(rows)
        if indexes and not self._has_all_columns:
            first, last = position_at(rows, indexes[0]), position_at(rows, indexes[-1])
            yield rows.slice(0, indexes[0])
            for whole in self._reread(first, last):
                for part in self._join(whole, _chunk_indexes(whole)):
                    yield part.select(rows.schema.names)
            yield rows.slice(indexes[-1] + 1)
        else:
            yield from self._join(rows, indexes)

    def _join(self, rows: pa.RecordBatch, indexes: list[int]) -> Iterator[pa.RecordBatch]:
        done = 0
        for index in indexes:
            yield rows.slice(done, index - done)
            done = index + 1
            if (chunk := _chunk_at(rows, index)) and (chunks := self.add(chunk)):
                yield assemble(chunks, self._source.partition.url)
        yield rows.slice(done)

    def add(self, chunk: Chunk) -> list[Chunk] | None:
        """All chunks of the message that this one completes, even those that were never added."""
        earlier = self._take(chunk.uuid)
        chunks = _extended(earlier, chunk)
        if chunk.index < chunk.count - 1:
            self._keep(chunk.uuid, chunks)
            return None
        return chunks if len(chunks) == chunk.count else self._look_back(chunk)

    def _look_back(self, last: Chunk) -> list[Chunk] | None:
        """All chunks of a message share its publish time, which spares most of the history."""
        end = last.entry.position
        nearby = Position(end.ledger, max(0, end.entry - last.count - _NEARBY_ENTRIES))
        for start in (nearby, EARLIEST):
            chunks: list[Chunk] = []
            saw_first = False
            for rows in self._reread(start, end, last.publish_time, last.publish_time + 1):
                for index in _chunk_indexes(rows):
                    if (chunk := _chunk_at(rows, index)) and chunk.uuid == last.uuid:
                        saw_first |= chunk.index == 0
                        # A last chunk that is sent twice must not complete its message twice.
                        chunks = _extended(chunks if len(chunks) < last.count else [], chunk)
            if saw_first:
                return chunks if len(chunks) == last.count else None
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

    def _take(self, uuid: bytes) -> list[Chunk]:
        chunks = self._pending.pop(uuid, [])
        self._pending_bytes -= _size(chunks)
        return chunks

    def _keep(self, uuid: bytes, chunks: list[Chunk]) -> None:
        while self._pending and self._pending_bytes > _PENDING_BYTES:
            self._take(next(iter(self._pending)))
        if chunks:
            self._pending[uuid] = chunks
            self._pending_bytes += _size(chunks)


def _extended(chunks: list[Chunk], chunk: Chunk) -> list[Chunk]:
    """As stock clients do: chunk 0 restarts, a repeat is ignored, and a hole spoils the message."""
    if chunk.index == 0:
        return [chunk]
    if chunk.index < len(chunks):
        return chunks
    return [*chunks, chunk] if chunk.index == len(chunks) else []


def _size(chunks: list[Chunk]) -> int:
    return sum(len(chunk.entry.data) for chunk in chunks)


def _chunk_indexes(rows: pa.RecordBatch) -> list[int]:
    if not has_opaque(rows):
        return []
    indexes: list[int] = pc.indices_nonzero(pc.equal(rows["__opaque"], "chunk")).to_pylist()
    return indexes


def _chunk_at(rows: pa.RecordBatch, index: int) -> Chunk | None:
    return Chunk.of(join(rows.slice(index, 1))[0])
