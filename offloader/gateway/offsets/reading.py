"""From an offset to its rows, in either tier."""

import asyncio
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offloader.catalog import PartitionCatalog
from offloader.catalog.offsets import OffsetRange, RangeKind
from offloader.errors import StoreUnavailableError
from offloader.gateway.cold.filters import refuse_if_filtered
from offloader.gateway.cold.history import ColdHistory
from offloader.gateway.cold.page_reader import TRUST_SECONDS, PageReader
from offloader.gateway.cold.pages import RowPage
from offloader.gateway.offsets import rules
from offloader.gateway.offsets.counts import offset_counts
from offloader.gateway.offsets.hot import Mark, StaleViewError
from offloader.gateway.offsets.numbering import Numbering
from offloader.gateway.offsets.resources import Resources
from offloader.gateway.offsets.tallies import Tally, parts, tallies
from offloader.gateway.offsets.undecided import undecided_rows
from offloader.positions import EARLIEST, Position
from offloader.reading.chunks import ChunkJoiner
from offloader.reading.selection import Selection, Skip, between, has_opaque
from offloader.segment import Opaque

T = TypeVar("T")

_ITEM_BYTES = 300  # what a tally or a range takes in the cache
_RECORD_OVERHEAD = 8  # beside the offsets of the columns
_OTHER_COLUMNS = ("__key", "__orderingKey", "__properties")
# The log has stopped at any gap that is not opened, and a message without its start is a hole.
_JOINING = Selection(skip=Skip.GAPS | Skip.PARTLY_EXPIRED)


class Piece(NamedTuple):
    """Visible rows with their offsets, and about the bytes that were read for them."""

    rows: pa.RecordBatch = RowPage(EARLIEST, EARLIEST).rows
    offsets: NDArray[np.int64] = np.zeros(0, np.int64)
    size: int = 0
    undecided: NDArray[np.int64] = np.zeros(0, np.int64)  # see `OffsetRows`


class OffsetReader:
    """One consumer's way through the log. `offset` is the next to come."""

    def __init__(self, resources: Resources, numbering: Numbering, offset: int) -> None:
        self.offset = offset
        self.used_at = time.monotonic()  # when the present request came
        self.has_passed_loss = False  # in its last read
        self.source = numbering.view.source
        self._resources = resources
        self._storage = resources.storage
        self._numbering = numbering
        self._partition = numbering.partition
        self._range: OffsetRange | None = None
        self._is_divided = False  # that is only a piece of a stored range
        self._mark: Mark | None = None  # in that range, at or before the offset
        self._pages: PageReader | None = None
        self._chunks = ChunkJoiner(
            self._storage.tiers, self.source, EARLIEST, _JOINING, resources.pending_messages
        )
        self._may_be_filtered = True

    async def read(self, max_bytes: int) -> Piece:
        """At most a page. It may take several calls to move on, and the offset must be numbered."""
        self.has_passed_loss = False
        numbered = await self._find_range()
        mark = self._mark = self._mark or await self._find_mark(numbered)
        if mark.position >= numbered.stop:
            self._leave(numbered, mark)
            return Piece()
        page = await self._page(numbered, mark)
        rows = between(page.rows, mark.position, numbered.stop)
        if rows and numbered.kind is RangeKind.GAP:
            # Between two losses in a ledger that was numbered whole, nothing tells the offsets.
            if self._is_divided:
                raise rules.MiscountError(self._partition, numbered)
            await self._numbering.fill(numbered)
            return Piece()
        counts = offset_counts(rows)
        ends = mark.offset + np.cumsum(counts)
        starts, end = ends - counts, int(ends[-1]) if rows else mark.offset
        if end > numbered.end:
            raise rules.MiscountError(self._partition, numbered)
        # Chunks take no offset before their last, and go with the message that follows them.
        first = min(bisect_right(ends, self.offset), bisect_left(starts, self.offset))
        sizes = _sizes(rows[first:])
        # A row that did not fit the answer would leave the consumer behind this reader.
        last = first + max(bisect_right(sizes, max_bytes) - 1, 0)
        stop = min(bisect_right(ends, starts[last]) + 1 if last < len(rows) else last, len(rows))
        piece = await self._shown(rows[first:stop], starts[first:stop])
        if stop < len(rows):
            self.offset = int(ends[stop - 1])
        else:
            self._mark = Mark(end, min(page.stop, numbered.stop))
            self.offset = max(self.offset, end)
        size = int(sizes[stop - first - 1]) if stop > first else 0
        return piece._replace(size=size, undecided=starts[:stop][undecided_rows(rows[:stop])])

    async def skip_to_time(self, millis: int) -> None:
        """Pass the row groups of its range that have nothing from that time on."""
        numbered = await self._find_range()
        if numbered.kind is RangeKind.COUNTED and numbered.start < self._numbering.view.cold_end:
            await self._pass_filters(numbered.start)
            for mark, tally in await self._marks(numbered):
                if tally.latest >= millis:
                    self.offset = max(self.offset, mark.offset)
                    return

    def close(self) -> None:
        self._chunks.close()
        if self._pages:
            self._pages.close()

    async def _find_range(self) -> OffsetRange:
        """Another gateway, or a run, can change what becomes of any range but a counted one."""
        former, offset = self._range, self.offset
        numbered = former if former and former.kind is RangeKind.COUNTED else None
        if numbered is None or offset >= numbered.end:
            numbered = await self._numbering.first(lambda each: each.end > offset)
            assert numbered is not None
        head, ledger = self._numbering.view.head, numbered.start.ledger
        has_losses = head is not None and any(gap.covers(ledger) for gap in head.partial_gaps)
        self._is_divided = has_losses and numbered.kind is not RangeKind.GAP
        if self._is_divided:
            numbered = next(e for e in await self._around_losses(numbered) if e.end > offset)
        if former is None or (former.start, former.base) != (numbered.start, numbered.base):
            self._mark = None
        self._range = numbered
        return numbered

    async def _find_mark(self, numbered: OffsetRange) -> Mark:
        found = [Mark(numbered.base, numbered.start)]
        if self.offset == numbered.base or numbered.kind is RangeKind.GAP:
            return found[0]
        if numbered.start < self._numbering.view.cold_end:
            found += [mark for mark, _ in await self._marks(numbered)]
        elif mark := self._numbering.hot.mark_before(self.offset):
            found.append(mark)
        within = (each for each in found if numbered.start <= each.position < numbered.stop)
        return max((each for each in within if each.offset <= self.offset), default=found[0])

    def _leave(self, numbered: OffsetRange, mark: Mark) -> None:
        """Its entries have ended before its offsets, as they may if some were given up."""
        view = self._numbering.view
        if mark.offset < numbered.known_end:
            if view.head and numbered.start < view.cold_end:
                is_gone = view.head.gap_around(numbered.start.ledger) or numbered.start < view.first
            else:
                is_gone = numbered.start < view.hot_start
            if not is_gone:
                raise rules.MiscountError(self._partition, numbered)
        self.has_passed_loss = mark.offset < numbered.end and numbered.start < numbered.stop
        self.offset = numbered.end

    async def _page(self, numbered: OffsetRange, mark: Mark) -> RowPage:
        view, position = self._numbering.view, mark.position
        if position < view.cold_end:
            return await self._cold_page(position)
        hot = self._numbering.hot
        page, is_live = hot.cached(position)
        is_fresh = self._numbering.looked_at > self.used_at - TRUST_SECONDS
        if not (is_fresh or (is_live and await self._knows_all_erasures())):
            raise StaleViewError(f"{self._partition} could not be looked at in time. Try again.")
        if page is None and view.state and position >= view.hot_start:
            page = await hot.read(view.state, position, numbered.stop)
            hot.add_mark(mark)
        if page is not None:
            return RowPage(page.start, page.stop, view.erased.blank(page.rows))
        if position < view.first:
            raise StaleViewError(f"The broker has deleted entry {position} of {self._partition}.")
        if view.is_covered:
            inside = position.as_message()
            await self._resources.for_store(view.require_no_gap, self._storage, inside)
        return RowPage(position, numbered.stop)

    async def _knows_all_erasures(self) -> bool:
        """Live messages need no more, so that many busy partitions cost the broker no questions."""
        view = self._numbering.view
        with suppress(StoreUnavailableError):
            version = await self._resources.protection_version(view.partition)
            return version == view.protection_version
        return True

    async def _cold_page(self, position: Position) -> RowPage:
        await self._pass_filters(position)
        view = self._numbering.view
        pages = self._pages = self._pages or PageReader(self._storage, view.cold_source)
        # `is_outdated` goes by the view, so no page may know of fewer erasures than that.
        is_current = view.head and view.head.last_erasure == pages.last_erasure
        cached = pages.cached(RowPage, position) if is_current else None
        page = cached or await pages.page(RowPage, position)
        if page is None:
            return RowPage(position, view.cold_end)
        # A page passes over what has gone since the last look, which would shift the count.
        if (head := view.shared.catalog.head) and view.head:
            is_same = (head.gaps, head.partial_gaps) == (view.head.gaps, view.head.partial_gaps)
            if position.ledger < head.first_ledger or not is_same:
                raise StaleViewError(f"The archive of {self._partition} has changed meanwhile.")
        return page

    async def _pass_filters(self, position: Position) -> None:
        """Checked once, where it first needs what only the archive has."""
        if self._may_be_filtered and not self._storage.serves_unfiltered:
            history = ColdHistory(self._storage, self._partition)
            await history.refresh()
            await refuse_if_filtered(history, position)
            self._may_be_filtered = False

    async def _shown(self, rows: pa.RecordBatch, offsets: NDArray[np.int64]) -> Piece:
        if rows["__hidden"].true_count:
            is_shown = ~rows["__hidden"].to_numpy(zero_copy_only=False)
            rows, offsets = rows.filter(is_shown), offsets[is_shown]
        if has_opaque(rows) and Opaque.CHUNK in rows["__opaque"].unique().to_pylist():
            rows, offsets = await self._resources.chunk_threads.call(self._joined, rows, offsets)
        return Piece(rows, offsets)

    def _joined(
        self, rows: pa.RecordBatch, offsets: NDArray[np.int64]
    ) -> tuple[pa.RecordBatch, NDArray[np.int64]]:
        """Blocks, since it may read earlier chunks again. The rows are of one ledger."""
        joined = pa.concat_batches(list(self._chunks.join(rows)))
        entries = rows["__entryId"].to_numpy()
        return joined, offsets[np.isin(entries, joined["__entryId"].to_numpy())]

    async def _marks(self, numbered: OffsetRange) -> list[tuple[Mark, Tally]]:
        """One for each row group of a cold range."""
        span, pool = (numbered.start, numbered.stop), self._storage.tiers.pool
        found = await self._once(("tallies", span), lambda c: list(tallies(c, span, pool)))
        *bases, end = accumulate((each.taken for each in found), initial=numbered.base)
        is_exact = numbered.kind is RangeKind.COUNTED
        if found and (end != numbered.end if is_exact else end > numbered.end):
            raise rules.MiscountError(self._partition, numbered)
        return [(Mark(base, each.first), each) for base, each in zip(bases, found, strict=True)]

    async def _around_losses(self, numbered: OffsetRange) -> list[OffsetRange]:
        span, pool = (numbered.start, numbered.stop), self._storage.tiers.pool
        found = await self._once(("parts", span), lambda c: list(parts(c, span, pool)))
        return rules.around_losses(numbered, found)

    async def _once(self, what: Hashable, count: Callable[[PartitionCatalog], list[T]]) -> list[T]:
        """Counts, unless the cache has that count of this history."""
        view, loader = self._numbering.view, self._storage.loader
        assert view.head is not None
        losses = tuple((gap.after, gap.before, gap.entries) for gap in view.head.all_gaps)
        key = view.cold_source, what, losses

        def counted() -> list[T]:
            catalog = view.load_catalog(self._storage)
            return catalog.retry_if_head_changed(lambda: count(catalog))

        async def load() -> list[T]:
            found = await self._resources.for_store(counted)
            loader.cache.put(key, found, _ITEM_BYTES * len(found), is_decoded=False)
            return found

        found: list[T] | None = loader.cache.get(key)
        return await asyncio.shield(loader.start(key, load)) if found is None else found


def _sizes(rows: pa.RecordBatch) -> NDArray[np.int64]:
    """About the bytes of the records, up to and including each."""
    if not rows:
        return np.zeros(0, np.int64)
    values = rows["value"]
    ends = np.frombuffer(values.buffers()[1], np.int32, len(rows) + 1, 4 * values.offset)
    others = sum(rows[name].nbytes for name in _OTHER_COLUMNS) // len(rows) + _RECORD_OVERHEAD
    sizes: NDArray[np.int64] = ends[1:] - ends[0] + others * np.arange(1, len(rows) + 1)
    return sizes
