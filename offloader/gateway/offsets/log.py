"""One partition's messages by offset, for all its readers in the process."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offloader.broker import NoRoomError
from offloader.catalog.offsets import RangeKind, RangeOrPage
from offloader.errors import OffloaderError, StoreUnavailableError, UnavailableError
from offloader.gateway.cold.page_reader import TRUST_SECONDS
from offloader.gateway.offsets.counts import first_from
from offloader.gateway.offsets.hot import StaleViewError
from offloader.gateway.offsets.numbering import Numbering
from offloader.gateway.offsets.reading import OffsetReader, Piece
from offloader.gateway.offsets.resources import Resources
from offloader.gateway.offsets.view import View
from offloader.reading.selection import position_at
from offloader.topics import Topic

log = logging.getLogger(__name__)

# The broker pushes new messages, so a log at its end need not look often. The archive does not.
_SECONDS_BETWEEN_LOOKS = 30.0
_MOST_IDLE_LOOKS_A_SECOND = 10  # of all logs together
_TICK_SECONDS = 1.0
_IDLE_SECONDS = 60.0
_MOST_READERS = 64
_MOST_RETRIES = 4
_SCAN_BYTES = 4 << 20


class OffsetOutOfRangeError(OffloaderError):
    """The offset is proved to be before the log's start, or past its end."""


class Bounds(NamedTuple):
    start: int
    end: int  # the offset that the next message gets


class Origin(NamedTuple):
    """When some rows were read, and by what was known then."""

    view: View
    read_at: float
    is_cold: bool


class OffsetRows(NamedTuple):
    """What a read gives. From its offset to `next_offset`, there are no messages but these."""

    rows: pa.RecordBatch  # in ROW_SCHEMA: none is hidden, and chunks are joined
    # Of each row. An entry of KoP's has that of its first record, which may precede the read's.
    offsets: NDArray[np.int64]
    next_offset: int
    bounds: Bounds
    origin: Origin | None = None  # for `is_outdated`
    ends_in_loss: bool = False  # Entries may be lost between the rows and `next_offset`.
    undecided: NDArray[np.int64] = Piece().undecided  # the offsets of `undecided_rows`


class TimedOffset(NamedTuple):
    offset: int
    timestamp: int


class OffsetLog:
    """Any call may be cancelled, and work that takes long goes on for the next call.

    Each raises UnknownTopicError, UnavailableError, DataLossError (a gap, or damage) or
    NotAllowedError (entry filters) rather than give a short answer.
    """

    def __init__(self, resources: Resources, partition: Topic) -> None:
        self.partition = partition
        self.used_at = time.monotonic()
        self._resources = resources
        self._changed = asyncio.Event()
        self._numbering = Numbering(resources, partition, self._announce)
        self._readers: list[OffsetReader] = []  # the least recently used first
        self._looks_begun = self._looks_ended = self._looks_wanted = 0
        self._failure: Exception | None = None  # why the numbering has not got to the end

    async def bounds(self) -> Bounds:
        """As they are now."""
        await self._look()
        self._raise_failure()
        return Bounds(self._numbering.start, self._numbering.end)

    async def start(self) -> int:
        """As it is now. It is known also while the end is not."""
        asked_at = time.monotonic()
        await self._look()
        if self._numbering.looked_at < asked_at:
            self._raise_failure()
        return self._numbering.start

    async def find_time(self, millis: int) -> TimedOffset | None:
        """The first message, in log order, whose timestamp is `millis` or later."""
        start, end = await self.bounds()
        # A large hot ledger can take longer to search than a client waits, so its retry goes on.
        cache, key = self._resources.storage.loader.cache, (self, millis)
        offset = max(start, cache.get(key) or 0)
        found = await self._search(
            offset, end, millis, lambda reached: cache.put(key, reached, 0, is_decoded=False)
        )
        cache.drop(key)
        return found

    async def read(self, offset: int, max_bytes: int) -> OffsetRows:
        """About `max_bytes` of rows from `offset` on, and at least one unless it meets a hole.

        `next_offset` is above `offset` unless that is the end. It does not wait for new messages.
        """
        self.used_at = time.monotonic()
        loader = self._resources.storage.loader
        key = self, offset, max_bytes
        return await asyncio.shield(loader.start(key, lambda: self._read(offset, max_bytes)))

    async def is_outdated(self, origin: Origin) -> bool:
        """Whether rows must be read again, since one may have been erased while they waited.

        Ask just before they are sent. A read that was stuck also answers later requests.
        """
        if time.monotonic() <= origin.read_at + TRUST_SECONDS:
            return False
        resources = self._resources
        try:
            if await resources.for_store(origin.view.knows_all_erasures, resources.storage):
                return False
        except StoreUnavailableError:
            if origin.is_cold:
                raise
            return False  # Live messages flow while the store is down.
        await self._renew_view()
        return True

    async def grown_past(self, offset: int) -> None:
        """Waits until the end is above `offset`, or a read there would fail."""
        while not (self._failure or self._has(offset)):
            await self._next_change()

    async def run(self) -> None:
        """Follows the partition until nobody has asked for a while."""
        numbering = self._numbering
        while time.monotonic() < self.used_at + _IDLE_SECONDS:
            is_thorough = self._looks_wanted > self._looks_begun or self._is_look_due()
            self._looks_begun += is_thorough
            try:
                await numbering.advance(is_thorough=is_thorough)
                self._failure = None
            except Exception as error:
                self._failure = error
            self._looks_ended = self._looks_begun
            self._announce()
            self._close_readers(time.monotonic() - _IDLE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await numbering.has_arrivals.wait()

    async def close(self) -> None:
        """Once `run` has ended."""
        self._failure = UnavailableError(f"The log of {self.partition} was closed. Try again.")
        self._looks_ended = self._looks_wanted = 2**63
        self._announce()
        self._close_readers(time.monotonic())
        await self._numbering.close()

    async def _search(
        self, offset: int, end: int, millis: int, on_progress: Callable[[int], None]
    ) -> TimedOffset | None:
        while offset < end:
            found = await self._numbering.first(partial(_reaches, offset, millis))
            if found is None:
                break
            offset = max(offset, found.base)
            with closing(OffsetReader(self._resources, self._numbering, offset)) as reader:
                await reader.skip_to_time(millis)
                while reader.offset < min(found.end, end):
                    if not self._has(reader.offset):
                        raise self._changed_error()
                    on_progress(reader.offset)
                    for rows, offsets, *_ in await self._pieces(reader, _SCAN_BYTES):
                        if timed := await asyncio.to_thread(first_from, rows, offsets, millis):
                            return TimedOffset(*timed)
                offset = reader.offset
        return None

    async def _read(self, offset: int, max_bytes: int) -> OffsetRows:
        numbering = self._numbering
        while not (self._looks_ended or self._has(offset)):
            await self._next_change()
        if not (self._has(offset) or (self._is_at_end and offset == numbering.end)):
            await self._look(unless=lambda: self._has(offset))
        if not self._has(offset):
            self._require_end(offset)
            return self._answer([], offset)
        reader = self._take_reader(offset)
        if reader is None and offset < numbering.start:
            # A reset cannot be undone, and a run may since have found that this is a gap.
            await self._renew_view()
            if offset < numbering.start:
                return self._answer([], await self._start_after(offset))
        reader = reader or OffsetReader(self._resources, numbering, offset)
        view = numbering.view
        try:
            pieces = await self._pieces(reader, max_bytes)
        except BaseException:
            reader.close()
            raise
        self._readers.append(reader)
        if len(self._readers) > _MOST_READERS:
            self._readers.pop(0).close()
        answer = self._answer(pieces, reader.offset)
        is_cold = bool(pieces) and position_at(answer.rows, 0) < view.cold_end
        origin = Origin(view, reader.used_at, is_cold)
        return answer._replace(origin=origin, ends_in_loss=reader.has_passed_loss)

    async def _pieces(self, reader: OffsetReader, max_bytes: int) -> list[Piece]:
        """It moves the reader on. What came before a failure is given, and the next read fails."""
        numbering, first = self._numbering, reader.offset
        pieces: list[Piece] = []
        size = retries = 0
        reader.used_at = time.monotonic()
        while reader.offset < numbering.end and (reader.offset == first or 2 * size < max_bytes):
            try:
                if reader.source != numbering.view.source:
                    raise self._changed_error()
                piece = await reader.read(max_bytes - size)
            except OffloaderError as error:
                if reader.offset > first:
                    break
                if not isinstance(error, StaleViewError | NoRoomError) or retries == _MOST_RETRIES:
                    raise
                retries += 1
                is_full = isinstance(error, NoRoomError)
                await (numbering.make_room() if is_full else self._renew_view())
                if first < numbering.start:
                    reader.offset = await self._start_after(first)
                    break
                continue
            size += piece.size
            pieces += [piece] if piece.rows else []
            if reader.has_passed_loss:
                break
        return pieces

    def _take_reader(self, offset: int) -> OffsetReader | None:
        """One that goes on from there. It may finish a ledger that only the cache still has."""
        view = self._numbering.view
        if offset < self._numbering.start and view.head:
            return None
        for reader in self._readers:
            if reader.offset == offset and reader.source == view.source:
                self._readers.remove(reader)
                return reader
        return None

    async def _start_after(self, offset: int) -> int:
        """A consumer that had all that is known of a ledger is not known to have missed any."""
        start = self._numbering.start
        last = await self._numbering.first(lambda each: each.end > offset)
        is_reserved = last and last.kind is RangeKind.RESERVED and last.end == start
        if last and is_reserved and offset >= last.known_end:
            log.warning(
                "%s: a ledger went from the broker before its end was seen, and is not archived. "
                "A consumer goes on from offset %d to %d, and may have missed that end.",
                self.partition,
                offset,
                start,
            )
            return start
        raise OffsetOutOfRangeError(f"{self.partition} starts at offset {start}, after {offset}.")

    def _require_end(self, offset: int) -> None:
        """Without a broker, a consumer can be further on than the archive is."""
        self._raise_failure()
        head, has_broker = self._numbering.head, self._numbering.view.state is not None
        end = head.open.end if head.open and not has_broker else head.end
        if offset > end:
            raise OffsetOutOfRangeError(f"{self.partition} ends at offset {end}, before {offset}.")

    def _answer(self, pieces: list[Piece], next_offset: int) -> OffsetRows:
        """While the end is not known, the bounds must not let any offset pass for it."""
        end = max(self._numbering.end + (not self._is_at_end), next_offset)
        bounds = Bounds(self._numbering.start, end)
        pieces = pieces or [Piece()]
        rows = pa.concat_batches([e.rows for e in pieces]) if len(pieces) > 1 else pieces[0].rows
        offsets = np.concatenate([each.offsets for each in pieces])
        undecided = np.concatenate([each.undecided for each in pieces])
        return OffsetRows(rows, offsets, next_offset, bounds, undecided=undecided)

    def _has(self, offset: int) -> bool:
        return self._numbering.has_looked and offset < self._numbering.end

    def _changed_error(self) -> UnavailableError:
        return UnavailableError(f"{self.partition} has changed meanwhile. Try again.")

    @property
    def _is_at_end(self) -> bool:
        return self._looks_ended > 0 and self._failure is None

    def _is_look_due(self) -> bool:
        if not self._is_at_end:
            return True
        has_broker = self._numbering.view.state is not None
        period = _SECONDS_BETWEEN_LOOKS if has_broker else TRUST_SECONDS
        period = max(period, self._resources.open_logs / _MOST_IDLE_LOOKS_A_SECOND)
        return time.monotonic() > self._numbering.looked_at + period

    async def _renew_view(self) -> None:
        asked_at = time.monotonic()
        await self._look(unless=lambda: self._numbering.looked_at >= asked_at)
        if self._numbering.looked_at < asked_at:
            self._raise_failure()

    async def _look(self, *, unless: Callable[[], bool] = lambda: False) -> None:
        """Waits for the end of a look that begins after this call, unless less is enough."""
        wanted = self._looks_wanted = max(self._looks_wanted, self._looks_begun + 1)
        self._numbering.has_arrivals.set()
        while self._looks_ended < wanted and not unless():
            await self._next_change()

    async def _next_change(self) -> None:
        self.used_at = time.monotonic()
        await self._changed.wait()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _close_readers(self, unused_since: float) -> None:
        while self._readers and self._readers[0].used_at <= unused_since:
            self._readers.pop(0).close()


def _reaches(offset: int, millis: int, ranges: RangeOrPage) -> bool:
    return ranges.end > offset and ranges.latest >= millis
