"""Which segments a sampled check reads.

Each key hashes to a point on a ring. A check reads an arc, and the next starts where it ended.
The place is kept in the bucket, so the ring is covered whatever the host or the schedule.
"""

import hashlib
import math
from collections.abc import Collection
from fractions import Fraction

from offloader.catalog import keys
from offloader.catalog.documents import Document
from offloader.store import Store

_RING = 1 << 32


class _NextSample(Document):
    start: int = 0
    damaged: frozenset[str] = frozenset()  # read every time, so that a retry cannot hide them


class Sample:
    """Checks of different `subjects` (the patterns) each keep their own place."""

    def __init__(self, store: Store, share: Fraction, subjects: Collection[str]) -> None:
        digest = hashlib.sha256("\n".join(sorted(subjects)).encode()).hexdigest()[:16]
        self._store = store
        self._key = keys.sample(digest)
        self._width = math.ceil(_RING * share)
        self._next = _NextSample.load_if_valid(store, self._key) or _NextSample()

    def includes(self, key: str) -> bool:
        point = int.from_bytes(hashlib.sha256(key.encode()).digest()[:4])
        return (point - self._next.start) % _RING < self._width or key in self._next.damaged

    def advance(self, damaged: Collection[str]) -> None:
        start = (self._next.start + self._width) % _RING
        self._store.put(self._key, _NextSample(start=start, damaged=frozenset(damaged)).encode())
