"""How many offsets the archive's entries take, and which are lost. Every call blocks."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

import pyarrow as pa

from offloader.catalog import Gap, PartitionCatalog, Segment
from offloader.catalog.segment_records import by_object
from offloader.gateway.offsets.counts import latest_time, offset_counts
from offloader.positions import Position, Span
from offloader.reading.read_ahead import read_ahead
from offloader.reading.selection import between, position_at
from offloader.segment import POSITION_COLUMNS, SegmentFile, with_missing_times_filled
from offloader.segment.footer import Footer
from offloader.segment.kop_entries import whole_entries

_AHEAD = 4
_TIMES = ("__publishTime", "__eventTime")
_SIGNS = ("__opaque", "__batchTrailer", "__hidden", "__inexact")  # of a row that needs the rest
_COLUMNS = (*POSITION_COLUMNS, *_TIMES, *_SIGNS, "__batchSize")


class Tally(NamedTuple):
    """The rows that one row group has of a part."""

    part: Span
    first: Position
    taken: int
    latest: int


class Part(NamedTuple):
    """Entries of one ledger of which none is lost. With a `gap`, entries that are all lost."""

    start: Position
    stop: Position
    taken: int  # if they are lost, one for each that is known of
    latest: int
    gap: Gap | None = None


def parts(catalog: PartitionCatalog, span: Span, pool: Executor) -> Iterator[Part]:
    """In order. Those with no rows, and those that have expired, are left out."""

    def counted() -> Iterator[Part]:
        for (start, stop), group in groupby(tallies(catalog, span, pool), attrgetter("part")):
            found = list(group)
            yield Part(start, stop, sum(e.taken for e in found), max(e.latest for e in found))

    return heapq.merge(counted(), _lost_parts(catalog, span), key=attrgetter("start"))


def tallies(catalog: PartitionCatalog, span: Span, pool: Executor) -> Iterator[Tally]:
    def jobs_for(segments: list[Segment]) -> list[Callable[[], list[Tally]]]:
        kept = [part for each in segments for part in _kept_spans(catalog, each, span)]
        if not kept:
            return []
        file = catalog.open(segments[0])
        return [
            partial(_tally, file, index, kept)
            for index, group in enumerate(file.footer.row_group_bounds)
            if group.first < kept[-1][1] and kept[0][0] <= group.last
        ]

    listed = (each for each in catalog.segments(span[0].ledger, span[1].ledger) if each.messages)
    jobs = read_ahead(by_object(listed), jobs_for, pool, cost=lambda _: 1, budget=_AHEAD)
    done = read_ahead(
        chain.from_iterable(jobs), lambda job: job(), pool, cost=lambda _: 1, budget=_AHEAD
    )
    with closing(jobs), closing(done):
        yield from chain.from_iterable(done)


def _lost_parts(catalog: PartitionCatalog, span: Span) -> Iterator[Part]:
    assert catalog.head is not None
    span = max(span[0], Position(catalog.head.first_ledger, 0)), span[1]
    for gap in catalog.head.all_gaps:
        if not (whole := _common(span, (Position(gap.after + 1, 0), Position(gap.before, 0)))):
            continue
        if not gap.is_partial:
            yield Part(*whole, max(gap.entries, 1), gap.found_at, gap)
            continue
        for hole in _holes(catalog, gap.after + 1):
            if lost := _common(span, hole):
                yield Part(*lost, lost[1].entry - lost[0].entry, gap.found_at, gap)


def _kept_spans(catalog: PartitionCatalog, segment: Segment, span: Span) -> list[Span]:
    holes = _holes(catalog, segment.ledger) if segment.partial_gap else []
    ends = [Position(segment.ledger, 0), *chain(*holes), Position(segment.ledger + 1, 0)]
    kept = zip(ends[::2], ends[1::2], strict=True)
    return [common for each in kept if (common := _common(span, each))]


def _holes(catalog: PartitionCatalog, ledger: int) -> list[Span]:
    lost = catalog.lost_entries(ledger)
    return [(Position(ledger, first), Position(ledger, stop)) for first, stop in lost]


def _common(one: Span, other: Span) -> Span | None:
    start, stop = max(one[0], other[0]), min(one[1], other[1])
    return (start, stop) if start < stop else None


def _tally(file: SegmentFile, index: int, kept: list[Span]) -> list[Tally]:
    group = file.footer.row_group_bounds[index]
    kept = kept[bisect_right(kept, group.first, key=lambda part: part[1]) :]
    kept = [part for part in kept if part[0] <= group.last]
    is_inside = kept and kept[0][0] <= group.first and group.last < kept[0][1]
    if is_inside and (plain := _from_footer(file.footer, index)):
        return [Tally(kept[0], group.first, *plain)]
    rows = _rows(file, index, _COLUMNS)
    if whole_entries(rows) or rows["__hidden"].true_count or rows["__inexact"].true_count:
        rows = with_missing_times_filled(_rows(file, index, None))
    return [
        Tally(
            part,
            position_at(found, 0)._replace(batch=-1),
            int(offset_counts(found).sum()),
            latest_time(found),
        )
        for part in kept
        if (found := between(rows, *part))
    ]


def _rows(file: SegmentFile, index: int, columns: tuple[str, ...] | None) -> pa.RecordBatch:
    [request] = file.range_requests(columns=columns, among={index})
    return pa.concat_batches(request.fetch()[0].decode())


def _from_footer(footer: Footer, index: int) -> tuple[int, int] | None:
    """The offsets and the latest time of a row group, if each row is known to be one message."""
    if footer.contents.is_encrypted:
        return None
    group = footer.parquet.row_group(index)
    opaque, hidden, *times = (
        group.column(footer.paths.index(name)).statistics
        for name in ("__opaque", "__hidden", *_TIMES)
    )
    if opaque is None or hidden is None or opaque.null_count < group.num_rows or hidden.max:
        return None
    return group.num_rows, max(each.max_raw for each in times if each.has_min_max)
