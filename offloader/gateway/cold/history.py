"""One partition's history: what the broker has deleted, and what the bucket has in its place."""

from bisect import bisect_left
from collections.abc import Callable
from operator import attrgetter
from typing import TypeVar

from offloader.broker import Broker, PartitionState
from offloader.catalog import Head, PartitionCatalog, generation_of
from offloader.catalog.identity import is_same_partition
from offloader.errors import AccessDeniedError, OffloaderError, UnknownTopicError
from offloader.gateway.cold.gaps import unrecorded_gap_error
from offloader.gateway.cold.page_reader import PageReader
from offloader.gateway.cold.pages import ChunkId, EntryPage
from offloader.gateway.cold.split_chunks import HotChunks, find_hot_chunks
from offloader.gateway.cold.storage import Storage
from offloader.gateway.cold.times import find_time
from offloader.positions import EARLIEST, Position, Span
from offloader.reading.boundary import unrecorded_gap
from offloader.reading.tiers import PartitionSource
from offloader.topics import Topic
from offloader.units import now_millis

T = TypeVar("T")


class NotAllowedError(OffloaderError):
    """The history cannot be served as a broker would serve it. The message is fit for clients."""


class ColdHistory:
    """The history of the generation that the broker has. Call `refresh` before anything else."""

    def __init__(self, storage: Storage, partition: Topic) -> None:
        self.storage = storage
        self.partition = partition
        self.state: PartitionState | None = None
        self.hot_start = EARLIEST
        self._bucket = storage.bucket_threads
        self._broker = storage.tiers.broker
        self._reader: PageReader | None = None
        self._last_seen_open: list[int] = []  # ledgers
        self._chunks_checked_at: Position | None = None  # the end of a page
        self._hot_chunks: tuple[Position | None, HotChunks] = None, {}

    @property
    def generation(self) -> int | None:
        """Known once `is_archived` has said so."""
        return self._reader.source.generation if self._reader else None

    @property
    def last_erasure(self) -> str:
        """A word that changes with each erasure, as of the pages that it now gives."""
        return self._reader.last_erasure if self._reader else ""

    async def learn_of_erasures(self) -> None:
        """Before the first page, so that none has a message that is erased by now."""
        self._note_erasures(await self.head())

    async def refresh(self, *, max_age_millis: int = 0) -> Position:
        """Ask the broker for its ledgers again, and return the hot start."""
        if self._broker is None:
            head = await self.head()
            self.hot_start = Position(head.frontier + 1, 0) if head else EARLIEST
            return self.hot_start
        earlier = self.state
        try:
            await self._load_state(self._broker, max_age_millis)
        except AccessDeniedError as refusal:
            await self.raise_if_archived(refusal)
        if earlier and self.state and not is_same_partition(earlier, self.state):
            try:
                await self._bucket.call(self._require_same_generation, earlier, self.state)
            except BaseException:
                self.state = earlier
                raise
        self.hot_start = Position(self.state.ledgers[0].id, 0) if self.state else EARLIEST
        return self.hot_start

    async def raise_if_archived(self, refusal: AccessDeniedError) -> None:
        """On a topic that is not offloaded, our role need have no rights."""
        if await self.is_archived():
            raise refusal

    async def is_archived(self, start: Position = EARLIEST) -> bool:
        """Whether the bucket has this generation. `start` is the oldest position that matters."""
        if self._reader is not None:
            return True
        if self._seems_unarchived(start):
            return bool(await self.storage.watch.unless_down(self._find_generation))
        return await self._bucket.call(self._find_generation)

    def load_catalog(self) -> PartitionCatalog:
        """A catalog that no other reader shares. It blocks, and the generation must be known."""
        assert self.generation is not None
        return self.storage.tiers.catalog.partition(self.partition, self.generation)

    async def ask_catalog(self, read: Callable[[PartitionCatalog], T]) -> T:
        """`read` may block, and may be called again. The generation must be known."""
        catalog = await self._bucket.call(self.load_catalog)
        return await self._bucket.call(catalog.retry_if_head_changed, lambda: read(catalog))

    async def head(self) -> Head | None:
        reader = await self._open()
        return await self._bucket.call(reader.head) if reader else None

    def hole_after(self, ledger: int) -> Span | None:
        """From the end of a ledger that the broker has closed to the start of its next."""
        ledgers = self.state.ledgers if self.state else ()
        at = bisect_left(ledgers, ledger, key=attrgetter("id"))
        if at + 1 >= len(ledgers) or ledgers[at].id != ledger:
            return None
        return Position(ledger, ledgers[at].entries), Position(ledgers[at + 1].id, 0)

    def cached(self, position: Position, *, routed: bool) -> EntryPage | None:
        """What `page` would give, if that takes no waiting."""
        page = self._reader.cached(EntryPage, position) if self._reader else None
        if page and routed and page.has_chunks and page.stop != self._chunks_checked_at:
            return None
        return page

    async def page(self, start: Position, stop: Position, *, routed: bool) -> EntryPage:
        """The page that has `start`. It may reach past `stop`, up to which the broker has nothing.

        A gap or damage is an error, never a hole. With `routed`, its routings are ready.
        """
        if (reader := await self._open(start)) is None:
            return EntryPage(start, stop, is_archived=False)
        while (page := await reader.page(EntryPage, start)) is None:
            if not await self._has_grown_over(start):
                return EntryPage(start, stop)
        if routed and page.has_chunks:
            await self._find_hot_chunks()
            self._chunks_checked_at = page.stop
        return page

    def close(self) -> None:
        """Its pages then make room in the cache before those that others are reading."""
        if self._reader:
            self._reader.close()

    def hot_chunks(self, chunk: ChunkId) -> EntryPage | None:
        """The rest of its message, if this is the last of its chunks that is cold."""
        return self._hot_chunks[1].get((chunk.message, chunk.number))

    async def find_time(self, timestamp: int) -> Position | None:
        """The first cold entry, in log order, whose time is `timestamp` or later."""
        if (reader := await self._open()) is None:
            return None
        tiers = self.storage.tiers
        while True:
            position, is_found = await self._bucket.call(find_time, tiers, reader.source, timestamp)
            if is_found:
                return position
            if not await self._has_grown_over(position):
                return None

    async def last(self) -> Position | None:
        """The last cold message that is not erased."""
        reader = await self._open()
        return await reader.last() if reader else None

    async def last_instead_of(self, on_broker: Position) -> Position | None:
        """The last message, given the broker's. None if that one stands."""
        if on_broker.entry >= 0:
            return None
        if self.state is None:  # A subscription with no cold backlog has had no need to.
            await self.refresh()
        return await self.last()

    def _note_erasures(self, head: Head | None) -> None:
        if self._reader and head:
            self._reader.last_erasure = head.last_erasure

    async def _load_state(self, broker: Broker, max_age_millis: int) -> None:
        """Another reader's state will do, if it is that young and no older than ours."""
        state = self.storage.states.get(self.partition)
        is_newer = state and self.state and (state.seen_at or 0) >= (self.state.seen_at or 0)
        if not (state and is_newer and now_millis() - (state.seen_at or 0) < max_age_millis):
            # Not the stored list of ledgers: a broker moves its readers before it writes that.
            state = await self.storage.admin_threads.call(broker.admin.state, self.partition)
            self.storage.states[self.partition] = state
        self.state = state
        gone = [each for each in self._last_seen_open if each < state.ledgers[0].id]
        self._last_seen_open = [*gone[-1:], state.ledgers[-1].id]

    async def _open(self, start: Position = EARLIEST) -> PageReader | None:
        return self._reader if await self.is_archived(start) else None

    def _seems_unarchived(self, start: Position) -> bool:
        """Whether there is evidence enough to go on while the store is down."""
        if self.state and self.state.has_every_ledger:
            return True
        if self._broker is None or self.storage.watch.was_listed(self.partition):
            return False
        if self.state and any(map(self.storage.is_hold, self.state.cursors)):
            return False
        # With no hold, a ledger that went as soon as it closed cannot have been copied.
        return self.storage.watch.has_recent_listing or start.ledger in self._last_seen_open

    def _find_generation(self) -> bool:
        self.storage.watch.require_known_format()
        catalog, state = self.storage.tiers.catalog, self.state
        if self._broker and state:
            found = generation_of(catalog, self._broker, state)
        else:
            record = catalog.topic(self.partition)
            found = record.newest if record else None
            if self._broker:
                return found is not None  # It would not tell us which generation is alive.
        if found:
            self._reader = PageReader(
                self.storage, PartitionSource(self.partition, found.number, None)
            )
        return found is not None

    def _require_same_generation(self, earlier: PartitionState, state: PartitionState) -> None:
        assert self._broker is not None
        if self._reader is None and state.created_at == earlier.created_at:
            return
        source = PartitionSource(self.partition, self.generation, earlier.created_at)
        if not source.is_still(state, self.storage.tiers.catalog, self._broker):
            raise UnknownTopicError(f"{self.partition} was deleted and made again.")

    async def _has_grown_over(self, end: Position) -> bool:
        """Whether the catalog now goes past `end`. If not, the broker must have the rest."""
        if self._broker is None:
            return False
        await self.refresh()
        # Another reader's refresh must not make the state newer than the head.
        state, reader = self.state, await self._open()
        if state is None or reader is None:
            return False
        oldest = state.ledgers[0].id
        if (head := await self._bucket.call(reader.head_to_judge, end, oldest)) is None:
            return False
        if end.ledger <= head.frontier:
            return True
        if head.uncovered_since is not None:
            return False  # Only retention has a say in what follows the archive.
        threads = self.storage.admin_threads
        if gap := await threads.call(unrecorded_gap, self._broker, head, state, end):
            raise unrecorded_gap_error(self.partition, gap)
        return False

    async def _find_hot_chunks(self) -> None:
        if self._broker is not None and self._hot_chunks[0] != (hot_start := await self.refresh()):
            found = await self._bucket.call(find_hot_chunks, self._broker, self.partition)
            self._hot_chunks = hot_start, found
