"""What the admin API asks about the part of a partition that only the bucket has."""

from collections.abc import Sequence
from contextlib import closing

from offloader.catalog import PartitionCatalog
from offloader.catalog.counting import Count, EntryCounter
from offloader.gateway.cold.history import History
from offloader.gateway.cold.pages import Page
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.durable_cursor import DurableCursor
from offloader.gateway.subscriptions.options import SubscriptionId
from offloader.positions import Position, Span
from offloader.topics import Topic


class ColdPart:
    """For one call. `history.look` must come before all but `cursor`."""

    def __init__(self, services: Services, counter: EntryCounter, partition: Topic) -> None:
        self.history = History(services, partition)
        self._services = services
        self._counter = counter
        self._bucket = services.archive.threads
        self._found: PartitionCatalog | None = None

    def cursor(self, name: str) -> DurableCursor:
        broker = self._services.tiers.broker
        assert broker is not None
        subscription = SubscriptionId(self.history.partition, name)
        return DurableCursor(self._services, self.history, subscription, broker)

    async def count(self, spans: Sequence[Span]) -> Count:
        if catalog := await self._catalog(spans):
            return await self._bucket.call(self._counter.count, catalog, spans)
        return Count()

    async def nth(self, spans: Sequence[Span], index: int) -> Position | None:
        """Counted from 0."""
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

    async def _page(self, start: Position, stop: Position) -> Page:
        with closing(self.history):
            return await self.history.page(start, stop, routed=False)

    async def _catalog(self, spans: Sequence[Span]) -> PartitionCatalog | None:
        history = self.history
        if self._found is None and spans and await history.is_archived(spans[0][0]):
            if history.generation is None:
                return None
            opening = self._services.tiers.catalog.partition
            self._found = await self._bucket.call(opening, history.partition, history.generation)
        return self._found
