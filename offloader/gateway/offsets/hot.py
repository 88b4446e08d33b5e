"""A partition's rows from the broker alone, and where they lie in the cache."""

import asyncio
import math
import time
from bisect import bisect_right, insort
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from offloader.broker import Broker, PartitionState
from offloader.catalog import Catalog, Head
from offloader.errors import BrokerUnavailableError, UnavailableError
from offloader.gateway.cold.page_reader import TRUST_SECONDS
from offloader.gateway.cold.pages import RowPage
from offloader.gateway.offsets.resources import Resources
from offloader.positions import LATEST, Position, Span
from offloader.reading.partition_log import PartitionLog
from offloader.reading.selection import Selection, position_at
from offloader.reading.tiers import PartitionSource

_PAGE_BYTES = 512 << 10
_MOST_READ_BYTES = 16 << 20
_MOST_MARKS = 1024


class StaleViewError(UnavailableError):
    """The last look at the partition is too old, or something has gone since. Look again."""


class Mark(NamedTuple):
    """The first message from this entry on has this offset."""

    offset: int
    position: Position


@dataclass(frozen=True)
class _Source(PartitionSource):
    def is_still(self, state: PartitionState, catalog: Catalog, broker: Broker) -> bool:
        return state.created_at == self.created_at


class HotLog(PartitionLog):
    """Proves what it is not sent as any log does, but never asks the store.

    So it blanks no erased message. Whoever serves its rows does, since they stay in the cache.
    """

    def __init__(
        self, resources: Resources, state: PartitionState, start: Position, stop: Position = LATEST
    ) -> None:
        source = _Source(state.partition, None, state.created_at)
        super().__init__(
            resources.storage.tiers, source, start, Selection(stop), resources.arrivals
        )
        self._arrivals = resources.arrivals
        self._paged_to = start

    @property
    def is_connected(self) -> bool:
        return self.stream is not None and self.stream.subscription is not None

    def pages(self, *, is_thorough: bool) -> Iterator[list[RowPage]]:
        """Each is of one ledger. Unless `is_thorough`, it gives only what has arrived."""
        for rows in self.read() if is_thorough else self.arrived():
            yield [self._page(each) for each in _divided(rows)]

    def announce_to(self, event: asyncio.Event) -> None:
        if self.stream is not None:
            self._arrivals.announce(self.stream, event)

    def _page(self, rows: pa.RecordBatch) -> RowPage:
        stop = position_at(rows, rows.num_rows - 1).next_entry()
        start, self._paged_to = max(self._paged_to, Position(stop.ledger, 0)), stop
        return RowPage(start, stop, rows)

    def load_head(self) -> None:
        return None

    def refresh_erased(self) -> None:
        pass

    def check_trimmed(self, broker: Broker, head: Head | None, state: PartitionState) -> None:
        raise StaleViewError(f"The broker has deleted entry {self.position} of {self.partition}.")


def _divided(rows: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Into whole entries of one ledger. Copies, so that none keeps the others in memory."""
    firsts = np.flatnonzero(rows["__batchIndex"].to_numpy() <= 0)
    pages = firsts * (rows.nbytes // _PAGE_BYTES + 1) // rows.num_rows
    is_cut = (np.diff(pages) > 0) | (np.diff(rows["__ledgerId"].to_numpy()[firsts]) > 0)
    cuts = [0, *firsts[1:][is_cut].tolist(), rows.num_rows]
    return [pa.concat_batches([rows[low:high]]) for low, high in pairwise(cuts)]


class _Backlog:
    """One read of a span of entries, some pages at a time. It closes itself at its end."""

    def __init__(self, resources: Resources, state: PartitionState, span: Span) -> None:
        self.log = HotLog(resources, state, *span)
        self.stop = span[1]
        self.has_more = True
        self._pages = self.log.pages(is_thorough=True)

    def next_pages(self, size: int) -> list[RowPage]:
        """Blocks."""
        found: list[RowPage] = []
        with ExitStack() as ending:
            ending.callback(self.close)
            for pages in self._pages:
                found += pages
                if sum(page.size for page in found) >= size and found[-1].stop < self.stop:
                    ending.pop_all()
                    break
        return found

    def close(self) -> None:
        self.has_more = False
        self.log.close()


class HotPages:
    """The pages of one partition that the broker has sent, each under the position of its start."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._loader = resources.storage.loader
        self._name = object()
        self._marks: list[Mark] = []

    def keep(self, page: RowPage, *, is_live: bool) -> None:
        """A live one is the first to make room, since all who will read it are close behind."""
        kept = page, time.monotonic() + TRUST_SECONDS if is_live else -math.inf
        self._loader.cache.put((self._name, page.start), kept, page.size, is_decoded=True)
        if is_live:
            self._loader.cache.note_passed((self._name, page.start))

    def cached(self, start: Position) -> tuple[RowPage | None, bool]:
        """With whether it has only just arrived at the end of the log."""
        page, live_until = self._loader.cache.get((self._name, start)) or (None, -math.inf)
        self._loader.cache.note_passed((self._name, start))
        return page, time.monotonic() < live_until

    async def read(self, state: PartitionState, start: Position, stop: Position) -> RowPage:
        """The page from `start` on. Those after it are kept too."""

        async def load() -> RowPage:
            share = self._loader.cache.room_for_pages // (2 * self._resources.open_logs + 1)
            pages = await self._read(state, (start, stop), min(share, _MOST_READ_BYTES))
            for page in reversed(pages):
                self.keep(page, is_live=False)
            return pages[0]

        return await asyncio.shield(self._loader.start((self._name, start), load))

    def add_mark(self, mark: Mark) -> None:
        if self.mark_before(mark.offset) != mark:
            insort(self._marks, mark)
        if len(self._marks) > _MOST_MARKS:
            del self._marks[1 : _MOST_MARKS // 2 : 2]

    def mark_before(self, offset: int) -> Mark | None:
        at = bisect_right(self._marks, Mark(offset, LATEST))
        return self._marks[at - 1] if at else None

    async def _read(self, state: PartitionState, span: Span, size: int) -> list[RowPage]:
        start, stop = span
        call, paused = self._resources.broker_threads.call, self._resources.paused_reads
        found: list[RowPage] = []
        backlog: _Backlog | None = paused.take((self._name, start))
        if backlog and backlog.stop > stop:
            paused.discard(backlog)
        elif backlog:
            found = await call(backlog.next_pages, size)
        if not (backlog and found):
            backlog = _Backlog(self._resources, state, span)
            found = await call(backlog.next_pages, size)
        if backlog.has_more:
            paused.keep((self._name, found[-1].stop), backlog)
        if not found and backlog.log.position < stop:
            raise BrokerUnavailableError(
                f"{state.partition}: the broker holds back entry {start}. Try again."
            )
        return found or [RowPage(start, stop)]
