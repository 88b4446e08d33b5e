"""One partition's entries within a range: those of the messages that `read` shows."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offloader.positions import EARLIEST, Position
from offloader.reading.chunks import ChunkJoiner
from offloader.reading.compacted import compacted_rows
from offloader.reading.log import PartitionLog
from offloader.reading.rows import (
    Selection,
    between,
    index_of,
    position_at,
    published_within,
)
from offloader.reading.skipping import CUT_BY_RANGE, Unreadable, is_null
from offloader.reading.source import Source, Tiers
from offloader.restore.batches import find_compacted, surviving_runs, without_chunks
from offloader.restore.options import Range, Request
from offloader.segment import POSITION_COLUMNS, Chunk, Opaque, join
from offloader.wire.batches import items_in, payload_of
from offloader.wire.entries import Entry, MalformedEntryError, parse_entry
from offloader.wire.metadata_pb2 import MessageMetadata

_SURVEY_COLUMNS = (*POSITION_COLUMNS, "__publishTime", "__opaque", "__batchSize", "__schemaVersion")
_NO_METADATA = "has metadata that no client can read"
# Sending is slower than reading, so more would only sit in memory.
_READ_AHEAD_BYTES = 8 << 20


class Original(NamedTuple):
    origin: Position
    metadata: MessageMetadata
    payload: bytes
    is_continued: bool = False  # more of the same batch follows, as an entry of its own


@dataclass
class RangeSize:
    """How much a range holds, told without fetching values."""

    messages: int = 0  # apart from chunked ones; an encrypted batch counts as one
    chunks: int = 0
    size: int = 0  # on a broker, taking a ledger's entries to be of one size
    oldest: int | None = None  # publish time
    schema_uses: set[tuple[int, bytes]] = field(default_factory=set)  # ledger and version

    @classmethod
    def total(cls, parts: Collection["RangeSize"]) -> Self:
        return cls(
            sum(part.messages for part in parts),
            sum(part.chunks for part in parts),
            sum(part.size for part in parts),
            min((part.oldest for part in parts if part.oldest is not None), default=None),
        )


class History:
    def __init__(self, tiers: Tiers, source: Source, wanted: Range, request: Request) -> None:
        self.source = source
        self._tiers = replace(tiers, read_ahead_bytes=_READ_AHEAD_BYTES)
        self._range = wanted
        self._skip_gaps = request.skip_gaps
        self._unreadable = Unreadable(source.partition, request.skip_unreadable, takes_keys=False)
        self._compacted = find_compacted(tiers.catalog, source, wanted)

    def measure(self, start: Position) -> RangeSize:
        """From `start` on. It meets any gap or unreadable entry before anything is sent."""
        wanted, volume = self._range, RangeSize()
        start = max(start, wanted.start)
        if start >= wanted.stop:
            return volume
        # The broker first: a ledger that it then drops is in the catalog by the end.
        entry_sizes = self._hot_entry_sizes()
        entries_in: Counter[int] = Counter()
        older = self._compacted_entries(start, (*_SURVEY_COLUMNS, "__hidden"))
        for whole in chain(older, self._whole_entries(start, _SURVEY_COLUMNS)):
            firsts = whole["__ledgerId"].filter(pc.less_equal(whole["__batchIndex"], 0))
            entries_in.update(dict(each.values() for each in firsts.value_counts().to_pylist()))
            rows = between(whole, start, wanted.stop)
            if "__hidden" in rows.schema.names:
                rows = rows.filter(pc.invert(rows["__hidden"]))
            chunks = pc.sum(pc.equal(rows["__opaque"], Opaque.CHUNK.value)).as_py() or 0
            volume.chunks += chunks
            volume.messages += rows.num_rows - chunks
            oldest = pc.min(rows["__publishTime"].view(pa.int64())).as_py()
            if oldest is not None and (volume.oldest is None or oldest < volume.oldest):
                volume.oldest = oldest
            volume.schema_uses.update(_schema_uses(rows))
        if entries_in and (catalog := self.source.find_catalog(self._tiers.catalog)):
            for segment in catalog.segments(min(entries_in)):
                entry_sizes[segment.ledger] = segment.ledger_size / max(segment.entries, 1)
        if self._compacted:
            compacted = self._compacted[1]
            for ledger in (each for each in entries_in if each <= compacted.ledger):
                entry_sizes[ledger] = compacted.ledger_size / compacted.entries
        volume.size = round(sum(n * entry_sizes.get(ledger, 0) for ledger, n in entries_in.items()))
        return volume

    def entries(self, start: Position) -> Iterator[Original]:
        """From `start` on. A message's chunks come together, in the place of the last."""
        start = max(start, self._range.start)
        if start >= self._range.stop:
            return
        for rows in self._compacted_entries(start, None):
            hidden = rows.filter(rows["__hidden"]).select(POSITION_COLUMNS[:2]).to_pydict()
            thinned = set(zip(*hidden.values(), strict=True))
            for entry in join(rows):
                if original := self._within_range(entry):
                    parts = _survivors(original) if entry[:2] in thinned else [original]
                    yield from (part for part in parts if part.origin >= start)
        joiner = ChunkJoiner(
            self._tiers.catalog,
            self.source,
            self._rows,
            has_all_columns=True,
            from_earliest=self._start_in_log(start) == EARLIEST,
            skip_gaps=self._skip_gaps,
        )
        for rows in self._whole_entries(start, None):
            has_opaque = rows["__opaque"].null_count < rows.num_rows
            for entry in join(rows):
                if has_opaque and (chunk := Chunk.of(entry)):
                    for each in joiner.add(chunk) or ():
                        yield Original(entry.position, *parse_entry(each.entry.data)[1:])
                elif original := self._within_range(entry):
                    yield original

    def _hot_entry_sizes(self) -> dict[int, float]:
        broker = self._tiers.broker if self.source.created_at is not None else None
        ledgers = broker.admin.state(self.source.partition).ledgers if broker else ()
        return {ledger.id: ledger.size / max(ledger.entries, 1) for ledger in ledgers}

    def _within_range(self, entry: Entry) -> Original | None:
        try:
            _, metadata, payload = parse_entry(entry.data)
        except MalformedEntryError:
            self._unreadable.meet(entry.position, Opaque.MALFORMED, _NO_METADATA)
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
        payload = _cut_batch(metadata, payload, first, end)
        return Original(Position(entry.ledger, entry.entry, first), metadata, payload)

    def _whole_entries(
        self, start: Position, columns: tuple[str, ...] | None
    ) -> Iterator[pa.RecordBatch]:
        """Those that the range has any part of. An entry's messages share a publish time."""
        start, selection = self._start_in_log(start), self._selection(columns)
        first = start._replace(batch=-1)
        first = first.as_message() if start == self._range.start else first
        for rows in self._rows(first, selection):
            yield from self._selected(rows, selection)

    def _compacted_entries(
        self, start: Position, columns: tuple[str, ...] | None
    ) -> Iterator[pa.RecordBatch]:
        """Likewise, of those that come before the log."""
        if self._compacted and start.ledger <= self._compacted[1].ledger:
            first, selection = start._replace(batch=-1), self._selection(columns)
            for rows in compacted_rows(*self._compacted, first, selection.stop, columns=columns):
                yield from self._selected(without_chunks(rows), selection)

    def _start_in_log(self, start: Position) -> Position:
        return EARLIEST if self._compacted and start.ledger <= self._compacted[1].ledger else start

    def _selection(self, columns: tuple[str, ...] | None) -> Selection:
        wanted = self._range
        stop = wanted.stop.next_entry() if wanted.stop.batch > 0 else wanted.stop._replace(batch=-1)
        return Selection(stop, wanted.since, wanted.until, columns)

    def _selected(self, rows: pa.RecordBatch, selection: Selection) -> Iterator[pa.RecordBatch]:
        for timed in self._unreadable.timed(rows) if selection.is_timed else [rows]:
            kept = timed
            if selection.is_timed:
                kept = timed.filter(published_within(timed, selection.since, selection.until))
            yield from filter(None, self._sendable(kept))

    def _sendable(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """An entry that is kept whole goes as it is, if it can be stamped and need not be cut."""
        if rows["__opaque"].null_count == rows.num_rows:
            yield rows
            return
        is_malformed = np.array(rows["__opaque"].to_pylist()) == Opaque.MALFORMED.value
        has_no_metadata = is_malformed & is_null(rows["__publishTime"])
        for part in self._unreadable.around(rows, has_no_metadata, _NO_METADATA):
            is_cut = np.zeros(part.num_rows, np.bool_)
            for end in (self._range.start, self._range.stop):
                row = index_of(part, whole := end._replace(batch=-1))
                if row < part.num_rows and position_at(part, row) == whole:
                    is_cut[row] |= 0 < end.batch < part["__batchSize"][row].as_py()
            yield from self._unreadable.around(part, is_cut, CUT_BY_RANGE)

    def _rows(self, start: Position, selection: Selection) -> Iterator[pa.RecordBatch]:
        rows = PartitionLog(self._tiers, self.source, start, selection, skip_gaps=self._skip_gaps)
        with closing(rows):
            yield from rows.read()


def _schema_uses(rows: pa.RecordBatch) -> Iterator[tuple[int, bytes]]:
    for version in filter(None, rows["__schemaVersion"].unique().to_pylist()):
        ledgers = rows["__ledgerId"].filter(pc.equal(rows["__schemaVersion"], version))
        yield from ((ledger, version) for ledger in ledgers.unique().to_pylist())


def _survivors(batch: Original) -> Iterator[Original]:
    """Each run of them is a batch of its own, so that ids map one to one."""
    runs = surviving_runs(batch.metadata, batch.payload)
    for run in runs:
        metadata = copy(batch.metadata)
        metadata.DiscardUnknownFields()  # among them the broker's list of the surviving indexes
        payload = _cut_batch(metadata, batch.payload, run.start, run.stop)
        origin = batch.origin._replace(batch=batch.origin.batch + run.start)
        yield Original(origin, metadata, payload, is_continued=run is not runs[-1])


def _cut_batch(metadata: MessageMetadata, payload: bytes, first: int, end: int) -> bytes:
    """The payload with only the items in [first, end). `metadata` is changed to match."""
    items = items_in(metadata, payload)[first:end]
    if items[0].metadata.HasField("sequence_id"):
        metadata.sequence_id = items[0].metadata.sequence_id
    return payload_of(metadata, items)
