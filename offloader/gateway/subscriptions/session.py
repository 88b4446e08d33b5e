"""A subscription from one start, seek or takeover to the next: its dispatcher's I/O."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import partial

from offloader.catalog.cursors import Peer, Progress
from offloader.errors import OffloaderError
from offloader.gateway.cold.compacted_history import CompactedHistory
from offloader.gateway.cold.filters import refuse_if_filtered
from offloader.gateway.cold.history import History
from offloader.gateway.cold.pages import Page
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.compacted import resume_compacted
from offloader.gateway.subscriptions.consumer import Consumer
from offloader.gateway.subscriptions.cursor import ColdOnlyCursor, Cursor, NonDurableCursor
from offloader.gateway.subscriptions.dispatcher import Dispatcher
from offloader.gateway.subscriptions.durable_cursor import DurableCursor
from offloader.gateway.subscriptions.key_shared import KeyShared
from offloader.gateway.subscriptions.lease import POLL_SECONDS, TAKEOVER_SECONDS, LeaseLostError
from offloader.gateway.subscriptions.options import (
    ConsumerOptions,
    SubscriptionId,
    SubscriptionType,
    Target,
)
from offloader.gateway.subscriptions.shared import Shared
from offloader.gateway.subscriptions.single_active import SingleActive
from offloader.gateway.subscriptions.trims import SECONDS_BETWEEN_ROUTINE_LOOKS, TrimDetector
from offloader.gateway.subscriptions.turns import Turns
from offloader.positions import EARLIEST, LATEST, Position
from offloader.units import now_millis

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 15.0
# A broker waits a second before it names the active consumer.
_SECONDS_WITHOUT_AN_ACTIVE_CONSUMER = 3.0
_MAX_EARLY_ACKS = 1000
_ROUTINE_MAX_AGE_MILLIS = int(SECONDS_BETWEEN_ROUTINE_LOOKS * 1000) // 2
_DISPATCHERS: dict[SubscriptionType, type[Dispatcher]] = {
    SubscriptionType.EXCLUSIVE: SingleActive,
    SubscriptionType.FAILOVER: SingleActive,
    SubscriptionType.SHARED: Shared,
    SubscriptionType.KEY_SHARED: KeyShared,
}

Acks = Sequence[tuple[Position, int]]


class State(Enum):
    OPENING = auto()  # Its start is not known yet, or another gateway may still own it.
    OWNING = auto()  # It holds the lease, and sends cold entries while that is valid.
    ALONE = auto()  # It needs no lease: it is a reader, or has nothing cold.
    STANDING_BY = auto()  # It has given up the lease, since the active consumer is elsewhere.
    STOPPED = auto()


def cursor_of(services: Services, history: History, subscription: SubscriptionId) -> Cursor:
    if not subscription.is_durable:
        return NonDurableCursor(services, history, subscription)
    if broker := services.tiers.broker:
        return DurableCursor(services, history, subscription, broker)
    return ColdOnlyCursor(services, history, subscription)


def history_for(services: Services, options: ConsumerOptions) -> History:
    kind = CompactedHistory if options.read_compacted else History
    return kind(services, options.subscription.partition)


async def resolve(target: Target, history: History) -> Position | None:
    """None if only the broker knows."""
    if target.instant is not None:
        # All that is cold is searched, even if it is still hot: the broker may delete it any time.
        return await history.find_time(target.instant)
    return None if target.position == LATEST else target.position


class Session:
    """A fault stalls it: the cause is logged, and the same step is tried until it works."""

    def __init__(
        self,
        subscription: SubscriptionId,
        consumers: Sequence[Consumer],
        take_sought: Callable[[], Progress | None],
        turns: Turns,
        services: Services,
    ) -> None:
        """`take_sought` gives where a seek has put a reader."""
        self.state = State.OPENING
        self._options = next((each for each in consumers if each.is_active), consumers[0]).options
        self.history = history_for(services, self._options)
        self.dispatcher: Dispatcher | None = None
        self.opened = asyncio.Event()
        """Set once it has opened, failed to, or stopped."""
        self._id = subscription
        self._consumers = consumers
        self._take_sought = take_sought
        self._sought: Progress | None = None
        self._turns = turns
        self._services = services
        self._cursor = cursor_of(services, self.history, subscription)
        self._faults: dict[object, Exception] = {}
        self._early_acks: deque[tuple[Acks, bool]] = deque(maxlen=_MAX_EARLY_ACKS)
        self._has_work = asyncio.Event()
        self._cursor_is_due = asyncio.Event()
        self._was_active_at = time.monotonic()
        self._tasks = [services.spawn(self._run())]

    @property
    def fault(self) -> Exception | None:
        return next(iter(self._faults.values()), None)

    @property
    def has_lease(self) -> bool:
        return self.state is State.OWNING

    @property
    def reads_compacted(self) -> bool:
        return self._options.read_compacted

    def stop(self) -> None:
        self.state = State.STOPPED
        for task in self._tasks:
            task.cancel()
        self.history.close()
        self.opened.set()
        self._turns.queue(self._release)

    def note_joined(self) -> None:
        if self.dispatcher:
            self.dispatcher.note_joined()
        self.doubt_lease()  # It may be back from a seek at another gateway.

    def doubt_lease(self) -> None:
        if self.state is not State.OPENING:
            self._cursor.lease.doubt()
            self.renew_lease()

    def renew_lease(self) -> None:
        self._cursor_is_due.set()

    def acknowledge(self, acks: Acks, *, cumulative: bool) -> None:
        if self.dispatcher is None:
            self._early_acks.append((acks, cumulative))
            return
        for position, bits in acks:
            self.dispatcher.acknowledge(position, bits, cumulative=cumulative)

    def pump(self, loaded: Page | None = None) -> None:
        dispatcher = self.dispatcher
        if dispatcher is None or self.state is State.STOPPED or self._services.is_draining:
            return
        with self._ending_on_a_bug():
            may_send_cold = self.state is State.ALONE or self._cursor.lease.is_valid
            if sent := dispatcher.pump(loaded, may_send_cold=may_send_cold):
                self._services.metrics.cold_entries.inc(sent)
            if dispatcher.wanted or self._needs_look(dispatcher):
                self._has_work.set()

    def tick(self) -> None:
        if (dispatcher := self.dispatcher) is None:
            return
        with self._ending_on_a_bug():
            dispatcher.tick(now_millis())
            if dispatcher.trims:
                dispatcher.trims.tick(time.monotonic(), is_waiting=dispatcher.is_waiting_for_broker)
        self.pump()

    async def last_id(
        self, last: Position, mark_delete: Position
    ) -> tuple[Position | None, Position]:
        """Turns the broker's answer into that of one with everything. None: its last id stands."""
        await self.opened.wait()
        if (dispatcher := self.dispatcher) is None:
            raise self.fault or OffloaderError("The consumer was closed.")
        cold = await self.history.last_instead_of(last)
        unacknowledged = dispatcher.backlog.unacknowledged
        if unacknowledged and (dispatcher.is_cold or last.entry < 0 or cold):
            first, _ = unacknowledged.first
            mark_delete = max(first._replace(entry=first.entry - 1), EARLIEST)
        if cold is None:
            return None, mark_delete
        if dispatcher.trims and unacknowledged.has_before(cold.next_entry()):
            dispatcher.trims.is_due |= dispatcher.is_waiting_for_broker
            self.pump()
        return cold, min(mark_delete, cold._replace(batch=-1))

    async def _run(self) -> None:
        await self._until_it_works(self._open)
        if not self._options.is_reader:
            self._tasks.append(self._services.spawn(self._follow_cursor()))
        while True:
            await self._until_it_works(self._supply)

    async def _open(self) -> None:
        progress = await self._claim()
        trims, has_broker, cold_before = None, self._services.has_broker, EARLIEST
        if not (self._id.is_durable and has_broker):
            trims = TrimDetector(await self.history.look(), time.monotonic(), has_broker=has_broker)
        elif self.reads_compacted:
            name, lease = self._id.name, self._cursor.lease
            progress, cold_before = await resume_compacted(self.history, name, lease, progress)
        await refuse_if_filtered(self._services, self.history, progress.first)
        if isinstance(self.history, CompactedHistory):
            await self.history.require_default_compactor(progress.first)
        kind = _DISPATCHERS[self._options.type]
        self.dispatcher = dispatcher = kind(self._consumers, progress, self.history, trims)
        dispatcher.drop_hot_before(cold_before)
        self.state = State.OWNING if self._cursor.lease.is_ours else State.ALONE
        if trims:
            self._pass_end_of_ledger(dispatcher)
        while self._early_acks:
            acks, cumulative = self._early_acks.popleft()
            self.acknowledge(acks, cumulative=cumulative)
        if self.has_lease and not dispatcher.backlog.unacknowledged:
            self.renew_lease()
        if dispatcher.backlog.unacknowledged:
            for consumer in [each for each in self._consumers if not each.knows_permits]:
                consumer.disconnect()
        self.opened.set()
        self.pump()

    async def _claim(self) -> Progress:
        """Wait for the lease, if one is needed. Consumers whose owner is alive are sent to it."""
        if not self._id.is_durable or self._options.read_compacted:
            await self._turns.finished()
            await self.history.look()
        if self._options.is_reader:
            self._sought = self._take_sought() or self._sought
            return await self._find_start(self._sought)
        since = time.monotonic()
        while (progress := await self._turns.take(self._try_to_claim)) is None:
            owner = self._cursor.lease.rival(self._cursor.lease.stored)
            if owner and await self._services.peers.answers(owner):
                self._disconnect_all()
            if is_late := time.monotonic() - since > 2 * TAKEOVER_SECONDS:
                self._stall(self._open, _unreachable(owner))
            await asyncio.sleep(TAKEOVER_SECONDS / 4 if is_late else POLL_SECONDS)
        return progress

    async def _try_to_claim(self) -> Progress | None:
        with suppress(LeaseLostError):
            return await self._cursor.claim(self._find_start)
        return await self._cursor.claim(self._find_start)

    async def _find_start(self, sought: Progress | None) -> Progress:
        if sought and sought.unacknowledged:
            return sought
        start = None if sought else await resolve(self._options.start, self.history)
        if start is None:
            if self.state is State.STOPPED:
                raise OffloaderError("The consumer was closed.")
            start = await self._consumers[0].position_on_broker()
            start = max(start, await self.history.look())
        return Progress.starting_at(start)

    async def _supply(self) -> None:
        dispatcher = self.dispatcher
        assert dispatcher is not None
        if wanted := dispatcher.wanted:
            self.pump(await self.history.page(*wanted, routed=dispatcher.is_routed))
        elif dispatcher.trims and self._needs_look(dispatcher):
            held_ledger = dispatcher.newest_held_ledger
            is_urgent = dispatcher.needs_look
            edge = await self.history.look(
                max_age_millis=0 if is_urgent else _ROUTINE_MAX_AGE_MILLIS
            )
            if edge > dispatcher.edge and (unsent := dispatcher.backlog.unsent):
                await refuse_if_filtered(self._services, self.history, unsent.first[0])
            dispatcher.trims.note_look(edge, held_ledger if is_urgent else -1, time.monotonic())
            self._pass_end_of_ledger(dispatcher)
            self.pump()
        else:
            self._has_work.clear()
            await self._has_work.wait()

    def _needs_look(self, dispatcher: Dispatcher) -> bool:
        return dispatcher.needs_look or bool(dispatcher.trims and dispatcher.trims.is_routine)

    def _pass_end_of_ledger(self, dispatcher: Dispatcher) -> None:
        """While the broker lists the ledger. Later, only the bucket could say where it ended."""
        unsent = dispatcher.backlog.unsent
        if unsent and (hole := self.history.hole_after(unsent.first[0].ledger)):
            dispatcher.backlog.remove(*hole)

    async def _follow_cursor(self) -> None:
        while self.state in (State.OWNING, State.ALONE):
            await self._cursor_is_due.wait()
            self._cursor_is_due.clear()
            await self._until_it_works(self._renew if self.has_lease else self._confirm_alone)

    async def _confirm_alone(self) -> None:
        """A consumer that has yet to hear of a seek keeps this session alive past it."""
        cursor = self._cursor
        if isinstance(cursor, DurableCursor) and await self._turns.take(cursor.has_backlog):
            self._disconnect_all()

    async def _renew(self) -> None:
        dispatcher = self.dispatcher
        assert dispatcher is not None
        if not dispatcher.backlog.unacknowledged:
            await self._turns.take(self._release)
            self.state = State.ALONE
            return
        if any(consumer.is_active for consumer in self._consumers) or not self._id.is_durable:
            self._was_active_at = time.monotonic()
        elif time.monotonic() - self._was_active_at > _SECONDS_WITHOUT_AN_ACTIVE_CONSUMER:
            # Its gateway may be unable to send it here, and would then wait for ever.
            self.state = State.STANDING_BY
            self._turns.queue(self._release)
            return
        try:
            renew = partial(self._cursor.renew, dispatcher.backlog.progress)
            dispatcher.skip_to(await self._turns.take(renew))
        except LeaseLostError as error:
            log.info("%s makes its consumers reconnect. %s", self._id, error)
            self._disconnect_all()
        self.pump()

    async def _release(self) -> None:
        if not self._cursor.lease.is_ours:
            return
        dispatcher = self.dispatcher
        progress = dispatcher.backlog.progress if dispatcher else self._cursor.lease.stored.progress
        try:
            with suppress(LeaseLostError):
                await self._cursor.release(progress)
        except Exception as error:
            if self.has_lease:
                raise
            self._services.report(f"{self._id} cannot save its progress", error)

    async def _until_it_works(self, step: Callable[[], Awaitable[None]]) -> None:
        pause = _FIRST_RETRY_SECONDS
        while True:
            try:
                await step()
            except Exception as error:
                self._stall(step, error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
            else:
                if self._faults.pop(step, None) and not self._faults:
                    log.warning("%s is no longer stalled.", self._id)
                return

    def _stall(self, step: object, error: Exception) -> None:
        if type(error) is not type(self._faults.get(step)):
            self._services.report(f"{self._id} is stalled", error)
        self._faults[step] = error
        self.opened.set()

    def _disconnect_all(self) -> None:
        for consumer in list(self._consumers):
            consumer.disconnect()

    @contextmanager
    def _ending_on_a_bug(self) -> Iterator[None]:
        """Its consumers start afresh, and no other subscription or connection is touched."""
        try:
            yield
        except Exception as error:
            self._services.report(f"{self._id} makes its consumers reconnect", error)
            self._disconnect_all()


def _unreachable(owner: Peer | None) -> OffloaderError:
    where = f"{owner.host}:{owner.port}" if owner else "an unknown address"
    return OffloaderError(
        f"Its cold backlog is being sent by the gateway at {where}, which cannot be reached from "
        "here. Set gateway.peer_listen and gateway.peer_host on that one."
    )
