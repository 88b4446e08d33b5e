"""An object's row groups, and how each divides into pages."""

from bisect import bisect_right
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from offloader.catalog import Segment
from offloader.gateway.cold.pages import Page, PageKind
from offloader.positions import Position
from offloader.reading.selection import between, position_at
from offloader.segment import POSITION_COLUMNS, SegmentFile, with_missing_times_filled

PAGE_BYTES = 256 << 10

# A fetch takes whole blocks of 64 KiB, so small row groups are fetched together.
_MOST_MERGED_BYTES = 768 << 10
_PARSED_FOOTER_GROWTH = 10
_BYTES_PER_BOUND = 120


class RowGroup(NamedTuple):
    """Its keys in the cache have the object's checksum, so they never mean other bytes."""

    checksum: str
    number: int
    bounds: tuple[Position, ...]  # its start, about every PAGE_BYTES from there, and its stop
    size: int  # decoded
    stored: tuple[int, int]  # what to fetch of the object

    @property
    def start(self) -> Position:
        return self.bounds[0]

    @property
    def stop(self) -> Position:
        return self.bounds[-1]

    @property
    def stored_key(self) -> tuple[str, tuple[int, int]]:
        return self.checksum, self.stored

    def page_key(self, kind: PageKind, position: Position) -> Hashable:
        return kind.__name__, self.checksum, self.bounds[self._first_bound(kind, position)]

    def bounds_from(self, kind: PageKind, position: Position) -> tuple[Position, ...]:
        """Those of the page that has this position, and of the pages after it."""
        return (*self.bounds[self._first_bound(kind, position) : -1 : kind.STRIDE], self.stop)

    def _first_bound(self, kind: PageKind, position: Position) -> int:
        return (bisect_right(self.bounds, position) - 1) // kind.STRIDE * kind.STRIDE


def object_key(file: SegmentFile, segment: Segment) -> tuple[str, str]:
    """A staged object and its final copy have one checksum, but only the copy stays."""
    return segment.checksum, file.key


class OpenObject:
    """All of a segment's object, whichever of its ledgers the catalog lists in it.

    Making one, `decode` and the calls of its `file` block, and may run on any thread.
    """

    def __init__(self, file: SegmentFile, segment: Segment) -> None:
        self.file = file
        self.key = object_key(file, segment)
        footer = file.footer
        self.groups: list[RowGroup] = []
        spans = _merged([file.span_of(number) for number in range(len(footer.row_group_bounds))])
        for number, span in enumerate(spans):
            size = sum(footer.contents.decoded_sizes[number])
            bounds = self._page_bounds(number, size)
            self.groups.append(RowGroup(segment.checksum, number, bounds, size, span))
        self.size = _PARSED_FOOTER_GROWTH * segment.footer_size
        self.size += _BYTES_PER_BOUND * sum(len(group.bounds) for group in self.groups)
        self.size += segment.size if file.is_fetched_whole else 0

    def groups_within(self, start: Position, stop: Position) -> list[RowGroup]:
        first = bisect_right(self.groups, start, key=lambda group: group.stop)
        return [group for group in self.groups[first:] if group.start < stop]

    def decode(
        self, kind: type[Page], fetched: pa.Buffer, group: RowGroup, bounds: tuple[Position, ...]
    ) -> list[Page]:
        """The pages between these bounds."""
        batches = self.file.decode(fetched, group.number)
        rows = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        span = bounds[0], bounds[-1]
        whole = kind.of_rows(*span, with_missing_times_filled(between(rows, *span)))
        del batches, rows
        return whole.divided_at(bounds)

    def _page_bounds(self, number: int, size: int) -> tuple[Position, ...]:
        first, last, *_ = self.file.footer.row_group_bounds[number]
        if first.ledger == last.ledger:
            step = max(1, (last.entry + 1 - first.entry) * PAGE_BYTES // size)
            starts = (Position(first.ledger, at) for at in range(first.entry, last.entry + 1, step))
            return (*starts, last.next_entry())
        # The footer has only outer limits, which can overlap those of the next row group.
        [request] = self.file.range_requests(columns=POSITION_COLUMNS, among={number})
        rows = pa.concat_batches(request.fetch()[0].decode())
        firsts = np.flatnonzero(rows["__batchIndex"].to_numpy() <= 0)
        firsts = firsts[:: max(1, len(firsts) * PAGE_BYTES // size)]
        starts = (position_at(rows, row)._replace(batch=-1) for row in firsts.tolist())
        return (*starts, position_at(rows, rows.num_rows - 1).next_entry())


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Each byte range, widened to take in the neighbours that it is fetched with."""
    runs: list[list[tuple[int, int]]] = []
    for span in spans:
        if not runs or span[1] - runs[-1][0][0] > _MOST_MERGED_BYTES:
            runs.append([])
        runs[-1].append(span)
    return [(run[0][0], run[-1][1]) for run in runs for _ in run]
