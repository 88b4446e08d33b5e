"""One partition's history: what the broker has deleted, and what the bucket has in its place."""

from functools import partial

from offloader.broker import PartitionState
from offloader.catalog import Head, generation_of
from offloader.catalog.identity import is_same_partition
from offloader.errors import AccessDeniedError, OffloaderError, UnknownTopicError
from offloader.gateway.cold.hot_ledgers import HotLedgers
from offloader.gateway.cold.log import unrecorded_gap_error
from offloader.gateway.cold.pages import Chunk, Page
from offloader.gateway.cold.segments import Segments
from offloader.gateway.cold.split_chunks import HotChunks, find_hot_chunks
from offloader.gateway.cold.times import find_time
from offloader.gateway.services import Services
from offloader.positions import EARLIEST, Position, Span
from offloader.reading.boundary import unrecorded_gap
from offloader.reading.source import Source
from offloader.topics import Topic


class NotAllowedError(OffloaderError):
    """The history cannot be served as a broker would serve it. The message is fit for clients."""


class History:
    """Of the generation that `look`, which must come first, finds alive."""

    def __init__(self, services: Services, partition: Topic) -> None:
        self.partition = partition
        self.edge = EARLIEST
        """Where the broker's part begins, as last seen."""
        self._services = services
        self._archive = services.archive
        self._bucket = services.archive.threads
        self._broker = broker = services.tiers.broker
        self._hot = (
            HotLedgers(broker, services.admin, partition, services.states) if broker else None
        )
        self._segments: Segments | None = None
        self._chunks_checked_at: Position | None = None  # the end of a page
        self._hot_chunks: tuple[Position | None, HotChunks] = None, {}

    @property
    def state(self) -> PartitionState | None:
        return self._hot.state if self._hot else None

    @property
    def generation(self) -> int | None:
        """Known once `is_archived` has said so."""
        return self._segments.source.generation if self._segments else None

    async def look(self, *, max_age_millis: int = 0) -> Position:
        """Find the edge anew."""
        if self._hot is None:
            head = await self.head()
            self.edge = Position(head.frontier + 1, 0) if head else EARLIEST
            return self.edge
        earlier = self._hot.state
        try:
            await self._hot.look(max_age_millis=max_age_millis)
        except AccessDeniedError as refusal:
            await self.excuse(refusal)
        if earlier and self.state and not is_same_partition(earlier, self.state):
            try:
                await self._bucket.call(self._require_same_generation, earlier, self.state)
            except BaseException:
                self._hot.state = earlier
                raise
        self.edge = self._hot.edge
        return self.edge

    async def excuse(self, refusal: AccessDeniedError) -> None:
        """Raises it, unless the topic is not offloaded: on those, our role need have no rights."""
        if await self.is_archived():
            raise refusal

    async def is_archived(self, start: Position = EARLIEST) -> bool:
        """Whether the bucket has this generation. `start` is the oldest position that matters."""
        if self._segments is not None:
            return True
        if self._seems_unarchived(start):
            return bool(await self._archive.unless_down(self._find_generation))
        return await self._bucket.call(self._find_generation)

    async def head(self) -> Head | None:
        if not await self.is_archived() or self._segments is None:
            return None
        return await self._bucket.call(self._segments.head)

    def hole_after(self, ledger: int) -> Span | None:
        """From the end of a ledger that the broker has closed to the start of its next."""
        return self._hot.hole_after(ledger) if self._hot else None

    def cached(self, position: Position, *, routed: bool) -> Page | None:
        """What `page` would give, if that takes no waiting."""
        page = self._segments.cached(position) if self._segments else None
        if page and routed and page.has_chunks and page.stop != self._chunks_checked_at:
            return None
        return page

    async def page(self, start: Position, stop: Position, *, routed: bool) -> Page:
        """The one that has `start`. It may reach past `stop`, up to which the broker has nothing.

        A gap or damage is an error, never a hole. With `routed`, its routings are ready.
        """
        if not await self.is_archived(start) or self._segments is None:
            return Page(start, stop, is_archived=False)
        while (page := await self._segments.page(start)) is None:
            if not await self._has_grown_over(start):
                return Page(start, stop)
        if routed and page.has_chunks:
            await self._find_hot_chunks()
            self._chunks_checked_at = page.stop
        return page

    def close(self) -> None:
        """Its pages then make room in the cache before those that others are reading."""
        if self._segments:
            self._segments.close()

    def hot_chunks(self, chunk: Chunk) -> Page | None:
        """The rest of its message, if this is the last of its chunks that is cold."""
        return self._hot_chunks[1].get((chunk.message, chunk.number))

    async def find_time(self, instant: int) -> Position | None:
        """The first cold entry, in log order, whose time is `instant` or later."""
        if not await self.is_archived() or self._segments is None:
            return None
        search = partial(find_time, self._services.tiers, self._segments.source, instant)
        while True:
            position, is_found = await self._bucket.call(search)
            if is_found:
                return position
            if not await self._has_grown_over(position):
                return None

    async def last(self) -> Position | None:
        """The last cold message."""
        if not await self.is_archived() or self._segments is None:
            return None
        return await self._segments.last()

    async def last_instead_of(self, on_broker: Position) -> Position | None:
        """The last message, given the broker's. None if that one stands."""
        if on_broker.entry >= 0:
            return None
        if self.state is None:  # A subscription with no cold backlog has had no need to.
            await self.look()
        return await self.last()

    def _seems_unarchived(self, start: Position) -> bool:
        """Whether there is evidence enough to go on while the store is down."""
        if self.state and self.state.has_every_ledger:
            return True
        if self._hot is None or self._archive.was_listed(self.partition):
            return False
        if self._hot.has_subscription(self._archive.hold_suffix):
            return False
        # With no hold, a ledger that went as soon as it closed cannot have been copied.
        return self._archive.has_recent_listing or self._hot.was_last_seen_open(start.ledger)

    def _find_generation(self) -> bool:
        self._archive.require()
        catalog, state = self._archive.catalog, self.state
        if self._broker and state:
            found = generation_of(catalog, self._broker, state)
        else:
            record = catalog.topic(self.partition)
            found = record.newest if record else None
            if self._broker:
                return found is not None  # It would not tell us which generation is alive.
        if found:
            source = Source(self.partition, found.number, None)
            self._segments = Segments(self._services, source)
        return found is not None

    def _require_same_generation(self, earlier: PartitionState, state: PartitionState) -> None:
        assert self._broker is not None
        if self._segments is None and state.created_at == earlier.created_at:
            return
        source = Source(self.partition, self.generation, earlier.created_at)
        if not source.is_still(state, self._archive.catalog, self._broker):
            raise UnknownTopicError(f"{self.partition} was deleted and made again.")

    async def _has_grown_over(self, end: Position) -> bool:
        """Whether the catalog now goes past `end`. If not, the broker must have the rest."""
        if self._broker is None:
            return False
        await self.look()
        if (head := await self.head()) is None or self.state is None:
            return False
        if end.ledger <= head.frontier:
            return True
        if head.uncovered_since is not None:
            return False  # Only retention has a say in what follows the archive.
        find_gap = partial(unrecorded_gap, self._broker, head, self.state, end)
        if gap := await self._services.admin.call(find_gap):
            raise unrecorded_gap_error(self.partition, gap)
        return False

    async def _find_hot_chunks(self) -> None:
        if self._broker is not None and self._hot_chunks[0] != (edge := await self.look()):
            found = await self._bucket.call(find_hot_chunks, self._broker, self.partition)
            self._hot_chunks = edge, found
