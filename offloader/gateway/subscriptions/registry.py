"""The subscriptions that are in use, on all connections."""

import asyncio
from contextlib import suppress

from offloader.catalog.cursors import Peer
from offloader.errors import OffloaderError
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.consumer import disconnect_all
from offloader.gateway.subscriptions.options import ConsumerOptions, SubscriptionId
from offloader.gateway.subscriptions.ownership import Ownership, cursor_of
from offloader.gateway.subscriptions.subscription import Subscription

_MAX_BUFFERED_BYTES = 128 << 20
_OWNER_SECONDS = 2.0
# Each renewal is a request to the store, so many leases are renewed less often.
_RENEWALS_A_TICK = 25
_MOST_TICKS_BETWEEN_RENEWALS = 3


class Subscriptions:
    def __init__(self, services: Services) -> None:
        self.services = services
        self._all: dict[SubscriptionId, Subscription] = {}
        self._ticks = 0

    def find(self, id_: SubscriptionId) -> Subscription:
        if id_ not in self._all:
            self._all[id_] = Subscription(id_, self.services)
        return self._all[id_]

    async def owner(self, options: ConsumerOptions) -> Peer | None:
        """The other gateway that should have this consumer. Its session has the last word."""
        id_ = options.subscription
        session = self._all[id_].session if id_ in self._all else None
        if options.is_reader or (session and session.dispatcher):
            return None
        with suppress(OffloaderError, TimeoutError):
            return await asyncio.wait_for(cursor_of(self.services, id_).owner(), _OWNER_SECONDS)
        return None

    def tick(self) -> None:
        """Call it once a second."""
        self._all = {id_: each for id_, each in self._all.items() if not each.is_unused}
        sessions = [each.session for each in self._all.values() if each.session]
        for session in sessions:
            session.tick()
        owning = [session.ownership for session in sessions if session.ownership.has_lease]
        self._renew(owning)
        metrics = self.services.metrics
        dispatchers = [session.dispatcher for session in sessions]
        metrics.cold_subscriptions.set(sum(each.is_cold for each in dispatchers if each))
        metrics.stalled_subscriptions.set(sum(each.stalls.fault is not None for each in sessions))
        metrics.owned_subscriptions.set(len(owning))
        self._limit_buffered_bytes()

    def _renew(self, owning: list[Ownership]) -> None:
        self._ticks += 1
        period = min(1 + len(owning) // _RENEWALS_A_TICK, _MOST_TICKS_BETWEEN_RENEWALS)
        for ownership in owning[self._ticks % period :: period]:
            ownership.renew_soon()

    def _limit_buffered_bytes(self) -> None:
        excess = sum(each.buffered_bytes for each in self._all.values()) - _MAX_BUFFERED_BYTES
        largest_first = sorted(self._all.values(), key=lambda each: -each.buffered_bytes)
        for subscription in largest_first:
            if excess <= 0:
                return
            excess -= subscription.buffered_bytes
            disconnect_all(each for each in subscription.consumers if each.buffered_bytes)
