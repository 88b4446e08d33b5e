"""The threads and the bounds on memory that all the logs of a gateway share."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from offloader.broker import SharedPrefetch
from offloader.broker.consumers.shared_prefetch import Holder
from offloader.catalog import keys
from offloader.errors import StoreUnavailableError
from offloader.gateway.cold.page_reader import TRUST_SECONDS
from offloader.gateway.cold.storage import Storage
from offloader.gateway.offsets.paused_reads import PausedReads
from offloader.gateway.threads import Threads, abandonable
from offloader.reading.chunks import PendingMessages
from offloader.topics import Topic

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 8
_SECONDS_BEFORE_DOUBT = 2.0
_PREFETCH_BYTES = 128 << 20


class Arrivals(SharedPrefetch):
    """Bounds what the broker's readers hold, and tells when one has entries, so that none polls."""

    def __init__(self) -> None:
        super().__init__(_PREFETCH_BYTES)
        self._wakers: WeakKeyDictionary[Holder, Callable[[], object]] = WeakKeyDictionary()

    def announce(self, stream: Holder, event: asyncio.Event) -> None:
        if stream not in self._wakers:
            loop = asyncio.get_running_loop()
            self._wakers[stream] = partial(loop.call_soon_threadsafe, event.set)
            event.set()  # Some may have come already.

    def note(self, stream: Holder, held: int) -> None:
        super().note(stream, held)
        if held and (wake := self._wakers.get(stream)):
            with suppress(RuntimeError):  # The loop has closed.
                wake()


class Resources:
    """Its threads are not the storage's, so that a long count holds up no cold read."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.arrivals = Arrivals()
        self.open_logs = 0
        self.broker_threads = Threads("gateway-offsets-broker", 2 * _THREADS)
        self.paused_reads: PausedReads[Any] = PausedReads(self.broker_threads)
        self.pending_messages = PendingMessages()
        # Looking back for chunks can wait long for the store, and must hold up no live message.
        self.chunk_threads = Threads("gateway-offsets-chunks", _THREADS)
        self._store_threads = Threads("gateway-offsets-store", _THREADS)
        self._store_turns = asyncio.Semaphore(_THREADS)

    async def for_store(self, call: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
        """Gives up once the store is found to be down, long before the call's own retries do."""
        watch = self.storage.watch
        async with self._store_turns:
            if not watch.is_down:
                task = asyncio.create_task(self._store_threads.call(call, *args, **options))
                await asyncio.wait([abandonable(task)], timeout=_SECONDS_BEFORE_DOUBT)
                while not task.done() and await watch.answers():
                    await asyncio.wait([task], timeout=_SECONDS_BEFORE_DOUBT)
                if task.done():
                    return task.result()
                task.cancel()
        raise StoreUnavailableError(f"{self.storage.tiers.catalog.store.url} does not answer.")

    async def protection_version(self, topic: Topic) -> str | None:
        """It changes with each erasure. All partitions share the question, and its answer."""
        loader, key = self.storage.loader, keys.protection(topic)

        async def ask() -> tuple[float, str | None]:
            store = self.storage.tiers.catalog.store
            answer = time.monotonic(), await self.for_store(store.etag, key)
            loader.cache.put(key, answer, len(key), is_decoded=False)
            return answer

        known: tuple[float, str | None] | None = loader.cache.get(key)
        if known is None or time.monotonic() > known[0] + TRUST_SECONDS:
            known = await asyncio.shield(loader.start(key, ask))
        return known[1]

    def close(self) -> None:
        self.broker_threads.close()
        self.chunk_threads.close()
        self._store_threads.close()
