"""One reader's view of what the bucket has of one generation of one partition.

It holds a place, and no entries: those are in the cache, for all to share.
"""

import time
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from offloader.catalog import Head, PartitionCatalog, Segment
from offloader.errors import CorruptArchiveError
from offloader.gateway.cold.loader import Pace
from offloader.gateway.cold.log import require_passable
from offloader.gateway.cold.pages import Page, metadata_of
from offloader.gateway.cold.row_groups import PAGE_BYTES, RowGroup
from offloader.gateway.services import Services
from offloader.positions import Position
from offloader.reading.boundary import Fate, archived_spans
from offloader.reading.source import Source
from offloader.segment.writer import ROW_GROUP_SIZE

# What is removed from the bucket is served from the cache for no longer than this.
_TRUST_SECONDS = 5.0
_READ_AHEAD_SECONDS = 2.0
_MOST_GROUPS_AHEAD = 3


class _Route(NamedTuple):
    """From `start` to `first` there is nothing to send. From there to `stop`, segments have all."""

    head: Head
    start: Position
    first: Position
    stop: Position


class _Outlook(NamedTuple):
    catalog: PartitionCatalog
    route: _Route
    segments: list[Segment]  # the next few on the route
    checked_at: float


class _Place(NamedTuple):
    group: RowGroup
    start: Position  # of the part of it that the reader may be sent
    stop: Position
    trusted_until: float


class Segments:
    def __init__(self, services: Services, source: Source) -> None:
        self.source = source
        self._bucket = services.archive.threads
        self._shared = services.heads.of(source.partition, source.number)
        self._loader = services.loader
        self._cache = services.loader.cache
        self._pace = Pace()
        self._route: _Route | None = None
        self._place: _Place | None = None
        self._page_key: tuple[str, int] | None = None
        self._last: tuple[object, Position | None] = None, None

    def head(self) -> Head | None:
        """As it is now. Blocks."""
        with self._shared.checked() as catalog:
            return catalog.head

    def cached(self, position: Position) -> Page | None:
        place = self._place
        if place is None or not place.start <= position < place.stop:
            return None
        page: Page | None = self._cache.get(place.group.page_key(position.entry))
        if page is None or time.monotonic() > place.trusted_until:
            return None
        if page.start < place.start or page.stop > place.stop:
            return None
        self._note_reached(place.group, page)
        return page

    async def page(self, start: Position) -> Page | None:
        """The one that has `start`, or None past the frontier. A gap or damage is an error."""
        self._note_pace(PAGE_BYTES)
        while outlook := await self._bucket.call(self._look_from, start):
            try:
                return await self._page_in(outlook, start)
            except CorruptArchiveError:
                # Expiry or a repair may have changed the object since the head was checked.
                if await self._bucket.call(self.head) == outlook.route.head:
                    raise
        return None

    async def last(self) -> Position | None:
        """The last message."""
        if (head := await self._bucket.call(self.head)) is None:
            return None
        # Clients poll for it, and finding it takes a read of the last segment.
        version = head.frontier, head.expired_through
        if self._last[0] != version:
            self._last = version, await self._find_last()
        return self._last[1]

    def close(self) -> None:
        """What it had in the cache is then the first to make room."""
        self._move_to(None)

    def _look_from(self, start: Position) -> _Outlook | None:
        with self._shared.checked(max_age_seconds=_TRUST_SECONDS / 2) as catalog:
            if catalog.head is None:
                return None
            route = self._route
            if not (route and route.head is catalog.head and route.start <= start < route.stop):
                self._route = route = _route_from(catalog, start)
            if route.stop <= start:
                return None
            first, stop = max(start, route.first), route.stop
            listed = catalog.segments(first.ledger) if first < stop else ()
            on_route = takewhile(lambda each: Position(each.ledger, 0) < stop, listed)
            segments = islice((each for each in on_route if each.messages), _MOST_GROUPS_AHEAD + 2)
            return _Outlook(catalog, route, list(segments), self._shared.checked_at)

    async def _page_in(self, outlook: _Outlook, start: Position) -> Page:
        route, first = outlook.route, max(start, outlook.route.first)
        for count, segment in enumerate(outlook.segments, 1):
            opened = await self._loader.open(outlook.catalog, segment)
            if not (groups := opened.groups_from(first)):
                continue
            group, first = groups[0], max(first, groups[0].start)
            if first >= route.stop:
                break
            # Only a gap inside the ledger can make the route take less than all of it.
            low = max(group.start, route.first) if segment.partial_gap else group.start
            high = min(group.stop, route.stop)
            self._move_to(_Place(group, low, high, outlook.checked_at + _TRUST_SECONDS))
            self._read_ahead(outlook.catalog, segment, groups, outlook.segments[count:])
            page = await self._loader.page(opened, group, first.entry, self._pace)
            self._note_reached(group, page)
            page = page.within(max(page.start, low), min(page.stop, high))
            return page.within(min(start, page.start), page.stop)
        return Page(start, route.stop)

    def _read_ahead(
        self,
        catalog: PartitionCatalog,
        segment: Segment,
        groups: list[RowGroup],
        later: list[Segment],
    ) -> None:
        """As far as the reader will soon get, if its share of the cache has room for that."""
        share = self._loader.share_of(self._pace)
        room = min(share - groups[0].size, self._pace.now * _READ_AHEAD_SECONDS)
        ahead = [(segment, group.number, group.size) for group in groups[1:]]
        ahead += [(each, 0, min(each.ledger_size, ROW_GROUP_SIZE)) for each in later]
        for its_segment, number, size in ahead[:_MOST_GROUPS_AHEAD]:
            if (room := room - size) < 0:
                return
            load = partial(self._load_group, catalog, its_segment, number)
            self._loader.start(("ahead", its_segment.checksum, number), load)

    async def _load_group(self, catalog: PartitionCatalog, segment: Segment, number: int) -> None:
        opened = await self._loader.open(catalog, segment)
        group = opened.groups[number]
        await self._loader.page(opened, group, group.start.entry, self._pace)

    def _move_to(self, place: _Place | None) -> None:
        left, self._place = self._place and self._place.group, place
        group = place.group if place else None
        if left is None or left == group:
            return
        for entry in left.page_starts:
            self._cache.note_passed(left.page_key(entry))
        if group is None or group.stored_key != left.stored_key:
            self._cache.note_passed(left.stored_key)
        if group is None or group.checksum != left.checksum:
            self._cache.note_passed(left.checksum)

    def _note_reached(self, group: RowGroup, page: Page) -> None:
        if (key := group.page_key(page.start.entry)) != self._page_key:
            self._cache.note_passed(self._page_key)
            self._page_key = key
            self._note_pace(page.size)
            # These are still in use, though another reader may have passed them.
            self._cache.get(group.stored_key)
            self._cache.get(group.checksum)

    def _note_pace(self, size: int) -> None:
        self._pace.add(size)
        self._loader.pace.add(size)

    async def _find_last(self) -> Position | None:
        catalog, segment = await self._bucket.call(self._last_segment)
        if segment is None:
            return None
        opened = await self._loader.open(catalog, segment)
        with self._loader.forgetting_on_failure(segment.checksum):
            last = await self._bucket.call(opened.last_position)
        if last.batch >= 0:
            return last
        # A batch that is kept whole, as an encrypted one is, has only one row.
        page = await self.page(last)
        if page is None or not (indexes := page.indexes((last, last.next_entry()))):
            return None  # It has expired meanwhile, and so has all before it.
        is_batch = metadata_of(page.entries[indexes.start].data).HasField("num_messages_in_batch")
        return last._replace(batch=page.messages(indexes) - 1) if is_batch else last

    def _last_segment(self) -> tuple[PartitionCatalog, Segment | None]:
        with self._shared.checked(max_age_seconds=_TRUST_SECONDS) as catalog:
            return catalog, next(
                (each for each in catalog.newest_segments() if each.messages), None
            )


def _route_from(catalog: PartitionCatalog, start: Position) -> _Route:
    head = catalog.head
    assert head is not None
    first = max(start, Position(head.first_ledger, 0))
    for span in archived_spans(catalog, start):
        if span.fate is Fate.COLD:
            return _Route(head, start, first, span.stop)
        if span.gap and first > start:
            break  # Its subscription may end before it gets there.
        require_passable(catalog.partition, span)
        first = span.stop
    return _Route(head, start, first, first)
