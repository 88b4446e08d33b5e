"""Takes, renews and gives up the lease on a cold backlog, so that only one gateway sends it."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial

from offloader.catalog.cursors import CursorProgress, Peer
from offloader.errors import OffloaderError
from offloader.gateway.cold.history import ColdHistory
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.consumer import Consumer, disconnect_all
from offloader.gateway.subscriptions.cursors.cursor import (
    ColdOnlyCursor,
    Cursor,
    FindStart,
    NonDurableCursor,
)
from offloader.gateway.subscriptions.cursors.durable import DurableCursor
from offloader.gateway.subscriptions.cursors.lease import (
    POLL_SECONDS,
    TAKEOVER_SECONDS,
    LeaseLostError,
)
from offloader.gateway.subscriptions.dispatch.backlog import Backlog
from offloader.gateway.subscriptions.dispatch.dispatcher import Dispatcher
from offloader.gateway.subscriptions.options import SubscriptionId
from offloader.gateway.subscriptions.steps import Stalls, StepQueue

log = logging.getLogger(__name__)

# A broker waits a second before it names the active consumer.
_SECONDS_WITHOUT_AN_ACTIVE_CONSUMER = 3.0


class _State(Enum):
    OPENING = auto()  # Its start is not known yet, or another gateway may still own it.
    OWNING = auto()  # It has the lease, and sends cold entries while that is valid.
    ALONE = auto()  # It needs no lease: it is a reader, or has nothing cold.
    GIVEN_UP = auto()  # The session has stopped, or the active consumer is elsewhere.


def cursor_of(
    services: Services, id_: SubscriptionId, history: ColdHistory | None = None
) -> Cursor:
    history = history or ColdHistory(services.storage, id_.partition)
    if not id_.is_durable:
        return NonDurableCursor(services, history, id_.name)
    kind = DurableCursor if services.has_broker else ColdOnlyCursor
    return kind(services, history, id_.name)


class Ownership:
    """One session's lease. The steps are `claim`, `begin`, `keep` and `give_up`, in that order."""

    def __init__(
        self,
        cursor: Cursor,
        consumers: Sequence[Consumer],
        steps: StepQueue,
        stalls: Stalls,
        services: Services,
    ) -> None:
        self.cursor = cursor
        self._id = consumers[0].options.subscription
        self._consumers = consumers
        self._steps = steps
        self._stalls = stalls
        self._services = services
        self._state = _State.OPENING
        self._backlog: Backlog | None = None
        self._is_due = asyncio.Event()
        self._was_active_at = time.monotonic()

    @property
    def has_lease(self) -> bool:
        return self._state is _State.OWNING

    @property
    def may_send_cold(self) -> bool:
        return self._state is _State.ALONE or self.cursor.lease.is_valid

    async def claim(self, find_start: FindStart) -> CursorProgress:
        """Wait for the lease, if one is needed. Consumers whose owner is alive are sent to it."""

        async def attempt() -> CursorProgress | None:
            with suppress(LeaseLostError):
                return await self.cursor.claim(find_start)
            return await self.cursor.claim(find_start)

        lease, since = self.cursor.lease, time.monotonic()
        while (progress := await self._steps.run(attempt)) is None:
            owner = lease.rival(lease.stored)
            if owner and await self._services.peer_answers(owner):
                disconnect_all(self._consumers)
            if is_late := time.monotonic() - since > 2 * TAKEOVER_SECONDS:
                self._stalls.note(_unreachable(owner))
            await asyncio.sleep(TAKEOVER_SECONDS / 4 if is_late else POLL_SECONDS)
        return progress

    def begin(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._state = _State.OWNING if self.cursor.lease.is_ours else _State.ALONE
        if self.has_lease and not backlog.unacknowledged:
            self.renew_soon()

    async def keep(self, dispatcher: Dispatcher, on_renewed: Callable[[], None]) -> None:
        """Save the progress and check the cursor each time that is due, until it is given up."""
        renew = partial(self._renew, dispatcher, on_renewed)
        while self._state is not _State.GIVEN_UP:
            await self._is_due.wait()
            self._is_due.clear()
            await self._stalls.retry(renew if self.has_lease else self._confirm_alone)

    def renew_soon(self) -> None:
        self._is_due.set()

    def recheck(self) -> None:
        """Trust the lease no more until it is renewed: a seek may have moved the cursor."""
        if self._state is not _State.OPENING:
            self.cursor.lease.invalidate()
            self.renew_soon()

    def give_up(self) -> None:
        self._state = _State.GIVEN_UP
        self._steps.add(self._release)

    async def _confirm_alone(self) -> None:
        """A consumer that has yet to hear of a seek keeps this session alive past it."""
        cursor = self.cursor
        if isinstance(cursor, DurableCursor) and await self._steps.run(cursor.has_backlog):
            disconnect_all(self._consumers)

    async def _renew(self, dispatcher: Dispatcher, on_renewed: Callable[[], None]) -> None:
        if not dispatcher.backlog.unacknowledged:
            await self._steps.run(self._release)
            self._state = _State.ALONE
            return
        if any(consumer.is_active for consumer in self._consumers) or not self._id.is_durable:
            self._was_active_at = time.monotonic()
        elif time.monotonic() - self._was_active_at > _SECONDS_WITHOUT_AN_ACTIVE_CONSUMER:
            self.give_up()  # The active one's gateway may be unable to forward it here.
            return
        try:
            renew = partial(self.cursor.renew, dispatcher.backlog.progress)
            dispatcher.skip_to(await self._steps.run(renew))
        except LeaseLostError as error:
            log.info("%s makes its consumers reconnect. %s", self._id, error)
            disconnect_all(self._consumers)
        on_renewed()

    async def _release(self) -> None:
        if not self.cursor.lease.is_ours:
            return
        progress = (self._backlog or self.cursor.lease.stored).progress
        try:
            with suppress(LeaseLostError):
                await self.cursor.release(progress)
        except Exception as error:
            if self.has_lease:
                raise
            self._services.report(f"{self._id} cannot save its progress", error)


def _unreachable(owner: Peer | None) -> OffloaderError:
    where = f"{owner.host}:{owner.port}" if owner else "an unknown address"
    return OffloaderError(
        f"Its cold backlog is being sent by the gateway at {where}, which cannot be reached from "
        "here. Set gateway.peer_listen and gateway.peer_host on that one."
    )
