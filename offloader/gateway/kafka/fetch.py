"""Fetch: reading many partitions side by side, until there is enough to answer with."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

from kio.schema.errors import ErrorCode
from kio.schema.fetch.v11.request import FetchPartition, FetchRequest
from kio.schema.fetch.v11.response import FetchableTopicResponse, FetchResponse, PartitionData
from kio.schema.types import TopicName
from kio.static.primitive import Records, i64

from offloader.gateway.kafka.calls import NO_THROTTLE, Api, Call, Client
from offloader.gateway.kafka.failures import Failures
from offloader.gateway.kafka.last_fetch import LastFetch, Partition
from offloader.gateway.kafka.names import topic_of
from offloader.gateway.kafka.partitions import Partitions
from offloader.gateway.kafka.reads import Place, Reads
from offloader.gateway.kafka.turns import AT_ONCE, Turns, ask_each, overdue
from offloader.gateway.offsets.log import Bounds, OffsetLog, Origin

_LONGEST_WAIT_SECONDS = 30.0
_READ_SECONDS = 10.0  # for a first read, while there is nothing else to send
# Java asks again at once after an error, so that is not answered at once.
_AFTER_ERROR_SECONDS = 0.5
_SLOW_CHECK_SECONDS = 2.0
_PART_OF_BUDGET = 16  # of what is free, so that answers shrink while clients do not take them
_MOST_UNFINISHED = 64
_MOST_FETCHES_AHEAD = 4
_READ_COMMITTED = 1
_UNKNOWN = Bounds(-1, -1)  # No client takes this for the end.


class Fetch:
    def __init__(self, partitions: Partitions, failures: Failures) -> None:
        self._partitions = partitions
        self._failures = failures
        self._reads = Reads()
        self._last: WeakKeyDictionary[Client, LastFetch] = WeakKeyDictionary()
        self.apis: list[Api[Any]] = [Api(FetchRequest, 4, self._fetch, is_long=True)]

    async def _fetch(self, request: FetchRequest, call: Call) -> FetchResponse:
        """It opens no fetch session, so each request names all its partitions."""
        if request.session_epoch > 0:
            code = ErrorCode.fetch_session_id_not_found
            return FetchResponse(throttle_time=NO_THROTTLE, error_code=code, responses=())
        last = self._last.get(call.client, LastFetch())
        poll = _Poll(request, call.client, last, self._partitions, self._reads)
        self._last[call.client] = await poll.run()
        topics: dict[TopicName, list[PartitionData]] = {}
        for part in poll.parts.values():
            topics.setdefault(part.name, []).append(self._answer(part))
        responses = tuple(
            FetchableTopicResponse(topic=name, partitions=tuple(partitions))
            for name, partitions in topics.items()
        )
        return FetchResponse(
            throttle_time=NO_THROTTLE, error_code=ErrorCode.none, responses=responses
        )

    def _answer(self, part: "_Part") -> PartitionData:
        code, (start, end) = ErrorCode.none, part.bounds
        if part.error and not part.batches:  # Otherwise the next fetch meets it.
            what = f"Cannot read partition {part.asked.partition} of {part.name!r} for Kafka"
            code = self._failures.code_of(
                part.error,
                what,
                retry=ErrorCode.kafka_storage_error,
                loss=ErrorCode.corrupt_message,
            )
            start, end = _UNKNOWN
        return PartitionData(
            partition_index=part.asked.partition,
            error_code=code,
            high_watermark=cast(i64, end),
            last_stable_offset=cast(i64, end),
            log_start_offset=cast(i64, start),
            aborted_transactions=(),
            records=cast(Records, b"".join(part.batches)),
        )


@dataclass(eq=False)
class _Part:
    """One partition of a request, and what has been read of it."""

    name: TopicName
    asked: FetchPartition
    offset: int  # where to read on
    batches: list[bytes] = field(default_factory=list)
    size: int = 0
    bounds: Bounds = _UNKNOWN
    log: OffsetLog | None = None
    origin: Origin | None = None  # of the first batches, and none has an older one
    error: Exception | None = None
    has_had_turn: bool = False

    @property
    def key(self) -> Partition:
        return self.name, self.asked.partition


class _Poll:
    """One request under way. Each partition has a task, so that none holds up another."""

    def __init__(
        self,
        request: FetchRequest,
        client: Client,
        last: LastFetch,
        partitions: Partitions,
        reads: Reads,
    ) -> None:
        self._request = request
        self._client = client
        self._partitions = partitions
        self._reads = reads
        asked = (_Part(t.topic, p, p.fetch_offset) for t in request.topics for p in t.partitions)
        self.parts = {part.key: part for part in asked}
        self._in_turn = [self.parts[key] for key in last.in_turn(list(self.parts))]
        self._unread = set(self._in_turn)
        self._size = 0
        room = client.response.budget.free // _PART_OF_BUDGET
        self._max_bytes = max(min(request.max_bytes, room), 1)
        self._min_bytes = min(request.min_bytes, self._max_bytes)
        self._turns = Turns()
        self._loop = asyncio.get_running_loop()
        max_wait = min(request.max_wait.total_seconds(), _LONGEST_WAIT_SECONDS)
        self._due_at = self._loop.time() + max_wait
        self._linger = last.linger(self._loop.time())
        self._overdue_at = self._loop.time() + _READ_SECONDS
        self._reads_due_at = self._overdue_at  # how long the unread ones are waited for
        self._has_changed = asyncio.Event()

    async def run(self) -> LastFetch:
        tasks = [asyncio.create_task(self._follow(part)) for part in self._in_turn]
        try:
            while self._loop.time() < (deadline := self._deadline):
                self._has_changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await self._has_changed.wait()
        finally:
            for task in tasks:
                task.cancel()
        if self._loop.time() >= self._overdue_at:
            for part in self._unread:
                part.error = overdue(_READ_SECONDS)
        self._keep_what_fits()
        checked_at = self._loop.time()
        await self._withhold_what_is_outdated()
        if self._loop.time() > checked_at + _SLOW_CHECK_SECONDS:  # One has held up the others.
            await self._withhold_what_is_outdated()
        passed_over = [part.key for part in self._in_turn if not part.has_had_turn]
        self._read_ahead(len(passed_over))
        unfinished = [p.key for p in self._in_turn if p.has_had_turn and p in self._unread]
        return LastFetch(
            self._loop.time(),
            frozenset(unfinished[:_MOST_UNFINISHED]),
            next(iter(passed_over), None),
        )

    def _read_ahead(self, passed_over: int) -> None:
        """Unless so many others come first that the reads would be thrown away."""
        sent = [part for part in self._in_turn if part.batches]
        if passed_over > _MOST_FETCHES_AHEAD * len(sent):
            return
        for part in sent:
            if part.log and part.offset < part.bounds.end:
                self._reads.read_ahead(self._place(part.log, part.offset), self._share_of(part))

    @property
    def _deadline(self) -> float:
        return max(self._due_at, self._reads_due_at) if self._unread else self._due_at

    def _answer_within(self, seconds: float) -> None:
        self._due_at = min(self._due_at, self._loop.time() + seconds)

    async def _follow(self, part: _Part) -> None:
        try:
            while log := await self._turns.take(partial(self._read, part)):
                self._note_progress(part)
                is_enough = self._size >= self._min_bytes or part.size >= self._share_of(part)
                if part.size and is_enough:
                    return
                # A read can also stop short of the end, at an open transaction of KoP's.
                await log.grown_past(part.offset if part.size else part.bounds.end)
        except Exception as error:
            part.error = error
            self._answer_within(_AFTER_ERROR_SECONDS)
        self._note_progress(part)

    async def _read(self, part: _Part) -> OffsetLog | None:
        """Adds to what the part has. None if it can take no more."""
        if self._size >= self._max_bytes:
            return None
        part.has_had_turn = True
        log = await self._partitions.log_for(self._client, part.name, part.asked.partition)
        room = self._share_of(part) - part.size
        place = self._place(log, part.offset)
        data, next_offset, part.bounds, origin = await self._reads.read(place, room)
        if part.size and (len(data) > room or not data):
            return None
        if part.origin and origin and origin.read_at < part.origin.read_at:
            return None  # It has shared a read that was stuck, which needs a check of its own.
        if data:
            part.batches.append(data)
            part.origin = part.origin or origin
            part.log, part.offset, part.size = log, next_offset, part.size + len(data)
            self._size += len(data)
            self._client.response.resize(self._size)
        return log

    def _share_of(self, part: _Part) -> int:
        """Those that are read at once must not come to more than the whole."""
        share = self._max_bytes // min(len(self._in_turn), AT_ONCE)
        return max(min(part.asked.partition_max_bytes, share), 1)

    def _place(self, log: OffsetLog, offset: int) -> Place:
        return Place(self._client, log, offset, self._request.isolation_level == _READ_COMMITTED)

    def _note_progress(self, part: _Part) -> None:
        self._unread.discard(part)
        if self._size:
            self._reads_due_at = min(self._reads_due_at, self._loop.time() + self._linger)
        if self._size >= self._min_bytes:
            self._answer_within(0)
        self._has_changed.set()

    def _keep_what_fits(self) -> None:
        """The first partition with a record gets it, however large."""
        size = 0
        for part in self._in_turn:
            room = min(part.asked.partition_max_bytes, self._request.max_bytes - size)
            if size and part.size and part.size > room:
                part.batches, part.size, part.has_had_turn = [], 0, False
            size += part.size

    async def _withhold_what_is_outdated(self) -> None:
        """During the wait, a permission may have been revoked, or a message erased."""

        async def is_outdated(part: _Part) -> bool:
            await self._client.access.require(topic_of(part.name))
            return bool(part.log and part.origin and await part.log.is_outdated(part.origin))

        filled = (part for part in self._in_turn if part.batches)
        for part, found in (await ask_each(filled, is_outdated, seconds=_READ_SECONDS)).items():
            if found:  # The client asks again.
                part.batches, part.error = [], found if isinstance(found, Exception) else None
