"""What all connections and subscriptions share."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from offloader.broker import PartitionState
from offloader.errors import OffloaderError
from offloader.gateway.cold.archive import Archive
from offloader.gateway.cold.heads import Heads
from offloader.gateway.cold.key_scans import KeyScans
from offloader.gateway.cold.loader import Loader
from offloader.gateway.metrics import Metrics
from offloader.gateway.peers import Peers
from offloader.gateway.threads import Threads
from offloader.reading.source import Tiers
from offloader.topics import Topic

log = logging.getLogger(__name__)

T = TypeVar("T")


class Services:
    def __init__(
        self, tiers: Tiers, peers: Peers, cache_bytes: int, *, serves_unfiltered: bool = False
    ) -> None:
        self.serves_unfiltered = serves_unfiltered
        self.tiers = tiers
        self.peers = peers
        self.metrics = Metrics()
        # Apart, so that a store that hangs holds up nobody who needs only the broker, and so that
        # no lease runs out behind a queue of reads.
        self.admin = Threads("gateway-admin")
        self.cursors = Threads("gateway-cursors")
        self.archive = Archive(tiers.catalog, Threads("gateway-bucket"))
        self.heads = Heads(tiers.catalog.store)
        self.loader = Loader(cache_bytes, self.archive.threads, self.metrics)
        self.key_scans = KeyScans(tiers, self.archive.threads, self.spawn)
        self.states: WeakValueDictionary[Topic, PartitionState] = WeakValueDictionary()
        self.is_draining = False
        self.tasks: set[asyncio.Task[Any]] = set()

    @property
    def has_broker(self) -> bool:
        return self.tiers.broker is not None

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """The loop itself keeps only a weak reference to a task."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def report(self, what: str, error: Exception) -> None:
        self.metrics.failures.labels(type(error).__name__).inc()
        is_bug = not isinstance(error, OffloaderError)
        log.error("%s: %s", what, error, exc_info=error if is_bug else None)

    def close(self) -> None:
        for threads in self.admin, self.cursors, self.archive.threads:
            threads.close()
        self.loader.close()
