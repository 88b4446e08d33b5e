"""One partition's archived entries within a range: those of the messages that `read` shows."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offloader.catalog import PartitionCatalog
from offloader.lifecycle.restore.request import Range
from offloader.positions import Position
from offloader.reading.chunks import ChunkJoiner
from offloader.reading.log import PartitionLog
from offloader.reading.rows import (
    Selection,
    between,
    position_at,
    published_within,
)
from offloader.reading.source import Source, Tiers
from offloader.segment import POSITION_COLUMNS, Chunk, Opaque, join, split
from offloader.wire.compression import compress, decompress
from offloader.wire.entries import Entry, MalformedEntryError, parse_entry
from offloader.wire.metadata_pb2 import MessageMetadata, SingleMessageMetadata

log = logging.getLogger(__name__)

_SURVEY_COLUMNS = (*POSITION_COLUMNS, "__publishTime", "__opaque")
# Sending is slower than reading, so more would only sit in memory.
_READ_AHEAD_BYTES = 8 << 20


class Original(NamedTuple):
    origin: Position
    metadata: MessageMetadata
    payload: bytes


@dataclass
class Volume:
    """How much a range holds, told without fetching values."""

    messages: int = 0  # apart from chunked ones; an encrypted batch counts as one
    chunks: int = 0
    size: int = 0  # on a broker, taking a ledger's rows to be of one size
    oldest: int | None = None  # publish time


class History:
    def __init__(
        self, tiers: Tiers, catalog: PartitionCatalog, wanted: Range, *, skip_gaps: bool
    ) -> None:
        self.partition = catalog.partition
        self._tiers = replace(tiers, read_ahead_bytes=_READ_AHEAD_BYTES)
        self._catalog = catalog
        self._source = Source(catalog.partition, catalog.generation, None)
        self._range = wanted
        self._skip_gaps = skip_gaps

    def measure(self, start: Position) -> Volume:
        """From `start` on. It meets any gap in the range before anything is sent."""
        wanted, volume = self._range, Volume()
        selection = Selection(wanted.stop, wanted.since, wanted.until, _SURVEY_COLUMNS)
        rows_in: Counter[int] = Counter()
        start = max(start, wanted.start)
        for rows in self._published(start._replace(batch=-1), selection):
            # An encrypted batch is one row, which counts even if the range starts inside it.
            if position_at(rows, 0).batch >= 0:
                rows = between(rows, start, wanted.stop)
            chunks = pc.sum(pc.equal(rows["__opaque"], Opaque.CHUNK.value)).as_py() or 0
            volume.chunks += chunks
            volume.messages += rows.num_rows - chunks
            oldest = pc.min(rows["__publishTime"].view(pa.int64())).as_py()
            if oldest is not None and (volume.oldest is None or oldest < volume.oldest):
                volume.oldest = oldest
            ledgers, counts = np.unique(rows["__ledgerId"].to_numpy(), return_counts=True)
            rows_in.update(dict(zip(ledgers.tolist(), counts.tolist(), strict=True)))
        if rows_in:
            for segment in self._catalog.segments(min(rows_in)):
                share = rows_in[segment.ledger] / max(segment.messages, 1)
                volume.size += round(segment.ledger_size * share)
        return volume

    def entries(self, start: Position) -> Iterator[Original]:
        """From `start` on. A message's chunks come together, in the place of the last."""
        wanted = self._range
        start = max(start, wanted.start)
        if start >= wanted.stop:
            return
        stop = wanted.stop.next_entry() if wanted.stop.batch > 0 else wanted.stop._replace(batch=-1)
        selection = Selection(stop, wanted.since, wanted.until)
        joiner = ChunkJoiner(self.partition.url, self._rows, has_all_columns=True)
        for rows in self._published(start._replace(batch=-1), selection):
            has_opaque = rows["__opaque"].null_count < rows.num_rows
            for entry in join(rows):
                if has_opaque and (chunk := Chunk.of(entry)):
                    for each in joiner.add(chunk) or ():
                        yield Original(entry.position, *parse_entry(each.entry.data)[1:])
                elif original := self._within_range(entry):
                    yield original

    def _within_range(self, entry: Entry) -> Original | None:
        try:
            _, metadata, payload = parse_entry(entry.data)
        except MalformedEntryError:
            log.warning(
                "%s: entry %s is left out. Its metadata is malformed, so no client can read it.",
                self.partition,
                entry.position,
            )
            return None
        start, stop = self._range.start, self._range.stop
        first = max(start.batch, 0) if start[:2] == entry[:2] else 0
        if not metadata.HasField("num_messages_in_batch"):
            return None if first else Original(entry.position, metadata, payload)
        count = metadata.num_messages_in_batch
        end = min(stop.batch, count) if stop[:2] == entry[:2] else count
        if (first, end) == (0, count):
            return Original(Position(entry.ledger, entry.entry, 0), metadata, payload)
        if first >= end:
            return None
        if self._is_opaque(entry):
            log.warning(
                "%s: the batch at %s is encrypted or cannot be split, so all of it is restored.",
                self.partition,
                entry.position,
            )
            return Original(Position(entry.ledger, entry.entry, 0), metadata, payload)
        payload = _cut_batch(metadata, payload, first, end)
        return Original(Position(entry.ledger, entry.entry, first), metadata, payload)

    def _is_opaque(self, entry: Entry) -> bool:
        return not next(split([entry], self.partition.url))["__opaque"].null_count

    def _published(self, start: Position, selection: Selection) -> Iterator[pa.RecordBatch]:
        """An entry's messages share a publish time, so this divides no entry."""
        for rows in self._rows(start, selection):
            if not selection.is_timed:
                yield rows
            elif kept := rows.filter(published_within(rows, selection.since, selection.until)):
                yield kept

    def _rows(self, start: Position, selection: Selection) -> Iterator[pa.RecordBatch]:
        rows = PartitionLog(self._tiers, self._source, start, selection, skip_gaps=self._skip_gaps)
        with closing(rows):
            yield from rows.read()


def _cut_batch(metadata: MessageMetadata, payload: bytes, first: int, end: int) -> bytes:
    """The payload with only the items in [first, end). `metadata` is changed to match."""
    codec = metadata.compression
    items = decompress(codec, payload, metadata.uncompressed_size) if codec else payload
    at = begin = 0
    for index in range(end):
        value_at = at + 4 + int.from_bytes(items[at : at + 4])
        item = SingleMessageMetadata.FromString(bytes(items[at + 4 : value_at]))
        if index == first:
            begin = at
            if item.HasField("sequence_id"):
                metadata.sequence_id = item.sequence_id
        at = value_at + item.payload_size
    metadata.num_messages_in_batch = end - first
    metadata.uncompressed_size = at - begin
    return compress(codec, bytes(items[begin:at]))
