"""What the admin API asks about the part of a partition that only the bucket has."""

from collections.abc import Sequence
from contextlib import closing

from offloader.catalog import PartitionCatalog
from offloader.catalog.counting import EntryCount, EntryCounter
from offloader.gateway.cold.history import ColdHistory
from offloader.gateway.cold.pages import EntryPage
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.cursors.durable import DurableCursor
from offloader.positions import Position, Span
from offloader.topics import Topic


class ColdPart(ColdHistory):
    """A partition's history for one call, with its entries counted and its cursors."""

    def __init__(self, services: Services, counter: EntryCounter, partition: Topic) -> None:
        super().__init__(services.storage, partition)
        self._services = services
        self._counter = counter
        self._loaded: PartitionCatalog | None = None

    def cursor(self, name: str) -> DurableCursor:
        """It needs no `refresh` first."""
        return DurableCursor(self._services, self, name)

    async def count(self, spans: Sequence[Span]) -> EntryCount:
        if catalog := await self._catalog(spans):
            return await self._bucket.call(self._counter.count, catalog, spans)
        return EntryCount()

    async def nth(self, spans: Sequence[Span], index: int) -> Position | None:
        """The entry at this index within the spans, counted from 0."""
        if catalog := await self._catalog(spans):
            return await self._bucket.call(self._counter.nth, catalog, spans, index)
        return None

    async def entry(self, position: Position) -> bytes | None:
        """None where the bucket has no message. A gap is an error."""
        span = position, position.next_entry()
        page = await self._page(*span)
        return next((page.entries[index].data for index in page.indexes(span)), None)

    async def first_entry(self, spans: Sequence[Span]) -> bytes | None:
        for start, stop in spans:
            while found := await self.nth([(start, stop)], 0):
                page = await self._page(found, stop)
                if indexes := page.indexes((found, stop)):
                    return page.entries[indexes.start].data
                start = page.stop
        return None

    async def _page(self, start: Position, stop: Position) -> EntryPage:
        with closing(self):
            return await self.page(start, stop, routed=False)

    async def _catalog(self, spans: Sequence[Span]) -> PartitionCatalog | None:
        if self._loaded is None and spans and await self._open(spans[0][0]):
            self._loaded = await self._bucket.call(self.load_catalog)
        return self._loaded
