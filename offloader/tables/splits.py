"""A scan in pieces, each of which any process can read on its own."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import TYPE_CHECKING

import pyarrow as pa

from offloader.catalog.segment_records import by_object
from offloader.positions import EARLIEST, Position, Span
from offloader.reading.discovery import Discovery
from offloader.reading.ends import end_of
from offloader.reading.read_request import ReadRequest
from offloader.reading.selection import Skip
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.reading.unreachable import UnreachableTopics
from offloader.tables.batch_reader import as_reader
from offloader.tables.portable_config import PortableConfig
from offloader.tables.projection import Projector, TableLayout
from offloader.tables.scan import read_span

if TYPE_CHECKING:
    from offloader.tables.pushdown import RowFilter


@dataclass(frozen=True)
class Split:
    """The messages of one partition from `start` to just before `stop`. Pickle it freely.

    It names positions and no tier, so it reads the same when its messages have since gone cold.
    """

    source: PartitionSource
    start: Position
    stop: Position
    is_cold: bool  # it needs no broker
    _request: ReadRequest = field(repr=False)
    _layout: TableLayout = field(repr=False, compare=False)
    _config: PortableConfig = field(repr=False, compare=False)

    @property
    def topic(self) -> str:
        return self.source.partition.url

    @property
    def generation(self) -> int:
        return self.source.number

    @property
    def schema(self) -> pa.Schema:
        return self._layout.schema

    def read(self) -> pa.RecordBatchReader:
        return as_reader(self.schema, self._batches())

    def _batches(self) -> Generator[pa.RecordBatch, None, None]:
        with self._config.open_tiers(cold_only=self.is_cold) as tiers:
            projector, span = Projector(tiers, self._layout), (self.start, self.stop)
            parts = read_span(tiers, self._request, self.source, span, projector.row_columns)
            yield from projector.project_ahead(parts)


def present_spans(tiers: Tiers, request: ReadRequest) -> dict[PartitionSource, Span]:
    """What the request means now. Messages that are published later are outside it."""
    sources = Discovery(tiers, request).sources
    UnreachableTopics(tiers, request).require_none(sources)

    def span_of(source: PartitionSource) -> Span:
        start, stop = request.start_in(tiers, source), request.stop_in(tiers, source)
        return start, min(stop, end_of(tiers, source))

    return tiers.for_each(sources, span_of)


def narrowed(
    request: ReadRequest, spans: Mapping[PartitionSource, Span], wanted: "RowFilter"
) -> tuple[ReadRequest, dict[PartitionSource, Span]]:
    """Without what the filter rules out. Whoever gets the rows must still apply it."""
    own, (since, before) = request.selection, wanted.time_range()
    since = max((each for each in (since, own.since) if each is not None), default=None)
    before = min((each for each in (before, own.before) if each is not None), default=None)
    keys = wanted.keys() if own.keys is None else own.keys
    if keys == () or (before is not None and before <= (since or 0)):
        return request, {}
    allowed = {s: span for s, span in spans.items() if wanted.allows_topic(s.partition.url)}
    return request.selecting(since=since, before=before, keys=keys), allowed


def plan_splits(
    tiers: Tiers,
    config: PortableConfig,
    request: ReadRequest,
    layout: TableLayout,
    spans: Mapping[PartitionSource, Span],
) -> list[Split]:
    """For each partition in log order: its segments, and then its hot tail."""

    def splits_of(source: PartitionSource) -> list[Split]:
        start, stop = spans[source]
        own = request.skipping(Skip.PARTLY_EXPIRED) if start == EARLIEST else request
        pieces, own_layout = _pieces(tiers, request, source, start, stop), layout.only(source)
        return [Split(source, *piece, own, own_layout, config) for piece in pieces]

    return list(chain.from_iterable(tiers.pool.map(splits_of, spans)))


def _pieces(
    tiers: Tiers, request: ReadRequest, source: PartitionSource, start: Position, stop: Position
) -> Iterator[tuple[Position, Position, bool]]:
    """Each piece's start, its stop, and whether it is cold.

    They leave nothing out between them, so a gap falls in one and is an error there.
    """
    if start >= stop:
        return
    catalog = source.find_catalog(tiers.catalog)
    if catalog is not None and (head := catalog.head) is not None:
        if start == EARLIEST:
            # What expires from now on is a loss to this range, and must not pass in silence.
            start = Position(head.first_ledger, 0)
        cold_stop = min(stop, Position(head.frontier + 1, 0))
        if start < cold_stop:
            since, until = request.selection.since, request.selection.last_time
            segments = catalog.segments(start.ledger, cold_stop.ledger, since=since, until=until)
            firsts = [
                Position(each.ledger, 0)
                for each, *_ in by_object(s for s in segments if s.messages)
            ]
            cuts = [first for first in firsts[1:] if first < cold_stop]
            yield from ((*ends, True) for ends in pairwise([start, *cuts, cold_stop]))
            start = cold_stop
    if start < stop:
        yield start, stop, tiers.broker is None
