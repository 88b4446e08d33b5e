"""Open reads of the bucket. They hold megabytes each, so a few are shared by all subscriptions."""

import threading
import time
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from offloader.gateway.cold.log import ColdLog
from offloader.positions import Position
from offloader.reading.rows import Selection, index_of, position_at
from offloader.reading.source import Source, Tiers
from offloader.segment import join
from offloader.wire.entries import Entry

_MAX_FEEDS = 24
_MAX_FEEDS_FOR_SMALL_PAGES = 9
_LARGE_PAGE_BYTES = 1 << 20
_IDLE_SECONDS = 3.0
_READ_AHEAD_BYTES = 12 << 20


class Fed(NamedTuple):
    entries: list[Entry]
    end: Position  # if there are none: how far the catalog vouches for that


class _Feed:
    """Reads one partition onward, as far as `stop`. It can give its latest rows again."""

    def __init__(self, tiers: Tiers, source: Source, start: Position, stop: Position) -> None:
        self.used_at = time.monotonic()
        self._range = source, stop
        self._log = ColdLog(tiers, source, start, Selection(stop=stop))
        self._batches = self._log.read()
        self._rows: pa.RecordBatch | None = None
        self._rows_start = self._rows_stop = start

    @property
    def end(self) -> Position:
        return self._log.position

    def reaches(self, source: Source, start: Position, stop: Position) -> bool:
        if self._range != (source, stop) or self._rows is None:
            return False
        # Not all that lies between: a read from earliest has passed over what has expired.
        first = position_at(self._rows, 0)._replace(batch=-1)
        return start == self._rows_start or first <= start <= self._rows_stop

    def entries(self, start: Position, size: int) -> list[Entry]:
        while self._rows is None or self._rows_stop <= start:
            self._rows = next(self._batches, None)
            if self._rows is None:
                return []
            self._rows_start = self._rows_stop
            self._rows_stop = position_at(self._rows, self._rows.num_rows - 1).next_entry()
        rows = self._rows
        first = index_of(rows, start)
        last = min(first + size * rows.num_rows // rows.nbytes, rows.num_rows - 1)
        stop = index_of(rows, position_at(rows, last).next_entry())
        return join(rows.slice(first, stop - first))


class Feeds:
    """Thread-safe. A feed that is forgotten stops its read-ahead and frees its rows."""

    def __init__(self, tiers: Tiers) -> None:
        self._tiers = replace(tiers, broker=None, read_ahead_bytes=_READ_AHEAD_BYTES)
        self._lock = threading.Lock()
        self._idle: list[_Feed] = []  # the least recently used first
        self._in_use = 0

    def read(self, source: Source, start: Position, stop: Position, size: int) -> Fed:
        """About `size` bytes of entries, from the first at or after `start`."""
        with self._lock:
            feed = next((each for each in self._idle if each.reaches(source, start, stop)), None)
            if feed:
                self._idle.remove(feed)
            else:
                # A crowd of consumers that take little must not fill every place.
                most = _MAX_FEEDS if size >= _LARGE_PAGE_BYTES else _MAX_FEEDS_FOR_SMALL_PAGES
                del self._idle[: max(0, len(self._idle) + self._in_use + 1 - most)]
            self._in_use += 1
        entries: list[Entry] = []
        try:
            feed = feed or _Feed(self._tiers, source, start, stop)
            entries = feed.entries(start, size)
            return Fed(entries, feed.end)
        finally:
            with self._lock:
                self._in_use -= 1
                if feed and entries:
                    feed.used_at = time.monotonic()
                    self._idle.append(feed)

    def forget_unused(self) -> None:
        with self._lock:
            had_some = bool(self._idle)
            oldest = time.monotonic() - _IDLE_SECONDS
            self._idle = [feed for feed in self._idle if feed.used_at > oldest]
        if had_some and not self._idle:
            pa.default_memory_pool().release_unused()
