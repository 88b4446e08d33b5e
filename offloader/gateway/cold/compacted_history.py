"""A partition's history as a compacted reader finds it on a broker that never deleted anything.

Whether a message survives depends only on what follows it, so the broker's own answer is right for
the hot part. For the cold part its compacted ledger lacks whatever it had deleted when it first
compacted, so that part is compacted here.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import TypeVar

from offloader.catalog import Head
from offloader.catalog.write_rules import WriteRules
from offloader.errors import CorruptArchiveError
from offloader.gateway.cold.erased import ErasureState, erasure_state
from offloader.gateway.cold.history import ColdHistory, NotAllowedError
from offloader.gateway.cold.key_scans import CompactedLayout
from offloader.gateway.cold.pages import EntryPage, page_of
from offloader.gateway.cold.storage import Storage
from offloader.gateway.cold.survivors import Survivors
from offloader.gateway.cold.times import find_compacted_time
from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.broker_compaction import compacted_entries, compaction_horizon
from offloader.reading.compacted_rows import compacted_rows
from offloader.reading.selection import position_at
from offloader.reading.tiers import PartitionSource
from offloader.topics import Topic
from offloader.wire.entries import Entry

T = TypeVar("T")

_MAX_AGE_MILLIS = 1000
_PAGE_BYTES = 1 << 20
_SECONDS_TO_KEEP_A_PAGE = 5.0


class CompactedHistory(ColdHistory):
    """As on a broker, a read that is under way follows each new compaction."""

    def __init__(self, storage: Storage, partition: Topic) -> None:
        super().__init__(storage, partition)
        self._layout: CompactedLayout | None = None
        self._layout_found_at = 0.0
        self._layout_head: Head | None = None
        self._erasures = ErasureState()
        # What the broker's stats give as the compaction horizon, and what it really is.
        self._horizon: tuple[Position | None, Position | None] = None, None
        self._last_survivor: tuple[object, Position | None] = None, None
        self._compacted_page: EntryPage | None = None
        self._forgetting: asyncio.TimerHandle | None = None

    def cached(self, position: Position, *, routed: bool) -> EntryPage | None:
        if self._compacted_page and position in self._compacted_page:
            return self._compacted_page
        if self._layout and position >= self._layout.stop:
            return super().cached(position, routed=routed)
        return None

    async def page(self, start: Position, stop: Position, *, routed: bool) -> EntryPage:
        page = None
        if await self.is_archived(start):
            page = await self._with_layout(partial(self._compact, start, stop), start)
        return page or await super().page(start, stop, routed=routed)

    async def find_time(self, timestamp: int) -> Position | None:
        head = await self.head()
        compacted = head.compacted if head else None
        found = None
        if compacted and timestamp <= (compacted.max_publish_time or 0):
            found = await self.ask_catalog(partial(find_compacted_time, timestamp=timestamp))
        return found or await super().find_time(timestamp)

    async def last_instead_of(self, on_broker: Position) -> Position | None:
        """A broker whose log is empty gives the last of its compacted ledger, however old."""
        if on_broker >= await self.refresh() or not await self.is_archived():
            return None
        return await self._with_layout(partial(self._last_in, on_broker), LATEST, is_urgent=True)

    async def require_default_compactor(self, start: Position) -> None:
        """A custom one may keep a cold message over a hot one, so even the hot part is wrong."""
        through = self.state.compacted_through if self.state else None
        if self._broker is None or through is None or start > through:
            return
        custom = (await self.storage.admin_threads.call(self._broker.admin.compactor)).custom
        head = await self.head() if custom else None
        if head and (head.compacted or head.first_ledger < self.hot_start.ledger):
            raise NotAllowedError(
                f"{self.partition} is compacted by {custom}, whose rules cannot be applied to the "
                "messages that only the archive has. Read it without compaction, or read the "
                "broker's own compacted ledger at the broker."
            )

    def close(self) -> None:
        super().close()
        self._forget_page()

    async def _with_layout(
        self,
        read: Callable[[CompactedLayout], Awaitable[T]],
        start: Position,
        *,
        is_urgent: bool = False,
    ) -> T:
        """The compacted state that a layout names may have been rewritten since."""
        while True:
            layout, head = await self._find_layout(start, is_urgent=is_urgent), self._layout_head
            try:
                return await read(layout)
            except CorruptArchiveError:
                if await self.head() == head:
                    raise
                is_urgent = True

    async def _compact(
        self, start: Position, stop: Position, layout: CompactedLayout
    ) -> EntryPage | None:
        """None past the compaction horizon."""
        if start >= layout.stop:
            return None
        if start < layout.first and not layout.compacted:
            page = await self._bucket.call(self._page_on_broker, start, min(layout.first, stop))
        else:
            page = await self._page_of_survivors(layout, start, stop)
        page = EntryPage(page.start, page.stop, page.entries, page.ack_sets, is_compacted=True)
        self._keep(page)
        return page

    async def _last_in(self, on_broker: Position, layout: CompactedLayout) -> Position | None:
        last = await self.last()
        if layout.stop == EARLIEST or (last and last >= layout.stop):
            return last
        if last or layout.compacted:
            version = layout, self.hot_start
            if self._last_survivor[0] != version:
                survivors = await self._survivors(layout)
                self._last_survivor = version, survivors.last_before(self.hot_start)
            if (last := self._last_survivor[1]) and (layout.compacted or last >= layout.first):
                return last
        return None if on_broker < layout.first and not layout.compacted else EARLIEST

    async def _find_layout(self, start: Position, *, is_urgent: bool) -> CompactedLayout:
        now = time.monotonic()
        is_old = now - self._layout_found_at > _MAX_AGE_MILLIS / 1000
        if self._layout is None or is_urgent or is_old:
            await self.refresh(max_age_millis=_MAX_AGE_MILLIS)
            await self.require_default_compactor(start)
            head = await self.head()
            layout = _layout_of(head, await self._find_horizon(head), self.hot_start)
            # An erasure of cold messages changes the head before it ends.
            if head != self._layout_head or self._erasures.pending:
                self._erasures = await self._bucket.call(self._load_erasures)
            self._layout = layout._replace(erasures=self._erasures)
            self._layout_head, self._layout_found_at = head, now
        return self._layout

    def _load_erasures(self) -> ErasureState:
        assert self.generation is not None
        return erasure_state(self.storage.tiers.catalog.unloaded(self.partition, self.generation))

    async def _find_horizon(self, head: Head | None) -> Position | None:
        if self._broker is None or (state := self.state) is None:
            if head is None or head.compacted_through is None:
                return None
            return min(head.compacted_through, Position(head.frontier + 1, -1))
        if self._horizon[0] != state.compacted_through:
            found = await self._bucket.call(compaction_horizon, self._broker, state)
            self._horizon = state.compacted_through, found
        return self._horizon[1]

    async def _survivors(self, layout: CompactedLayout) -> Survivors:
        created_at = self.state.created_at if self.state else None
        source = PartitionSource(self.partition, self.generation, created_at)
        return await self.storage.key_scans.survivors(source, layout)

    async def _page_of_survivors(
        self, layout: CompactedLayout, start: Position, stop: Position
    ) -> EntryPage:
        survivors = await self._survivors(layout)
        stop = min(stop, layout.stop)
        if (first := survivors.next_from(start)) >= stop:
            return EntryPage(start, stop)
        if layout.compacted and first < layout.first:
            whole = await self._bucket.call(self._page_of_copy, layout, first)
            self._note_erasures(self._layout_head)
        else:
            whole = await super().page(first, stop, routed=False)
        span = first, min(whole.stop, layout.stop)

        def compact() -> EntryPage:
            kept = (survivors.compacted(whole.entries[index]) for index in whole.indexes(span))
            return EntryPage(start, span[1], list(filter(None, kept)), whole.ack_sets)

        return await self._bucket.call(compact)

    def _page_of_copy(self, layout: CompactedLayout, start: Position) -> EntryPage:
        assert layout.compacted is not None
        catalog = self.load_catalog()
        with closing(compacted_rows(catalog, layout.compacted, start)) as batches:
            rows = next(batches, None)
        if rows is None:
            return EntryPage(start, layout.first)
        page = EntryPage.of_rows(start, position_at(rows, rows.num_rows - 1).next_entry(), rows)
        # What the broker's compactor left out looks erased too, and goes as the broker sends it.
        erased = set()
        if page.ack_sets and layout.erasures != ErasureState():
            ledgers = range(start.ledger, page.stop.ledger + 1)
            rules = WriteRules.load(catalog.store, self.partition, catalog.generation, ledgers)
            erased = {each._replace(batch=-1) for each in rules.erased.positions}
        ack_sets = {at: bits for at, bits in page.ack_sets.items() if at in erased}
        return EntryPage(page.start, page.stop, page.entries, ack_sets)

    def _page_on_broker(self, start: Position, stop: Position) -> EntryPage:
        entries: list[Entry] = []
        if self._broker:
            size = 0
            with closing(compacted_entries(self._broker, self.partition, start, stop)) as blocks:
                for block in blocks:
                    entries += block
                    if (size := size + sum(len(entry.data) for entry in block)) >= _PAGE_BYTES:
                        return page_of(start, entries)
        return EntryPage(start, stop, entries)

    def _keep(self, page: EntryPage) -> None:
        """For a short while, since a table view stays open long after it has read its last."""
        if self._forgetting:
            self._forgetting.cancel()
        self._compacted_page = page
        loop = asyncio.get_running_loop()
        self._forgetting = loop.call_later(_SECONDS_TO_KEEP_A_PAGE, self._forget_page)

    def _forget_page(self) -> None:
        self._compacted_page = None


def _layout_of(head: Head | None, horizon: Position | None, hot_start: Position) -> CompactedLayout:
    stop = horizon.next_entry() if horizon else EARLIEST
    if head is None:
        return CompactedLayout(LATEST, None, stop)
    first = Position(head.first_ledger, 0)
    # A hole may have had the tombstone of any key before it, and only the broker has seen those.
    holes = [(gap.after, Position(gap.before, 0)) for gap in head.all_gaps if gap.is_passable]
    if head.uncovered_since is not None and any(each.id < hot_start.ledger for each in head.seen):
        holes.append((head.frontier, hot_start))
    if head.compacted:
        copied_to = Position(head.compacted.ledger + 1, 0)
        first = max([first, *(end for _, end in holes if end <= copied_to)])
        stop = max(stop, copied_to)
    if ends := [end for after, end in holes if first < end and Position(after + 1, 0) < stop]:
        return CompactedLayout(min(max(ends), stop), None, stop)
    return CompactedLayout(first, head.compacted, stop)
