"""A segment's row groups, and how each divides into pages. The footer alone tells."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from offloader.catalog import PartitionCatalog, Segment
from offloader.gateway.cold.pages import EntryPage
from offloader.positions import Position
from offloader.segment import join_packed, with_missing_times_filled

PAGE_BYTES = 256 << 10

# A fetch takes whole blocks of 64 KiB, so small row groups are fetched together.
_MOST_MERGED_BYTES = 768 << 10
_PARSED_FOOTER_GROWTH = 10


class RowGroup(NamedTuple):
    """Its keys in the cache have the segment's checksum, so they never mean other bytes."""

    checksum: str
    ledger: int
    number: int
    page_starts: range  # entry ids; the last page ends at its `stop`
    size: int  # decoded
    stored: tuple[int, int]  # what to fetch of the object

    @property
    def start(self) -> Position:
        return Position(self.ledger, self.page_starts.start)

    @property
    def stop(self) -> Position:
        return Position(self.ledger, self.page_starts.stop)

    @property
    def stored_key(self) -> tuple[str, tuple[int, int]]:
        return self.checksum, self.stored

    def page_key(self, entry: int) -> tuple[str, int]:
        return self.checksum, self.pages_from(entry).start

    def pages_from(self, entry: int) -> range:
        """The starts of the page that has this entry, and of those after it."""
        starts = self.page_starts
        return starts[(entry - starts.start) // starts.step :]


class OpenSegment:
    """Making one, `decode` and the calls of its `file` block, and may run on any thread."""

    def __init__(self, catalog: PartitionCatalog, segment: Segment) -> None:
        self.file = file = catalog.open(segment)
        footer = file.footer
        self.size = _PARSED_FOOTER_GROWTH * segment.footer_size
        self.size += segment.size if file.is_fetched_whole else 0
        self.groups: list[RowGroup] = []
        spans = _merged([file.span_of(number) for number in range(len(footer.row_group_bounds))])
        for number, (first, last, *_) in enumerate(footer.row_group_bounds):
            size, ids = sum(footer.contents.decoded_sizes[number]), last.entry + 1 - first.entry
            starts = range(first.entry, last.entry + 1, max(1, ids * PAGE_BYTES // size))
            group = RowGroup(segment.checksum, segment.ledger, number, starts, size, spans[number])
            self.groups.append(group)

    def groups_from(self, position: Position) -> list[RowGroup]:
        """Those that have an entry at or after it."""
        following = position.next_entry()
        return self.groups[bisect_left(self.groups, following, key=lambda group: group.stop) :]

    def decode(self, fetched: pa.Buffer, group: RowGroup, starts: range) -> list[EntryPage]:
        """The pages with these starts."""
        batches = self.file.decode(fetched, group.number)
        rows = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        bounds = [*starts, min(starts[-1] + starts.step, group.page_starts.stop)]
        first, stop = np.searchsorted(rows["__entryId"].to_numpy(), [bounds[0], bounds[-1]])
        entries = join_packed(with_missing_times_filled(rows.slice(first, stop - first)))
        del batches, rows
        places = [Position(group.ledger, entry) for entry in bounds]
        cuts = np.searchsorted(entries.ids, bounds).tolist()
        return [
            EntryPage(places[at], places[at + 1], entries.part(cuts[at], cuts[at + 1]))
            for at in range(len(starts))
        ]


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Each byte range, widened to take in the neighbours that it is fetched with."""
    runs: list[list[tuple[int, int]]] = []
    for span in spans:
        if not runs or span[1] - runs[-1][0][0] > _MOST_MERGED_BYTES:
            runs.append([])
        runs[-1].append(span)
    return [(run[0][0], run[-1][1]) for run in runs for _ in run]
