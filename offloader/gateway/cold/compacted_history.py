"""A partition's history as a compacted reader finds it on a broker that never deleted anything.

Whether a message survives depends only on what follows it, so from the edge on the broker's own
answer is right. Before the edge its compacted ledger lacks whatever it had deleted when it first
compacted, so that part is compacted here.
"""

import asyncio
import time
from contextlib import closing
from typing import NamedTuple

from offloader.catalog import Head, Segment
from offloader.gateway.cold.compaction import Survivors
from offloader.gateway.cold.history import History, NotAllowedError
from offloader.gateway.cold.pages import Page, page_of
from offloader.gateway.services import Services
from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.compacted import compacted_rows
from offloader.reading.compacted_ledger import compacted_entries, compaction_horizon
from offloader.reading.rows import position_at, published_within
from offloader.reading.source import Source
from offloader.segment import POSITION_COLUMNS, join
from offloader.topics import Topic
from offloader.wire.entries import Entry

_MAX_AGE_MILLIS = 1000
_PAGE_BYTES = 1 << 20
_SECONDS_TO_KEEP_A_PAGE = 10.0


class _Layout(NamedTuple):
    first: Position
    """The bucket has the whole log from here on."""
    compacted: Segment | None
    """What comes before `first`. Without it, that is what the broker's compacted ledger has."""
    stop: Position
    """Just past the compaction horizon. From here on nothing is left out."""


class CompactedHistory(History):
    """As on a broker, a read that is under way follows each new compaction."""

    def __init__(self, services: Services, partition: Topic) -> None:
        super().__init__(services, partition)
        self._layout: _Layout | None = None
        self._laid_out_at = 0.0
        self._horizon: tuple[Position | None, Position | None] = None, None  # as told, and true
        self._last_survivor: tuple[object, Position | None] = None, None
        self._compacted_page: Page | None = None
        self._forgetting: asyncio.TimerHandle | None = None

    def cached(self, position: Position, *, routed: bool) -> Page | None:
        if self._compacted_page and position in self._compacted_page:
            return self._compacted_page
        if self._layout and position >= self._layout.stop:
            return super().cached(position, routed=routed)
        return None

    async def page(self, start: Position, stop: Position, *, routed: bool) -> Page:
        if (
            not await self.is_archived(start)
            or start >= (layout := await self._lay_out(start)).stop
        ):
            return await super().page(start, stop, routed=routed)
        if start < layout.first and not layout.compacted:
            page = await self._bucket.call(self._page_on_broker, start, min(layout.first, stop))
        else:
            page = await self._page_of_survivors(layout, start, stop)
        page = Page(page.start, page.stop, page.entries, is_compacted=True)
        self._keep(page)
        return page

    async def find_time(self, instant: int) -> Position | None:
        head = await self.head()
        if head and head.compacted and instant <= (head.compacted.max_publish_time or 0):
            return await self._bucket.call(self._find_compacted_time, head.compacted, instant)
        return await super().find_time(instant)

    async def last_instead_of(self, on_broker: Position) -> Position | None:
        """A broker whose log is empty gives the last of its compacted ledger, however old."""
        if on_broker >= await self.look() or not await self.is_archived():
            return None
        layout, last = await self._lay_out(LATEST, is_urgent=True), await self.last()
        if layout.stop == EARLIEST or (last and last >= layout.stop):
            return last
        if last or layout.compacted:
            version = layout, self.edge
            if self._last_survivor[0] != version:
                survivors = await self._survivors(layout)
                self._last_survivor = version, survivors.last_before(self.edge)
            if (last := self._last_survivor[1]) and (layout.compacted or last >= layout.first):
                return last
        return None if on_broker < layout.first and not layout.compacted else EARLIEST

    async def require_default_compactor(self, start: Position) -> None:
        """Another may let a cold message outlive a hot one, so even the hot part would be wrong."""
        through = self.state.compacted_through if self.state else None
        if self._broker is None or through is None or start > through:
            return
        custom = (await self._services.admin.call(self._broker.admin.compactor)).custom
        head = await self.head() if custom else None
        if head and (head.compacted or head.first_ledger < self.edge.ledger):
            raise NotAllowedError(
                f"{self.partition} is compacted by {custom}, whose rules cannot be applied to the "
                "messages that only the archive has. Read it without compaction, or read the "
                "broker's own compacted ledger at the broker."
            )

    def close(self) -> None:
        super().close()
        self._forget_page()

    @property
    def _source(self) -> Source:
        return Source(
            self.partition, self.generation, self.state.created_at if self.state else None
        )

    async def _lay_out(self, start: Position, *, is_urgent: bool = False) -> _Layout:
        now = time.monotonic()
        if self._layout is None or is_urgent or now - self._laid_out_at > _MAX_AGE_MILLIS / 1000:
            await self.look(max_age_millis=_MAX_AGE_MILLIS)
            await self.require_default_compactor(start)
            head = await self.head()
            self._layout = _layout_of(head, await self._find_horizon(head), self.edge)
            self._laid_out_at = now
        return self._layout

    async def _find_horizon(self, head: Head | None) -> Position | None:
        if self._broker is None or (state := self.state) is None:
            if head is None or head.compacted_through is None:
                return None
            return min(head.compacted_through, Position(head.frontier + 1, -1))
        if self._horizon[0] != state.compacted_through:
            found = await self._bucket.call(compaction_horizon, self._broker, state)
            self._horizon = state.compacted_through, found
        return self._horizon[1]

    async def _survivors(self, layout: _Layout) -> Survivors:
        scans = self._services.key_scans
        return await scans.survivors(self._source, layout.compacted, layout.first, layout.stop)

    async def _page_of_survivors(self, layout: _Layout, start: Position, stop: Position) -> Page:
        survivors = await self._survivors(layout)
        stop = min(stop, layout.stop)
        if (first := survivors.next_from(start)) >= stop:
            return Page(start, stop)
        if layout.compacted and first < layout.first:
            whole = await self._bucket.call(self._page_of_copy, layout, first)
        else:
            whole = await super().page(first, stop, routed=False)
        span = first, min(whole.stop, layout.stop)

        def compact() -> Page:
            kept = (survivors.compacted(whole.entries[index]) for index in whole.indexes(span))
            return Page(start, span[1], list(filter(None, kept)))

        return await self._bucket.call(compact)

    def _page_of_copy(self, layout: _Layout, start: Position) -> Page:
        assert layout.compacted is not None
        catalog = self._archive.catalog.partition(self.partition, self._source.number)
        with closing(compacted_rows(catalog, layout.compacted, start)) as batches:
            rows = next(batches, None)
        return Page(start, layout.first) if rows is None else page_of(start, join(rows))

    def _page_on_broker(self, start: Position, stop: Position) -> Page:
        entries: list[Entry] = []
        if self._broker:
            size = 0
            with closing(compacted_entries(self._broker, self.partition, start, stop)) as blocks:
                for block in blocks:
                    entries += block
                    if (size := size + sum(len(entry.data) for entry in block)) >= _PAGE_BYTES:
                        return page_of(start, entries)
        return Page(start, stop, entries)

    def _find_compacted_time(self, compacted: Segment, instant: int) -> Position | None:
        catalog = self._archive.catalog.partition(self.partition, self._source.number)
        columns = (*POSITION_COLUMNS, "__publishTime")
        for rows in compacted_rows(catalog, compacted, EARLIEST, columns=columns):
            if (reached := published_within(rows, instant, None)).any():
                return position_at(rows, int(reached.argmax()))._replace(batch=-1)
        return None

    def _keep(self, page: Page) -> None:
        """For a short while, since a table view stays open long after it has read its last."""
        if self._forgetting:
            self._forgetting.cancel()
        self._compacted_page = page
        loop = asyncio.get_running_loop()
        self._forgetting = loop.call_later(_SECONDS_TO_KEEP_A_PAGE, self._forget_page)

    def _forget_page(self) -> None:
        self._compacted_page = None


def _layout_of(head: Head | None, horizon: Position | None, edge: Position) -> _Layout:
    stop = horizon.next_entry() if horizon else EARLIEST
    if head is None:
        return _Layout(LATEST, None, stop)
    first = Position(head.first_ledger, 0)
    # A hole may have had the tombstone of any key before it, and only the broker has seen those.
    holes = [(gap.after, Position(gap.before, 0)) for gap in head.all_gaps if gap.is_passable]
    if head.uncovered_since is not None and any(each.id < edge.ledger for each in head.seen):
        holes.append((head.frontier, edge))
    if head.compacted:
        copied_to = Position(head.compacted.ledger + 1, 0)
        first = max([first, *(end for _, end in holes if end <= copied_to)])
        stop = max(stop, copied_to)
    if ends := [end for after, end in holes if first < end and Position(after + 1, 0) < stop]:
        return _Layout(min(max(ends), stop), None, stop)
    return _Layout(first, head.compacted, stop)
