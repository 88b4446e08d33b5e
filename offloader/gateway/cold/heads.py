"""Partitions' catalogs, which their readers share."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from offloader.catalog import PartitionCatalog
from offloader.store import Store
from offloader.topics import Topic


class SharedCatalog:
    def __init__(self, catalog: PartitionCatalog) -> None:
        self.checked_at = -math.inf
        self._catalog = catalog
        self._lock = threading.Lock()

    @contextmanager
    def checked(self, *, max_age_seconds: float = 0.0) -> Iterator[PartitionCatalog]:
        """Blocks. The catalog is the caller's alone meanwhile."""
        oldest = time.monotonic() - max_age_seconds
        with self._lock:
            if self.checked_at <= oldest:
                asked_at = time.monotonic()
                self._catalog.refresh()
                self.checked_at = asked_at
            yield self._catalog


class Heads:
    """Keeps each for as long as it has a reader."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._shared: WeakValueDictionary[tuple[Topic, int], SharedCatalog] = WeakValueDictionary()

    def of(self, partition: Topic, generation: int) -> SharedCatalog:
        new = SharedCatalog(PartitionCatalog(self._store, partition, generation))
        return self._shared.setdefault((partition, generation), new)
