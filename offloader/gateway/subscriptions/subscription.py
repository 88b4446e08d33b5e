"""A subscription as this gateway sees it: the consumers that the broker has accepted for it."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from offloader.catalog.cursors import Progress
from offloader.errors import AccessDeniedError, UnavailableError
from offloader.gateway.cold.filters import refuse_if_filtered
from offloader.gateway.cold.history import History
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.consumer import MAX_HELD_BYTES, Consumer, HotRun
from offloader.gateway.subscriptions.dispatcher import Dispatcher
from offloader.gateway.subscriptions.options import SubscriptionId, SubscriptionType, Target
from offloader.gateway.subscriptions.session import Session, cursor_of, history_for, resolve
from offloader.gateway.subscriptions.turns import Turns
from offloader.positions import Position

# Clients subscribe again within a second of a seek, and back off to a minute if that fails.
_SECONDS_TO_KEEP_A_SEEK = 300.0


class Subscription:
    """It has a session while it has consumers, and a new one after each seek."""

    def __init__(self, id_: SubscriptionId, services: Services) -> None:
        self.id = id_
        self.session: Session | None = None
        self.turns = Turns(services)
        self._services = services
        self._consumers: list[Consumer] = []
        self._sought: Progress | None = None
        self._sought_until = 0.0

    @property
    def is_unused(self) -> bool:
        is_awaited = self._sought is not None and time.monotonic() < self._sought_until
        return not (self._consumers or self.turns.is_busy or is_awaited)

    @property
    def dispatcher(self) -> Dispatcher | None:
        return self.session.dispatcher if self.session else None

    @property
    def held_bytes(self) -> int:
        return sum(consumer.held_bytes for consumer in self._consumers)

    def join(self, consumer: Consumer) -> None:
        kind = consumer.options.type
        for other in self._consumers[:]:
            # The broker would have refused, had it not given up on that one's connection.
            if kind is SubscriptionType.EXCLUSIVE or other.options.type is not kind:
                other.disconnect()
        self._consumers.append(consumer)
        if self.session:
            self.session.note_joined()
            if kind is SubscriptionType.FAILOVER and consumer.is_active:
                # The broker said so before it answered SUBSCRIBE, so the session has yet to hear.
                consumer.is_active = False
                self.set_active(consumer, True)
        self._begin()

    def leave(self, consumer: Consumer) -> None:
        self._consumers.remove(consumer)
        if not self._consumers:
            self._end()
        elif self.dispatcher:
            self.dispatcher.take_back(consumer)
            self.pump()

    def set_active(self, consumer: Consumer, is_active: bool) -> None:
        if is_active == consumer.is_active:
            return
        if self.dispatcher:
            self.dispatcher.take_back(consumer)
        consumer.is_active = is_active
        if is_active:
            # The one that was active hears of it on its own connection, which may be backed up.
            self._consumers.sort(key=lambda each: each is not consumer)
        else:
            consumer.discard_held()  # The broker sends it to the next one.
        # The one that was active may have left for a seek at another gateway.
        session = self.session
        reads_otherwise = session and session.reads_compacted != consumer.options.read_compacted
        if is_active and session and session.has_lease and not reads_otherwise:
            session.doubt_lease()
        elif is_active and (reads_otherwise or (self.dispatcher and self.id.is_durable)):
            self._end()
            self._begin()
        self.pump()

    def pump(self) -> None:
        if self.session:
            self.session.pump()

    def take_hot(self, consumer: Consumer, run: HotRun) -> None:
        consumer.hold(run)
        self.pump()
        if consumer.held:
            run.data = bytes(run.data)  # or it would keep all that was received with it
        held_before = consumer.held_bytes - len(run.data)
        if held_before > MAX_HELD_BYTES:
            consumer.disconnect()
        elif held_before <= MAX_HELD_BYTES // 2 < consumer.held_bytes:
            # Large messages outrun a look at the edge, and would again after each reconnect.
            consumer.pause_broker_while(
                lambda: bool(self.dispatcher and self.dispatcher.needs_look)
            )

    def acknowledge(
        self, consumer: Consumer, acks: Sequence[tuple[Position, int]], *, cumulative: bool
    ) -> None:
        """Each is a position, and the messages of its batch that are left unacknowledged."""
        if self.session:
            self.session.acknowledge(acks, cumulative=cumulative)
        if self.dispatcher and self.dispatcher.backlog.is_overloaded:
            consumer.disconnect()
        self.pump()

    def has_cold_among(self, start: Position, stop: Position) -> bool:
        """Whether anything unacknowledged there is known only to this gateway."""
        if (dispatcher := self.dispatcher) is None:
            return False
        return dispatcher.backlog.unacknowledged.overlaps(start, min(stop, dispatcher.edge))

    def redeliver(self, consumer: Consumer, positions: Sequence[Position]) -> None:
        if consumer.is_active and not consumer.options.type.is_shared:
            consumer.discard_held()  # The broker starts over.
        if self.dispatcher:
            self.dispatcher.redeliver(consumer, positions)
        self.pump()

    def drop_held(self) -> None:
        for consumer in [each for each in self._consumers if each.held_bytes]:
            consumer.disconnect()

    async def seek(
        self,
        consumer: Consumer,
        target: Target,
        move_on_broker: Callable[[Position | None], Awaitable[bool]],
    ) -> bool:
        """The broker moves its own cursor, and so has its say on whether this is allowed.

        It is given the position that the target stands for, or None if only it can know.
        """
        return await self.turns.take(partial(self._seek, consumer, target, move_on_broker))

    async def forget(self) -> None:
        """The broker has deleted it. Where there is a broker, its object is merely litter now."""
        services = self._services
        lease = cursor_of(services, History(services, self.id.partition), self.id).lease
        if not services.has_broker:
            await self.turns.take(lease.delete)
        elif self.id.is_durable and await services.archive.answers():
            with suppress(AccessDeniedError, UnavailableError):
                await self.turns.take(lease.delete)

    async def _seek(
        self,
        consumer: Consumer,
        target: Target,
        move_on_broker: Callable[[Position | None], Awaitable[bool]],
    ) -> bool:
        history = history_for(self._services, consumer.options)
        await history.look()
        position = await resolve(target, history)
        progress = Progress.starting_at(position, target.bits) if position else Progress()
        await refuse_if_filtered(self._services, history, progress.first)

        async def move() -> bool:
            earlier = self._consumers[:]
            if not await move_on_broker(position):
                return False
            for other in earlier:  # The broker leaves Failover's standbys connected.
                other.disconnect()
            return True

        if not consumer.options.is_reader:
            return await cursor_of(self._services, history, self.id).seek(progress, move)
        if is_moved := await move():
            self._sought, self._sought_until = progress, time.monotonic() + _SECONDS_TO_KEEP_A_SEEK
        return is_moved

    def _take_sought(self) -> Progress | None:
        sought, self._sought = self._sought, None
        return sought

    def _begin(self) -> None:
        if self._consumers and self.session is None:
            self.session = Session(
                self.id, self._consumers, self._take_sought, self.turns, self._services
            )

    def _end(self) -> None:
        session, self.session = self.session, None
        if session:
            session.stop()
