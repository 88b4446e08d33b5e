"""A scan in pieces, each of which any process can read on its own."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

import pyarrow as pa

from offloader.positions import EARLIEST, Position
from offloader.reading.read_request import Request
from offloader.reading.source import Source, Tiers
from offloader.reading.stream import end_of
from offloader.tables.batch_reader import as_reader
from offloader.tables.portable_config import Access
from offloader.tables.projection import Projector, Table
from offloader.tables.scan import read_range

Range = tuple[Position, Position]


@dataclass(frozen=True)
class Split:
    """The messages of one partition from `start` to just before `stop`. Pickle it freely.

    It names positions and no tier, so it reads the same when its messages have since gone cold.
    """

    source: Source
    start: Position
    stop: Position
    is_cold: bool  # it needs no broker
    _from_earliest: bool = field(repr=False)  # the read that it is a piece of
    _request: Request = field(repr=False)
    _table: Table = field(repr=False, compare=False)
    _access: Access = field(repr=False, compare=False)

    @property
    def topic(self) -> str:
        return self.source.partition.url

    @property
    def generation(self) -> int:
        return self.source.number

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    def read(self) -> pa.RecordBatchReader:
        return as_reader(self.schema, self._batches())

    def _batches(self) -> Generator[pa.RecordBatch, None, None]:
        with self._access.open(cold_only=self.is_cold) as tiers:
            shaper = Projector(tiers, self._table)
            place = self.source, self.start, self.stop
            parts = read_range(
                tiers, self._request, *place, shaper.row_columns, from_earliest=self._from_earliest
            )
            yield from shaper.shape_ahead(parts)


def present_ranges(
    tiers: Tiers, request: Request, sources: Sequence[Source]
) -> dict[Source, Range]:
    """What the request means now. Messages that are published later are outside it."""

    def range_of(source: Source) -> Range:
        start, stop = request.start_in(tiers, source), request.stop_in(tiers, source)
        return start, min(stop, end_of(tiers, source))

    return dict(zip(sources, tiers.pool.map(range_of, sources), strict=True))


def plan_splits(
    tiers: Tiers,
    access: Access,
    request: Request,
    table: Table,
    ranges: Mapping[Source, Range],
) -> list[Split]:
    """For each partition in log order: its segments, and then its hot tail."""

    def splits_of(source: Source) -> list[Split]:
        own = table.only(source)
        pieces = _pieces(tiers, request, source, *ranges[source])
        from_earliest = ranges[source][0] == EARLIEST
        return [Split(source, *piece, from_earliest, request, own, access) for piece in pieces]

    return list(chain.from_iterable(tiers.pool.map(splits_of, ranges)))


def _pieces(
    tiers: Tiers, request: Request, source: Source, start: Position, stop: Position
) -> Iterator[tuple[Position, Position, bool]]:
    """They leave nothing out between them, so a gap falls in one and is an error there."""
    if start >= stop:
        return
    catalog = source.find_catalog(tiers.catalog)
    if catalog is not None and (head := catalog.head) is not None:
        if start == EARLIEST:
            # What expires from now on is a loss to this range, and must not pass in silence.
            start = Position(head.first_ledger, 0)
        cold_stop = min(stop, Position(head.frontier + 1, 0))
        if start < cold_stop:
            segments = catalog.segments(start.ledger, since=request.start.time, until=request.until)
            firsts = [Position(each.ledger, 0) for each in segments if each.messages]
            cuts = [first for first in firsts[1:] if first < cold_stop]
            yield from ((*ends, True) for ends in pairwise([start, *cuts, cold_stop]))
            start = cold_stop
    if start < stop:
        yield start, stop, tiers.broker is None
