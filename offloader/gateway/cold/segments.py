"""What the bucket has of one generation of one partition. Every call blocks."""

from dataclasses import replace

from offloader.catalog import Head, PartitionCatalog
from offloader.gateway.cold.feeds import Feeds
from offloader.gateway.cold.log import ColdLog
from offloader.gateway.cold.pages import Page, metadata_of, page_of
from offloader.positions import EARLIEST, Position
from offloader.reading.rows import Selection, position_at, published_within
from offloader.reading.source import Source, Tiers
from offloader.segment import POSITION_COLUMNS

_TIMED_COLUMNS = (*POSITION_COLUMNS, "__publishTime")
_PAGE_BYTES = 1 << 20


class Segments:
    def __init__(self, tiers: Tiers, feeds: Feeds, source: Source) -> None:
        self.source = source
        self._tiers = replace(tiers, broker=None)
        self._feeds = feeds
        self._last: tuple[object, Position | None] = None, None

    def head(self) -> Head | None:
        return self._catalog().head

    def page(self, start: Position, stop: Position) -> Page | None:
        """The one that has `start`, or None past the frontier. A gap or damage is an error."""
        entries, end = self._feeds.read(self.source, start, stop, _PAGE_BYTES)
        if entries:
            return page_of(start, entries)
        return Page(start, end) if end > start else None

    def find_time(self, instant: int, start: Position = EARLIEST) -> tuple[Position, bool]:
        """The first entry that was published at or after `instant`, else where the search ended."""
        selection = Selection(since=instant, columns=_TIMED_COLUMNS)
        log = ColdLog(self._tiers, self.source, start, selection)
        for rows in log.read():
            if (reached := published_within(rows, instant, None)).any():
                return position_at(rows, int(reached.argmax()))._replace(batch=-1), True
        return log.position, False

    def last(self) -> Position | None:
        """The last message."""
        catalog = self._catalog()
        if (head := catalog.head) is None:
            return None
        # Clients poll for it, and finding it takes a read of the last segment.
        version = head.frontier, head.expired_through
        if self._last[0] != version:
            self._last = version, self._find_last(catalog)
        return self._last[1]

    def _catalog(self) -> PartitionCatalog:
        return self._tiers.catalog.partition(self.source.partition, self.source.number)

    def _find_last(self, catalog: PartitionCatalog) -> Position | None:
        last = catalog.last_message()
        if last is None or last.batch >= 0:
            return last
        # A batch that is kept whole, as an encrypted one is, has only one row.
        span = last, last.next_entry()
        page = self.page(*span)
        assert page is not None
        indexes = page.indexes(span)
        is_batch = metadata_of(page.entries[indexes.start].data).HasField("num_messages_in_batch")
        return last._replace(batch=page.messages(indexes) - 1) if is_batch else last
