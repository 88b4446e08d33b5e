"""A subscription from one start, seek or takeover to the next: its dispatcher, and its I/O."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from offloader.catalog.cursors import CursorProgress
from offloader.errors import OffloaderError
from offloader.gateway.cold.compacted_history import CompactedHistory
from offloader.gateway.cold.filters import refuse_if_filtered
from offloader.gateway.cold.history import ColdHistory
from offloader.gateway.cold.pages import EntryPage
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.consumer import Consumer, HotRun, disconnect_all
from offloader.gateway.subscriptions.cursors.durable import DurableCursor
from offloader.gateway.subscriptions.dispatch.backlog import Backlog
from offloader.gateway.subscriptions.dispatch.dispatcher import Dispatcher
from offloader.gateway.subscriptions.dispatch.key_shared import KeyShared
from offloader.gateway.subscriptions.dispatch.shared import Shared
from offloader.gateway.subscriptions.dispatch.single_active import SingleActive
from offloader.gateway.subscriptions.dispatch.trims import ROUTINE_MAX_AGE_MILLIS, TrimDetector
from offloader.gateway.subscriptions.options import ConsumerOptions, SeekTarget, SubscriptionType
from offloader.gateway.subscriptions.ownership import Ownership, cursor_of
from offloader.gateway.subscriptions.steps import Stalls, StepQueue
from offloader.positions import EARLIEST, LATEST, Position
from offloader.units import now_millis

_MAX_EARLY_ACKS = 1000
_DISPATCHERS: dict[SubscriptionType, type[Dispatcher]] = {
    SubscriptionType.EXCLUSIVE: SingleActive,
    SubscriptionType.FAILOVER: SingleActive,
    SubscriptionType.SHARED: Shared,
    SubscriptionType.KEY_SHARED: KeyShared,
}

# Each is a position, and the messages of its batch that are left unacknowledged.
Acks = Sequence[tuple[Position, int]]


def history_for(services: Services, options: ConsumerOptions) -> ColdHistory:
    kind = CompactedHistory if options.read_compacted else ColdHistory
    return kind(services.storage, options.subscription.partition)


async def resolve(target: SeekTarget, history: ColdHistory) -> Position | None:
    """The position that the target stands for, or None if only the broker knows."""
    if target.timestamp is not None:
        # All that is cold is searched, even if it is still hot: the broker may delete it any time.
        return await history.find_time(target.timestamp)
    return None if target.position == LATEST else target.position


class Session:
    """Takes its consumers' events, and loads what its dispatcher asks for."""

    def __init__(
        self,
        consumers: Sequence[Consumer],
        take_seek: Callable[[], CursorProgress | None],
        steps: StepQueue,
        services: Services,
    ) -> None:
        """`take_seek` gives where a seek has put a reader."""
        self.options = next((each for each in consumers if each.is_active), consumers[0]).options
        self.dispatcher: Dispatcher | None = None
        self.opened = asyncio.Event()
        """Set once it has opened, failed to, or stopped."""
        self._id = self.options.subscription
        self._history = history_for(services, self.options)
        self.stalls = Stalls(self._id, services, on_stall=self.opened.set)
        cursor = cursor_of(services, self._id, self._history)
        self.ownership = Ownership(cursor, consumers, steps, self.stalls, services)
        self._consumers = consumers
        self._take_seek = take_seek
        self._after_seek: CursorProgress | None = None
        self._steps = steps
        self._services = services
        self._is_stopped = False
        self._early_acks: deque[tuple[Consumer, Acks, bool]] = deque(maxlen=_MAX_EARLY_ACKS)
        self._has_work = asyncio.Event()
        self._tasks = [services.spawn(self._run())]

    def stop(self) -> None:
        self._is_stopped = True
        for task in self._tasks:
            task.cancel()
        self._history.close()
        self._services.reading_ahead.discard(self.dispatcher)
        self.opened.set()
        self.ownership.give_up()

    def dispatch(self, loaded: EntryPage | None = None) -> None:
        dispatcher = self.dispatcher
        if dispatcher is None or not self._may_send:
            return
        with self._ending_on_a_bug():
            dispatcher.backlog.numbering.note_erasures(self._history.last_erasure)
            if sent := dispatcher.dispatch(loaded, may_send_cold=self.ownership.may_send_cold):
                self._services.metrics.cold_entries.inc(sent)
            if dispatcher.wanted or dispatcher.wants_refresh:
                self._has_work.set()

    def acknowledge(self, consumer: Consumer, acks: Acks, *, cumulative: bool) -> None:
        if (dispatcher := self.dispatcher) is None:
            self._early_acks.append((consumer, acks, cumulative))
            return
        for position, bits in acks:
            dispatcher.take_ack(consumer, position, bits, cumulative=cumulative)
        if dispatcher.backlog.is_overloaded:
            consumer.disconnect()
        self.dispatch()

    def redeliver(self, consumer: Consumer, positions: Sequence[Position]) -> None:
        if consumer.is_active and not consumer.options.type.is_shared:
            consumer.discard_buffered()  # The broker starts over.
        if self.dispatcher:
            self.dispatcher.redeliver(consumer, positions)
        self.dispatch()

    def take_hot(self, consumer: Consumer, run: HotRun) -> None:
        consumer.buffer(run)
        self.dispatch()
        if consumer.buffered:
            run.data = bytes(run.data)  # or it would keep all that was received with it
        consumer.limit_buffer(len(run.data), is_waiting=self._awaits_refresh)

    def has_cold_among(self, start: Position, stop: Position) -> bool:
        """Whether anything unacknowledged there is known only to this gateway."""
        if (dispatcher := self.dispatcher) is None:
            return False
        return dispatcher.backlog.unacknowledged.overlaps(start, min(stop, dispatcher.hot_start))

    def tick(self) -> None:
        if (dispatcher := self.dispatcher) is None:
            return
        with self._ending_on_a_bug():
            dispatcher.tick(now_millis())
            if dispatcher.trims:
                dispatcher.trims.tick(time.monotonic(), is_waiting=dispatcher.is_waiting_for_broker)
        self.dispatch()

    async def last_id(
        self, last: Position, mark_delete: Position
    ) -> tuple[Position | None, Position]:
        """The last id, or None if the broker's stands, and the mark-delete position."""
        await self.opened.wait()
        if (dispatcher := self.dispatcher) is None:
            raise self.stalls.fault or OffloaderError("The consumer was closed.")
        cold = await self._history.last_instead_of(last)
        unacknowledged = dispatcher.backlog.unacknowledged
        if unacknowledged and (dispatcher.is_cold or last.entry < 0 or cold):
            first, _ = unacknowledged.first
            mark_delete = max(first._replace(entry=first.entry - 1), EARLIEST)
        if cold is None:
            return None, mark_delete
        if dispatcher.trims and unacknowledged.has_before(cold.next_entry()):
            dispatcher.trims.is_due |= dispatcher.is_waiting_for_broker
            self.dispatch()
        return cold, min(mark_delete, cold._replace(batch=-1))

    async def _run(self) -> None:
        await self.stalls.retry(self._open)
        assert self.dispatcher is not None
        if not self.options.is_reader:
            keeping = self.ownership.keep(self.dispatcher, on_renewed=self.dispatch)
            self._tasks.append(self._services.spawn(keeping))
        while True:
            await self.stalls.retry(partial(self._supply, self.dispatcher))

    async def _open(self) -> None:
        history, cursor = self._history, self.ownership.cursor
        progress = await self._find_progress()
        trims, cold_before = None, EARLIEST
        if not isinstance(cursor, DurableCursor):
            has_broker = self._services.has_broker
            trims = TrimDetector(await history.refresh(), time.monotonic(), has_broker=has_broker)
        elif self.options.read_compacted:
            progress, cold_before = await cursor.resume_compacted(progress)
        if self._id.is_durable and cursor.lease.is_ours:
            await history.learn_of_erasures()  # The last owner may have known of more than we do.
        await refuse_if_filtered(history, progress.first)
        if isinstance(history, CompactedHistory):
            await history.require_default_compactor(progress.first)
        kind, backlog = _DISPATCHERS[self.options.type], Backlog(progress)
        ahead = self._services.reading_ahead if self.options.is_reader else None
        self.dispatcher = dispatcher = kind(self._consumers, backlog, history, trims, ahead)
        dispatcher.drop_hot_before(cold_before)
        if trims:
            self._pass_end_of_ledger(backlog)
        while self._early_acks:
            consumer, acks, cumulative = self._early_acks.popleft()
            for position, bits in acks:
                dispatcher.take_ack(consumer, position, bits, cumulative=cumulative)
        self.ownership.begin(backlog)
        if backlog.unacknowledged:
            disconnect_all(each for each in self._consumers if not each.knows_permits)
        self.opened.set()
        self.dispatch()

    async def _find_progress(self) -> CursorProgress:
        if not self._id.is_durable or self.options.read_compacted:
            await self._steps.finished()
            await self._history.refresh()
        if not self.options.is_reader:
            return await self.ownership.claim(self._find_start)
        self._after_seek = self._take_seek() or self._after_seek
        return await self._find_start(self._after_seek)

    async def _find_start(self, after_seek: CursorProgress | None) -> CursorProgress:
        if after_seek and after_seek.unacknowledged:
            return after_seek
        start = None if after_seek else await resolve(self.options.start, self._history)
        if start is None:
            if self._is_stopped:
                raise OffloaderError("The consumer was closed.")
            start = await self._consumers[0].position_on_broker()
            start = max(start, await self._history.refresh())
        return CursorProgress.starting_at(start)

    async def _supply(self, dispatcher: Dispatcher) -> None:
        """Load the page that it wants, or refresh its hot start, or wait until it needs either."""
        # Only `dispatch` clears what is wanted, and a page can come without any waiting.
        if (wanted := dispatcher.wanted) and self._may_send:
            self.dispatch(await self._history.page(*wanted, routed=dispatcher.is_routed))
        elif dispatcher.trims and dispatcher.wants_refresh:
            max_age, checked_ledger = ROUTINE_MAX_AGE_MILLIS, -1
            if dispatcher.needs_refresh:
                max_age, checked_ledger = 0, dispatcher.newest_buffered_ledger
            hot_start = await self._history.refresh(max_age_millis=max_age)
            if hot_start > dispatcher.hot_start and (unsent := dispatcher.backlog.unsent):
                await refuse_if_filtered(self._history, unsent.first[0])
            dispatcher.trims.note_refresh(hot_start, checked_ledger, time.monotonic())
            self._pass_end_of_ledger(dispatcher.backlog)
            self.dispatch()
        else:
            self._has_work.clear()
            await self._has_work.wait()

    @property
    def _may_send(self) -> bool:
        return not (self._is_stopped or self._services.is_draining)

    def _awaits_refresh(self) -> bool:
        return not self._is_stopped and bool(self.dispatcher and self.dispatcher.needs_refresh)

    def _pass_end_of_ledger(self, backlog: Backlog) -> None:
        """While the broker lists the ledger. Later, only the bucket could say where it ended."""
        if backlog.unsent and (hole := self._history.hole_after(backlog.unsent.first[0].ledger)):
            backlog.remove(*hole)

    @contextmanager
    def _ending_on_a_bug(self) -> Iterator[None]:
        """Its consumers start afresh, and no other subscription or connection is touched."""
        try:
            yield
        except Exception as error:
            self._services.report(f"{self._id} makes its consumers reconnect", error)
            disconnect_all(self._consumers)
