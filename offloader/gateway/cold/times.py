"""Where a seek by time leads. Every call blocks.

A broker goes by its own timestamp in an entry that has one, and otherwise by the publish time.
The catalog has only publish times, but a ledger's stamps all come before its close.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError

from offloader.catalog import PartitionCatalog, Segment
from offloader.catalog.partition import reading_listed_objects
from offloader.gateway.cold.log import ColdLog
from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.rows import Selection, position_at, published_within
from offloader.reading.source import Source, Tiers
from offloader.segment import POSITION_COLUMNS, RangeRequest, SegmentFile
from offloader.wire.entries import broker_metadata_of
from offloader.wire.metadata_pb2 import BrokerEntryMetadata

_TIMED_COLUMNS = (*POSITION_COLUMNS, "__publishTime")
_STAMPED_COLUMNS = (*POSITION_COLUMNS, "__brokerMetadata", "__opaque")
# The first ledger to close after the instant may be the last before the stamps were turned on.
_MOST_UNSTAMPED_LEDGERS = 2

_Stamps = list[tuple[Position, int]]


def find_time(tiers: Tiers, source: Source, instant: int) -> tuple[Position, bool]:
    """The first entry from `instant` or later, else where the search ended."""
    catalog = tiers.catalog.partition(source.partition, source.number)
    with reading_listed_objects():
        start, stop = _stamped_around(catalog, instant)
    # Between two stamps, any gap is in the way, whatever producers' clocks say.
    since = None if start > EARLIEST and stop < LATEST else instant
    selection = Selection(stop=stop, since=since, columns=_TIMED_COLUMNS)
    log = ColdLog(replace(tiers, broker=None), source, start, selection)
    for rows in log.read():
        if (reached := published_within(rows, instant, None)).any():
            return position_at(rows, int(reached.argmax()))._replace(batch=-1), True
    return (stop, True) if stop < LATEST else (log.position, False)


def _stamped_around(catalog: PartitionCatalog, instant: int) -> tuple[Position, Position]:
    """From past the last entry that is stamped before `instant`, to the first that is not."""
    start, unstamped = EARLIEST, 0
    for segment in _segments_closed_around(catalog, instant):
        stamps = _stamps_around(catalog.open(segment), instant)
        for position, stamp in stamps:
            if stamp >= instant:
                return start, position
            start = position.next_entry()
        unstamped += not stamps and segment.closed_by >= instant
        if unstamped == _MOST_UNSTAMPED_LEDGERS:
            break
    return start, LATEST


def _segments_closed_around(catalog: PartitionCatalog, instant: int) -> Iterator[Segment]:
    """Those with messages, from the last that was closed before `instant`."""
    pages = catalog.head.pages if catalog.head else ()
    earlier = [page.first_ledger for page in pages if 0 < page.first_closed_at < instant]
    segments = (each for each in catalog.segments(max(earlier, default=-1)) if each.messages)
    before: list[Segment] = []
    for segment in segments:
        if segment.closed_by >= instant:
            return chain(before, [segment], segments)
        before = [segment]
    return iter(before)


def _stamps_around(file: SegmentFile, instant: int) -> _Stamps:
    """Of the row group where they reach `instant`, and of the one before it."""
    narrow = file.stretches(columns=_STAMPED_COLUMNS)

    @cache
    def stamps_in(group: int) -> _Stamps:
        rows = _rows(narrow[group])
        if rows["__opaque"].null_count < rows.num_rows:
            rows = _rows(file.stretches(columns=(*_STAMPED_COLUMNS, "value"))[group])
        return _stamps(rows)

    def reaches(group: int) -> bool:
        return any(stamp >= instant for _, stamp in stamps_in(group))

    last = len(narrow) - 1
    if not reaches(last):
        return stamps_in(last)
    group = bisect_left(range(last), True, key=reaches)
    return (stamps_in(group - 1) if group else []) + stamps_in(group)


def _rows(stretch: RangeRequest) -> pa.Table:
    return pa.Table.from_batches(stretch.fetch()[0].decode())


def _stamps(rows: pa.Table) -> _Stamps:
    """An entry that is kept whole has its broker's metadata inside its value."""
    stamps = []
    either = pc.or_(rows["__brokerMetadata"].is_valid(), rows["__opaque"].is_valid())
    for row in rows.filter(either).to_pylist():
        data = broker_metadata_of(row["value"]) if row["__opaque"] else row["__brokerMetadata"]
        with suppress(DecodeError):
            metadata = BrokerEntryMetadata.FromString(data or b"")
            if metadata.HasField("broker_timestamp"):
                position = Position(row["__ledgerId"], row["__entryId"])
                stamps.append((position, metadata.broker_timestamp))
    return stamps
