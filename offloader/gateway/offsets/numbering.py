"""Keeps one partition's stored offsets up with the archive and the broker.

It reads the stored offsets, then the broker's state, and then the catalog, so that each is no older
than the one before. A write that loses to another gateway's starts that again.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

from offloader.broker import PartitionState
from offloader.catalog import PartitionCatalog
from offloader.catalog.identity import CLOCK_SKEW_MILLIS, is_same_partition
from offloader.catalog.offsets import (
    PAGE_RANGES,
    OffsetCatalog,
    OffsetHead,
    OffsetRange,
    RangeOrPage,
    StoredHead,
)
from offloader.errors import OffloaderError, StoreUnavailableError, UnknownTopicError
from offloader.gateway.cold.page_reader import TRUST_SECONDS
from offloader.gateway.cold.pages import RowPage
from offloader.gateway.offsets import rules
from offloader.gateway.offsets.counts import latest_time, offset_counts
from offloader.gateway.offsets.hot import HotLog, HotPages, Mark, StaleViewError
from offloader.gateway.offsets.resources import Resources
from offloader.gateway.offsets.tallies import parts
from offloader.gateway.offsets.view import View, catalog_of, look, view_of_missing
from offloader.positions import EARLIEST, LATEST, Position
from offloader.segment.kop_entries import whole_entries
from offloader.topics import Topic
from offloader.units import now_millis

# A long count stores its progress this often, and lets other partitions have the thread.
_STEP_SECONDS = 5.0


class _OvertakenError(Exception):
    """Another gateway has written the offsets since we read them."""


class Numbering:
    """`head`, `view`, `start` and `end` are set once it `has_looked`."""

    head: OffsetHead  # as stored, with what more has been counted of the open ledger
    view: View

    def __init__(
        self, resources: Resources, partition: Topic, on_growth: Callable[[], None]
    ) -> None:
        self.partition = partition
        self.looked_at = -math.inf
        self.start = 0
        self.hot = HotPages(resources)
        self.has_arrivals = asyncio.Event()
        self._resources = resources
        self._storage = resources.storage
        self._on_growth = on_growth
        self._catalog = OffsetCatalog(self._storage.tiers.catalog.store, partition)
        self._stored: StoredHead | None = None
        self._cold_end = 0
        self._tail: HotLog | None = None
        self._tail_at = EARLIEST  # the head's `stop`, when the tail last gave rows
        self._lock = asyncio.Lock()

    @property
    def has_looked(self) -> bool:
        return self.looked_at > -math.inf

    @property
    def end(self) -> int:
        """Of what this gateway can serve."""
        return self.head.end if self.view.state else self._cold_end

    async def advance(self, *, is_thorough: bool) -> None:
        """Number all that there is. Unless `is_thorough`, only what the broker has pushed."""
        is_quiet = not self.has_arrivals.is_set() and self._tail and self._tail.is_connected
        self.has_arrivals.clear()
        if is_quiet and not is_thorough:
            return None
        async with self._lock:
            while True:
                try:
                    if not is_thorough:
                        return await self._follow(is_thorough=False)
                    await self._look_unless_live()
                    await self._follow(is_thorough=True)
                    return await self._store_progress(factor=2)
                except (_OvertakenError, StaleViewError):
                    is_thorough = True

    async def first(self, test: Callable[[RangeOrPage], bool]) -> OffsetRange | None:
        return await self._first(self.head, test)

    async def fill(self, gap: OffsetRange) -> None:
        """Give offsets to the messages that a repair has brought back."""

        def with_filled(head: OffsetHead, view: View) -> OffsetHead:
            catalog = view.load_catalog(self._storage)
            found = catalog.retry_if_head_changed(
                lambda: list(parts(catalog, (gap.start, gap.stop), self._storage.tiers.pool))
            )
            if (ranges := rules.filled(gap, found)) is None:
                raise rules.MiscountError(self.partition, gap)
            return self._catalog.with_replaced(head, gap, ranges)

        async with self._lock:
            with suppress(_OvertakenError, StaleViewError):
                await self._look()
                if await self.first(lambda each: each.end >= gap.end) == gap:
                    filled = await self._resources.for_store(with_filled, self.head, self.view)
                    self.head = await self._write(filled)

    async def make_room(self) -> None:
        """Give up its place among the topic's consumers, until it next advances."""
        async with self._lock:
            await self._close_tail()

    async def close(self) -> None:
        await self._close_tail()
        await self._store_progress(factor=1)

    async def _store_progress(self, *, factor: int) -> None:
        """If the open ledger's count has grown so much, since the next gateway goes on from it."""
        stored = self._stored.head.open if self._stored else None
        counted = self.head.open if self.has_looked else None
        if stored and counted and counted.taken > factor * stored.taken:
            with suppress(_OvertakenError, OffloaderError):
                self.head = await self._write(self.head)

    async def _look_unless_live(self) -> None:
        """Within the open ledger, messages flow while the store is down."""
        try:
            await self._look()
        except StoreUnavailableError:
            if not self.has_looked or self.view.state is None or self.head.open is None:
                raise
            state = await self._state()
            assert state is not None
            is_listed = state.ledgers[0].id <= self.head.stop.ledger
            if not (is_listed and is_same_partition(self.view.state, state)):
                raise
            self.looked_at = time.monotonic()

    async def _look(self) -> None:
        asked_at, for_store = time.monotonic(), self._resources.for_store
        self._stored = await for_store(self._catalog.load, self._stored)
        view = await self._new_view()
        head = OffsetHead(topic=self._catalog.topic, identity=view.identity)
        if self._stored:
            head = self._stored.head
            head = rules.with_progress(head, self.head) if self.has_looked else head
        head = await self._with_identity(head, view)
        await self._publish(head, view, asked_at)
        if not rules.is_same(head.identity, view.identity):
            return
        head = _closed_if_whole(head, view)
        while True:
            if head is not self.head:
                await self._publish(await self._write(head), view, asked_at)
            if _counted_to(self.head) >= view.cold_end:
                break
            head = await for_store(self._with_cold, self.head, view)
            if head is self.head:
                break
        await self._pass_trimmed(view, asked_at)

    async def _new_view(self) -> View:
        for_store, storage, partition = self._resources.for_store, self._storage, self.partition
        try:
            state = await self._state()
        except UnknownTopicError:
            identity = self._stored.head.identity if self._stored else None
            if view := await for_store(view_of_missing, storage, partition, identity):
                return view
            raise
        former = self.view if self.has_looked else None
        return await for_store(look, storage, partition, state, former)

    async def _state(self) -> PartitionState | None:
        if (broker := self._storage.tiers.broker) is None:
            return None
        return await self._resources.broker_threads.call(broker.admin.state, self.partition)

    async def _with_identity(self, head: OffsetHead, view: View) -> OffsetHead:
        """Only a broker knows which partition is alive. Without one, the later is taken to be."""
        if rules.is_same(head.identity, view.identity) and not _has_started_again(head, view):
            if self._stored and view.identity.is_archived and not head.identity.is_archived:
                return await self._write(head.changed(identity=view.identity))
            return head
        if _has_moved(head, view):
            return await self._write(head.changed(identity=view.identity))
        if view.state is None and not rules.is_later(head.identity, view.identity):
            return head
        head = await self._resources.for_store(self._ended, head, view)
        return await self._write(rules.succeeded(head, view.identity))

    def _ended(self, head: OffsetHead, view: View) -> OffsetHead:
        """Blocks. With what the archive knows of the end of an earlier generation."""
        if head.identity.generation == view.identity.generation:
            return head
        catalog = catalog_of(self._storage, self.partition, head.identity)
        if catalog is None or catalog.head is None:
            return head
        if head.open and head.stop.ledger <= catalog.head.frontier:
            head = self._with_open_closed(head, catalog)
        head = rules.given_up(head, 0)
        has_more = any(each.messages for each in catalog.segments(head.stop.ledger))
        return rules.with_removed(head, LATEST) if has_more else head

    def _with_cold(self, head: OffsetHead, view: View) -> OffsetHead:
        """Blocks. With some more of the archive, or the same head if that has no more."""
        catalog = view.load_catalog(self._storage)

        def step() -> OffsetHead:
            archive = catalog.head
            assert archive is not None
            if head.open:
                return self._with_open_closed(head, catalog)
            if head.end and archive.expired_through >= 0 and head.stop < archive.expired_end:
                return rules.with_removed(head, Position(archive.first_ledger, 0))
            result, deadline = head, time.monotonic() + _STEP_SECONDS
            for part in parts(catalog, (head.stop, LATEST), self._storage.tiers.pool):
                result = rules.with_parts(result, [part])
                if len(result.recent) > 2 * PAGE_RANGES or time.monotonic() > deadline:
                    break
            return result

        return catalog.retry_if_head_changed(step)

    def _with_open_closed(self, head: OffsetHead, catalog: PartitionCatalog) -> OffsetHead:
        archive, ledger = catalog.head, head.stop.ledger
        assert archive is not None
        if ledger > archive.expired_through or ledger < archive.start:
            span = Position(ledger, 0), Position(ledger + 1, 0)
            found = list(parts(catalog, span, self._storage.tiers.pool))
            return rules.closed_as(head, found) if found else rules.given_up(head, 0)
        if head.stop >= archive.expired_end:
            return rules.closed(head)
        return rules.with_removed(rules.given_up(head, 0), Position(archive.first_ledger, 0))

    async def _pass_trimmed(self, view: View, asked_at: float) -> None:
        """Go on at the broker's oldest ledger, unless a run has yet to record a gap before it."""
        position = max(self.head.stop, view.cold_end)
        if view.state is None or position >= view.hot_start:
            return
        if view.is_covered:
            await self._resources.for_store(view.require_no_gap, self._storage, position)
        if self.head.open:
            head = rules.given_up(self.head, now_millis())
            await self._publish(await self._write(head), view, asked_at)

    async def _publish(self, head: OffsetHead, view: View, asked_at: float) -> None:
        is_ours = rules.is_same(head.identity, view.identity)
        start = await self._offset_at(head, view.first) if is_ours else head.base
        if view.state is None:
            end = await self._offset_at(head, view.cold_end) if is_ours else start
            self._cold_end = max(start, end)
        if self.has_looked and (head.base, view.source) != (self.head.base, self.view.source):
            await self._close_tail()
            self.hot = HotPages(self._resources)
        self.head, self.view, self.start, self.looked_at = head, view, start, asked_at
        self._on_growth()

    async def _offset_at(self, head: OffsetHead, position: Position) -> int:
        found = await self._first(head, lambda each: each.stop > position)
        return found.base if found else head.end

    async def _first(
        self, head: OffsetHead, test: Callable[[RangeOrPage], bool]
    ) -> OffsetRange | None:
        if any(map(test, head.pages)):
            found = await self._resources.for_store(self._catalog.first, head, test)
        else:
            found = self._catalog.first(head, test)
        return found or (head.open if head.open and test(head.open) else None)

    async def _write(self, head: OffsetHead) -> OffsetHead:
        stored = await self._resources.for_store(self._catalog.write, head, self._stored)
        if stored is None:
            raise _OvertakenError
        self._stored = stored
        return stored.head

    async def _follow(self, *, is_thorough: bool) -> None:
        view = self.view
        if view.state is None:
            return
        if self._tail is None or self._tail_at != self.head.stop:
            if not is_thorough:  # Only a whole look proves that nothing lies before the new tail.
                raise StaleViewError(f"{self.partition} has changed meanwhile.")
            await self._close_tail()
            self._tail_at = self.head.stop
            start = self.head.stop
            if self.head.open is None:
                start = max(start, view.cold_end, view.hot_start)
            self._tail = HotLog(self._resources, view.state, start)
        batches = self._tail.pages(is_thorough=is_thorough)
        look_at = time.monotonic() + TRUST_SECONDS
        try:
            while pages := await self._resources.broker_threads.call(next, batches, None):
                for page in pages:
                    await self._add(page)
                if time.monotonic() > look_at:  # so that consumers need not await the end
                    await self._look_unless_live()
                    look_at = time.monotonic() + TRUST_SECONDS
                    if self._tail is None or self._tail_at != self.head.stop:
                        raise _OvertakenError
        except Exception:
            await self._close_tail()
            raise
        self._tail.announce_to(self.has_arrivals)
        if is_thorough:  # With nothing to read, it gave the broker no permits. A poll does.
            self.has_arrivals.set()

    async def _add(self, page: RowPage) -> None:
        taken = int(offset_counts(page.rows).sum())
        if whole_entries(page.rows):  # KoP's are inflated, which can take long.
            latest = await asyncio.to_thread(latest_time, page.rows)
        else:
            latest = latest_time(page.rows)
        head = rules.with_hot(self.head, page.stop, taken, latest)
        if (reserved := rules.with_reserve(head)) is not head:
            try:
                head = await self._write(reserved)
            except StoreUnavailableError:
                assert head.open is not None
                if head.end > head.open.end or head.open.base == head.open.end:
                    raise
        self.hot.keep(page, is_live=True)
        self.hot.add_mark(Mark(head.end - taken, page.start))
        self.head, self._tail_at = head, head.stop
        self._on_growth()

    async def _close_tail(self) -> None:
        tail, self._tail = self._tail, None
        if tail:
            await self._resources.broker_threads.call(tail.close)


def _counted_to(head: OffsetHead) -> Position:
    return head.open.start if head.open else head.stop


def _has_started_again(head: OffsetHead, view: View) -> bool:
    """A rebuilt cluster uses ledger ids again, and with etcd no creation time tells of it."""
    if view.state is None or head.stop == EARLIEST:
        return False
    last = view.state.ledgers[-1]
    return not head.identity.is_archived and Position(last.id + 1, 0) < head.stop


def _has_moved(head: OffsetHead, view: View) -> bool:
    """Moving a cluster's metadata makes a topic seem younger than a ledger that it has closed."""
    state = view.state
    if state is None or head.identity.is_archived or _has_started_again(head, view):
        return False
    return any(
        each.closed_at and each.closed_at < state.created_at - CLOCK_SKEW_MILLIS
        for each in state.ledgers
        if Position(each.id, 0) < head.stop
    )


def _closed_if_whole(head: OffsetHead, view: View) -> OffsetHead:
    """A ledger that is closed while it is still listed needs no reserve when it goes."""
    for ledger in view.state.ledgers[:-1] if view.state and head.open else ():
        if head.stop == Position(ledger.id, ledger.entries):
            return rules.closed(head)
    return head
