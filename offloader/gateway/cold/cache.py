"""One byte budget for all that is kept of the bucket. Only the event loop's thread uses it.

What readers have passed goes first. Then go decoded pages, which can be made again from the stored
bytes, and only then those bytes, which would have to be fetched again.
"""

import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

_LEAST_SHARE_FOR_PAGES = 1 / 8
_MOST_SHARE_FOR_PASSED_PAGES = 1 / 8
_IN_USE_SECONDS = 30.0
_FORGET_SECONDS = 900.0
_OVERHEAD_BYTES = 500


@dataclass(slots=True)
class _Item:
    value: Any
    size: int
    is_decoded: bool
    used_at: float = 0.0


class _LruQueue:
    """The least recently used first."""

    def __init__(self) -> None:
        self.items: OrderedDict[Hashable, _Item] = OrderedDict()
        self.size = 0

    def add(self, key: Hashable, item: _Item) -> None:
        self.items[key] = item
        self.size += item.size

    def take(self, key: Hashable) -> _Item | None:
        if item := self.items.pop(key, None):
            self.size -= item.size
        return item

    def has_unused_for(self, seconds: float) -> bool:
        oldest = next(iter(self.items.values()), None)
        return oldest is not None and time.monotonic() - oldest.used_at > seconds

    def drop_oldest(self) -> None:
        self.size -= self.items.popitem(last=False)[1].size


class Cache:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._most_stored = int(budget * (1 - _LEAST_SHARE_FOR_PAGES))
        self._decoded, self._stored = _LruQueue(), _LruQueue()
        self._passed_decoded, self._passed_stored = _LruQueue(), _LruQueue()
        self._queues = self._decoded, self._stored, self._passed_decoded, self._passed_stored

    @property
    def size(self) -> int:
        return sum(queue.size for queue in self._queues)

    @property
    def room_for_pages(self) -> int:
        return self._budget - min(self._stored.size, self._most_stored)

    def get(self, key: Hashable) -> Any:
        """None if it is not there."""
        if (item := self._take(key)) is None:
            return None
        self._keep(key, item)
        return item.value

    def put(self, key: Hashable, value: object, size: int, *, is_decoded: bool) -> None:
        self._take(key)
        self._keep(key, _Item(value, size + _OVERHEAD_BYTES, is_decoded))
        while self.size > self._budget:
            is_overstocked = self._stored.size > self._most_stored
            in_use = self._stored if is_overstocked else self._decoded
            in_order = self._passed_decoded, self._passed_stored, in_use
            next(queue for queue in in_order if queue.items).drop_oldest()

    def note_passed(self, key: Hashable) -> None:
        """It stays for others while there is room. Pages stay only for those close behind."""
        if item := self._take(key):
            (self._passed_decoded if item.is_decoded else self._passed_stored).add(key, item)
        while self._passed_decoded.size > self._budget * _MOST_SHARE_FOR_PASSED_PAGES:
            self._passed_decoded.drop_oldest()

    def drop(self, key: Hashable) -> None:
        self._take(key)

    def forget_unused(self) -> None:
        for queue in self._queues:
            while queue.has_unused_for(_FORGET_SECONDS):
                queue.drop_oldest()

    def _take(self, key: Hashable) -> _Item | None:
        for queue in self._queues:
            if item := queue.take(key):
                return item
        return None

    def _keep(self, key: Hashable, item: _Item) -> None:
        item.used_at = time.monotonic()
        queue = self._decoded if item.is_decoded else self._stored
        # Readers take turns. If each pushed out the one whose turn is next, none would ever hit.
        is_full = queue is self._stored and queue.size + item.size > self._most_stored
        if is_full and not queue.has_unused_for(_IN_USE_SECONDS):
            queue = self._passed_stored
        queue.add(key, item)
