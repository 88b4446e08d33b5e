"""One reader's way through the segments of one generation of one partition.

It keeps a position, and no pages: those are in the cache, for all to share.
"""

import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple, TypeVar

from offloader.catalog import Head
from offloader.errors import CorruptArchiveError
from offloader.gateway.cold.extents import Extent, Stretch, extent_from
from offloader.gateway.cold.loader import Pace
from offloader.gateway.cold.pages import EntryPage, Page, PageKind, metadata_of
from offloader.gateway.cold.row_groups import PAGE_BYTES, RowGroup
from offloader.gateway.cold.storage import Storage
from offloader.positions import Position
from offloader.reading.last_message import last_cold_message
from offloader.reading.tiers import PartitionSource
from offloader.segment.writer import ROW_GROUP_SIZE

T = TypeVar("T")

# What is removed from the bucket, or erased, is served from the cache for no longer than this.
TRUST_SECONDS = 5.0
_READ_AHEAD_SECONDS = 2.0
_MOST_GROUPS_AHEAD = 3


class _CurrentGroup(NamedTuple):
    """The row group that the reader is in."""

    kind: PageKind
    object_key: tuple[str, str]
    group: RowGroup
    start: Position  # of the part of it that the reader may be sent
    stop: Position
    trusted_until: float


class PageReader:
    def __init__(self, storage: Storage, source: PartitionSource) -> None:
        self.source = source
        self.last_erasure = ""
        self._storage = storage
        self._bucket = storage.bucket_threads
        self._shared = storage.shared_catalog(source)
        self._loader = storage.loader
        self._cache = storage.loader.cache
        self._pace = Pace()
        self._extent: Extent | None = None
        self._current: _CurrentGroup | None = None
        self._page_key: Hashable = None

    def head(self) -> Head | None:
        """The head as it is now. Blocks."""
        with self._shared.checked() as catalog:
            return catalog.head

    def head_to_judge(self, end: Position, oldest: int) -> Head | None:
        """Blocks. For telling what became of all from `end` to the broker's oldest ledger."""
        with self._shared.checked() as catalog:
            is_past = catalog.head and catalog.head.frontier < end.ledger < oldest
            return catalog.observed_head(oldest) if is_past else catalog.head

    def cached(self, kind: type[Page], position: Position) -> Page | None:
        current = self._current
        if current is None or not current.start <= position < current.stop:
            return None
        page: Page | None = self._cache.get(current.group.page_key(kind, position))
        if page is None or time.monotonic() > current.trusted_until:
            return None
        if page.start < current.start or page.stop > current.stop:
            return None
        self._note_reached(current, page)
        return page

    async def page(self, kind: type[Page], start: Position) -> Page | None:
        """The page that has `start`, or None past the frontier. A gap or damage is an error."""
        self._note_pace(kind.STRIDE * PAGE_BYTES)
        return await self._despite_rewrites(partial(self._page, kind, start))

    async def last(self) -> Position | None:
        """The last message that is not erased."""
        if (head := await self._bucket.call(self.head)) is None:
            return None
        # Clients poll for it, and finding it takes a read of the last segment.
        version, last = self._shared.last_message
        if version != (head.pages, head.recent):
            last = await self._despite_rewrites(self._find_last)
            self._shared.last_message = (head.pages, head.recent), last
        return last

    def close(self) -> None:
        """What it had in the cache is then the first to make room."""
        self._move_to(None)

    async def _despite_rewrites(self, read: Callable[[], Awaitable[T]]) -> T:
        """A rewrite, expiry or a repair may have changed an object since the head was checked."""
        while True:
            head = self._shared.catalog.head
            try:
                return await read()
            except CorruptArchiveError:
                if await self._bucket.call(self.head) == head:
                    raise

    def _extent_from(self, start: Position) -> tuple[Extent | None, float]:
        """With the time until which it may be trusted."""
        with self._shared.checked(max_age_seconds=TRUST_SECONDS / 2) as catalog:
            self._extent = extent_from(catalog, start, self._extent) if catalog.head else None
            return self._extent, self._shared.checked_at + TRUST_SECONDS

    async def _page(self, kind: type[Page], start: Position) -> Page | None:
        extent, trusted_until = await self._bucket.call(self._extent_from, start)
        if extent is None or extent.stop <= start:
            return None
        for count, stretch in enumerate(extent.stretches, 1):
            opened = await self._loader.open(self._shared.catalog, stretch.segment)
            first = max(start, extent.first, stretch.start)
            if not (groups := opened.groups_within(first, stretch.stop)):
                continue
            group = groups[0]
            low, high = max(group.start, stretch.start), min(group.stop, stretch.stop)
            current = _CurrentGroup(kind, opened.key, group, low, high, trusted_until)
            self._move_to(current)
            self.last_erasure = extent.head.last_erasure
            self._read_ahead(kind, stretch, groups, extent.stretches[count:])
            page = await self._loader.page(kind, opened, group, max(first, low), self._pace)
            self._note_reached(current, page)
            page = page.within(max(page.start, low), min(page.stop, high))
            return page.within(min(start, page.start), page.stop)
        return kind(start, extent.stretches[-1].stop if extent.stretches else extent.stop)

    def _read_ahead(
        self, kind: type[Page], stretch: Stretch, groups: list[RowGroup], later: Sequence[Stretch]
    ) -> None:
        """As far as the reader will soon get, if its share of the cache has room for that."""
        share = self._loader.share_of(self._pace)
        room = min(share - groups[0].size, self._pace.now * _READ_AHEAD_SECONDS)
        ahead = [(stretch, group.start, group.size) for group in groups[1:]]
        ahead += [(each, each.start, min(each.size, ROW_GROUP_SIZE)) for each in later]
        for its_stretch, start, size in ahead[:_MOST_GROUPS_AHEAD]:
            if (room := room - size) < 0:
                return
            load = partial(self._load_group, kind, its_stretch, start)
            key = "ahead", kind.__name__, its_stretch.segment.checksum, start
            self._loader.start(key, load)

    async def _load_group(self, kind: type[Page], stretch: Stretch, start: Position) -> None:
        opened = await self._loader.open(self._shared.catalog, stretch.segment)
        for group in opened.groups_within(start, stretch.stop)[:1]:
            await self._loader.page(kind, opened, group, max(start, group.start), self._pace)

    def _move_to(self, current: _CurrentGroup | None) -> None:
        left, self._current = self._current, current
        if left is None:
            return
        if current is None or current.group != left.group:
            for start in left.group.bounds[: -1 : left.kind.STRIDE]:
                self._cache.note_passed(left.group.page_key(left.kind, start))
        if current is None or current.group.stored_key != left.group.stored_key:
            self._cache.note_passed(left.group.stored_key)
        if current is None or current.object_key != left.object_key:
            self._cache.note_passed(left.object_key)

    def _note_reached(self, current: _CurrentGroup, page: Page) -> None:
        if (key := current.group.page_key(current.kind, page.start)) != self._page_key:
            self._cache.note_passed(self._page_key)
            self._page_key = key
            self._note_pace(page.size)
            # These are still in use, though another reader may have passed them.
            self._cache.get(current.group.stored_key)
            self._cache.get(current.object_key)

    def _note_pace(self, size: int) -> None:
        self._pace.add(size)
        self._loader.pace.add(size)

    async def _find_last(self) -> Position | None:
        last = await self._bucket.call(self._last_row)
        if last is None or last.batch >= 0:
            return last
        # A batch that is kept whole, as an encrypted one is, has only one row.
        with closing(PageReader(self._storage, self.source)) as aside:
            page = await aside.page(EntryPage, last)
        if page is None or not (indexes := page.indexes((last, last.next_entry()))):
            return await self._bucket.call(self._last_row)  # It has gone meanwhile.
        is_batch = metadata_of(page.entries[indexes.start].data).HasField("num_messages_in_batch")
        return last._replace(batch=page.messages(indexes) - 1) if is_batch else last

    def _last_row(self) -> Position | None:
        with self._shared.checked(max_age_seconds=TRUST_SECONDS) as catalog:
            return last_cold_message(catalog)
