"""Fills the cache. Readers that want the same bytes share one fetch and one decoding."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from offloader.catalog import PartitionCatalog, Segment
from offloader.gateway.cold.cache import Cache
from offloader.gateway.cold.pages import Page
from offloader.gateway.cold.row_groups import PAGE_BYTES, OpenObject, RowGroup, object_key
from offloader.gateway.metrics import Metrics
from offloader.gateway.threads import Threads, abandonable
from offloader.positions import Position

T = TypeVar("T")

# These two bound the memory that loads take on top of the cache. Two decoders keep up with all
# that one event loop can send.
_MOST_LOADS = 8
_DECODERS = 2
# Clients first ask for 1,000 messages, and decoding takes as long for one page as for six.
_LEAST_DECODED_BYTES = 6 * PAGE_BYTES


class Pace:
    """Bytes a second, over about the last second."""

    def __init__(self) -> None:
        self._bytes = 0.0
        self._at = time.monotonic()

    def add(self, size: int) -> None:
        self._bytes, self._at = self.now + size, time.monotonic()

    @property
    def now(self) -> float:
        return self._bytes * math.exp(self._at - time.monotonic())


class Loader:
    def __init__(self, budget: int, bucket: Threads, metrics: Metrics) -> None:
        self.cache = cache = Cache(budget)
        self.pace = Pace()
        """Of all readers together."""
        self._bucket = bucket
        self._decoders = Threads("gateway-decode", _DECODERS)
        self._slots = asyncio.Semaphore(_MOST_LOADS)
        self._under_way: dict[Hashable, asyncio.Task[Any]] = {}
        self._count_fetched = metrics.fetched_bytes.inc
        metrics.cache_bytes.set_function(lambda: cache.size)

    def share_of(self, pace: Pace) -> float:
        """How much may be decoded ahead of a reader. The faster it moves, the more."""
        return self.cache.room_for_pages * pace.now / max(self.pace.now, 1)

    async def open(self, catalog: PartitionCatalog, segment: Segment) -> OpenObject:
        file = catalog.open(segment)
        key = object_key(file, segment)

        async def load() -> OpenObject:
            opened = await self._bucket.call(OpenObject, file, segment)
            self._count_fetched(segment.size if file.is_fetched_whole else segment.footer_size)
            self.cache.put(key, opened, opened.size, is_decoded=False)
            return opened

        found: OpenObject | None = self.cache.get(key)
        return found or await asyncio.shield(self.start(key, load))

    async def page(
        self, kind: type[Page], opened: OpenObject, group: RowGroup, position: Position, pace: Pace
    ) -> Page:
        """The page that has this position. The reader's share of those after it is cached too."""
        key = kind.__name__, opened.key, group.number
        load = partial(self._load, kind, opened, group, position, pace)
        page: Page | None = self.cache.get(group.page_key(kind, position))
        while page is None:
            # Not from the cache, which may have had no room for them.
            pages = await asyncio.shield(self.start(key, load))
            page = next((each for each in pages if position in each), None)
            del pages
        return page

    def start(self, key: Hashable, load: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        """Start the load, unless it is under way. A failure matters only to those who await it."""

        async def run() -> T:
            try:
                return await load()
            finally:
                del self._under_way[key]

        if key not in self._under_way:
            self._under_way[key] = abandonable(asyncio.create_task(run()))
        return self._under_way[key]

    def close(self) -> None:
        self._decoders.close()

    async def _load(
        self, kind: type[Page], opened: OpenObject, group: RowGroup, position: Position, pace: Pace
    ) -> list[Page]:
        async with self._slots:
            try:
                fetched = await self._fetched(opened, group)
                size = max(self.share_of(pace), _LEAST_DECODED_BYTES)
                count = math.ceil((len(group.bounds) - 1) * size / group.size / kind.STRIDE)
                bounds = group.bounds_from(kind, position)[: count + 1]
                pages = await self._decoders.call(opened.decode, kind, fetched, group, bounds)
            except Exception:
                # It may have damaged bytes, and a repair can bring back its checksum.
                self.cache.drop(opened.key)
                raise
        for page in reversed(pages):  # so that the farthest is the first to go
            self.cache.put(group.page_key(kind, page.start), page, page.size, is_decoded=True)
        return pages

    async def _fetched(self, opened: OpenObject, group: RowGroup) -> pa.Buffer:
        async def load() -> pa.Buffer:
            fetched = await self._bucket.call(opened.file.fetch, group.stored)
            size = group.stored[1] - group.stored[0]
            self._count_fetched(size)
            self.cache.put(group.stored_key, fetched, size, is_decoded=False)
            return fetched

        if opened.file.is_fetched_whole:
            return opened.file.fetch(group.stored)
        if (found := self.cache.get(group.stored_key)) is not None:
            return found
        return await asyncio.shield(self.start((opened.key, group.stored), load))
