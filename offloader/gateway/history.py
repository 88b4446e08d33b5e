"""What the broker has deleted of one partition, and what the bucket has in its place."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from offloader.broker import Broker, PartitionState
from offloader.catalog import PartitionCatalog, generation_of
from offloader.catalog.identity import is_same_partition
from offloader.errors import AccessDeniedError, GapError, UnknownTopicError
from offloader.gateway.feeds import ColdLog, Feeds
from offloader.gateway.pages import Page, empty_page, metadata_of, page_of
from offloader.gateway.split_chunks import HotChunks, find_hot_chunks, with_hot_chunks
from offloader.positions import EARLIEST, Position
from offloader.reading.boundary import unrecorded_gap
from offloader.reading.rows import Selection, position_at, published_within
from offloader.reading.source import Source, Tiers
from offloader.segment import POSITION_COLUMNS
from offloader.topics import Topic

_TIMED_COLUMNS = (*POSITION_COLUMNS, "__publishTime")


class History:
    """Of the generation that `edge`, which must come first, finds alive. Every call blocks."""

    def __init__(self, tiers: Tiers, feeds: Feeds, partition: Topic) -> None:
        self._catalog = tiers.catalog
        self._broker = tiers.broker
        self._cold = replace(tiers, broker=None)
        self._feeds = feeds
        self._partition = partition
        self._state: PartitionState | None = None
        self._generation: int | None = None
        self._hot_chunks: tuple[Position | None, HotChunks] = None, {}
        self._last: tuple[object, Position | None] = None, None

    def edge(self) -> Position:
        """Where the broker's part begins."""
        if self._broker is None:
            catalog = self._load_catalog()
            return Position(catalog.head.frontier + 1, 0) if catalog and catalog.head else EARLIEST
        with self.unless_unarchived():
            # Not the stored list of ledgers: a broker moves its readers before it writes that.
            state = self._broker.admin.state(self._partition)
            self._check_identity(self._broker, state)
            return Position(state.ledgers[0].id, 0)
        return EARLIEST

    def is_compacted(self) -> bool:
        if self._broker is not None:
            with self.unless_unarchived():
                return self._broker.admin.state(self._partition).compacted_through is not None
        return False

    @contextmanager
    def unless_unarchived(self) -> Iterator[None]:
        """Our role need have no rights on a topic that is not offloaded."""
        try:
            yield
        except AccessDeniedError:
            if self._catalog.topic(self._partition) is not None:
                raise

    def page(self, start: Position, stop: Position, size: int, *, routed: bool) -> Page:
        """The first entries of [start, stop). A gap or damage is an error, never a hole."""
        source = self._source()
        if source is None:
            return empty_page(start, stop, is_archived=False)
        entries, end = self._feeds.read(source, start, stop, size)
        if entries:
            return self._with_hot_chunks(page_of(start, entries, routed=routed))
        if end > start:
            return empty_page(start, min(end, stop))
        return empty_page(start, start if self._has_grown_over(start) else stop)

    def find_time(self, instant: int) -> Position | None:
        """The first cold entry, in log order, that was published at or after `instant`."""
        if (source := self._source()) is None:
            return None
        selection = Selection(since=instant, columns=_TIMED_COLUMNS)
        log = ColdLog(self._cold, source, EARLIEST, selection)
        while True:
            for rows in log.read():
                if (reached := published_within(rows, instant, None)).any():
                    return position_at(rows, int(reached.argmax()))._replace(batch=-1)
            if not self._has_grown_over(log.position):
                return None

    def last(self) -> Position | None:
        """The last cold message."""
        catalog = self._load_catalog()
        if catalog is None or (head := catalog.head) is None:
            return None
        # Clients poll for it, and finding it takes a read of the last segment.
        version = head.frontier, head.expired_through
        if self._last[0] != version:
            self._last = version, self._find_last(catalog)
        return self._last[1]

    def _with_hot_chunks(self, page: Page) -> Page:
        if self._broker is None or not any(entry.routing.chunked for entry in page.entries):
            return page
        edge = self.edge()
        if self._hot_chunks[0] != edge:
            self._hot_chunks = edge, find_hot_chunks(self._broker, self._partition)
        return with_hot_chunks(page, self._hot_chunks[1])

    def _find_last(self, catalog: PartitionCatalog) -> Position | None:
        last = catalog.last_message()
        if last is None or last.batch >= 0:
            return last
        # A batch that is kept whole, as an encrypted one is, has only one row.
        entry = self.page(last, last.next_entry(), 0, routed=False).entries[0]
        is_batch = metadata_of(entry.data).HasField("num_messages_in_batch")
        return last._replace(batch=entry.messages - 1) if is_batch else last

    def _has_grown_over(self, end: Position) -> bool:
        """Whether the catalog now goes past `end`. If not, the broker must have the rest."""
        if self._broker is None:
            return False
        state = self._broker.admin.state(self._partition)
        self._check_identity(self._broker, state)
        catalog = self._load_catalog()
        if catalog is None or (head := catalog.head) is None:
            return False
        if end.ledger <= head.frontier:
            return True
        if gap := unrecorded_gap(self._broker, head, state, end):
            raise GapError(
                f"{self._partition} has a gap: {gap}. To read on past it, {ColdLog.way_past_a_gap}."
            )
        return False

    def _check_identity(self, broker: Broker, state: PartitionState) -> None:
        if self._state and not is_same_partition(self._state, state):
            source = Source(self._partition, self._generation, self._state.created_at)
            is_unarchived = self._generation is None and state.created_at == source.created_at
            if not (is_unarchived or source.is_still(state, self._catalog, broker)):
                raise UnknownTopicError(f"{self._partition} was deleted and made again.")
        self._state = state

    def _load_catalog(self) -> PartitionCatalog | None:
        source = self._source()
        return source.find_catalog(self._catalog) if source else None

    def _source(self) -> Source | None:
        if self._generation is None:
            if self._broker is None:
                record = self._catalog.topic(self._partition)
                self._generation = record.newest.number if record else None
            elif self._state is not None:
                alive = generation_of(self._catalog, self._broker, self._state)
                self._generation = alive.number if alive else None
        return None if self._generation is None else Source(self._partition, self._generation, None)
