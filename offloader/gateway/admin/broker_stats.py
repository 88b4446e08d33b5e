"""What the broker's own stats say of a partition's subscriptions."""

from collections.abc import Iterable
from typing import Any

import httpx

from offloader.broker.admin.replies import parse_position
from offloader.catalog.cursors import PROPERTY
from offloader.gateway.admin.call import Call, RefusedError, for_each, is_not_found, require
from offloader.gateway.admin.upstream import refusal

_NO_STATS: dict[str, Any] = {"subscriptions": {}, "replication": {}}
_BRIEFLY = "subscriptionBacklogSize=false&excludePublishers=true&excludeConsumers=true"


class BrokerStats:
    """The stats of the topic that `call` is about. Each list has the names of subscriptions."""

    def __init__(self, call: Call, found: Any) -> None:
        self.call = call
        self.found = found
        subscriptions: dict[str, Any] = found["subscriptions"]
        self.exists = found is not _NO_STATS
        self.readers = [name for name, each in subscriptions.items() if not each["durable"]]
        self.with_cold_backlog = [
            name
            for name, each in subscriptions.items()
            if PROPERTY in (each.get("subscriptionProperties") or ())
        ]
        self.maybe_cold = list({*self.with_cold_backlog, *self.readers})
        is_hold = call.services.storage.is_hold
        self.all_but_the_hold = [name for name in subscriptions if not is_hold(name)]
        self.has_hold = any(map(is_hold, subscriptions))

    async def readers_maybe_cold(self) -> list[str]:
        """The readers that have acknowledged no hot message, if the partition has cold ones.

        Only its own gateway knows where a subscription that is not durable is in the cold part.
        """
        call = self.call
        if not (readers := [name for name in self.readers if call.subscription in (None, name)]):
            return []
        cold = await call.refreshed_cold_part()
        if cold.state is None or cold.state.has_every_ledger:
            return []
        cursors = require(await call.ask_topic("/internalStats")).json()["cursors"]

        def is_hot(name: str) -> bool:
            cursor = cursors.get(name)
            return bool(cursor) and parse_position(cursor["markDeletePosition"]) >= cold.hot_start

        behind = [name for name in readers if not is_hot(name)]
        if behind and await cold.storage.watch.answers():
            head = await cold.head()
            return behind if head and head.first_ledger < cold.hot_start.ledger else []
        return behind


async def broker_stats(calls: Iterable[Call]) -> list[BrokerStats]:
    """A partition that does not exist has no subscriptions."""

    async def ask(call: Call) -> BrokerStats:
        reply = await call.ask_topic("/stats", _BRIEFLY)
        return BrokerStats(call, _NO_STATS if is_not_found(reply) else require(reply).json())

    return await for_each(ask, calls)


async def refuse_cold_readers(partitions: Iterable[BrokerStats], outcome: str) -> None:
    async def refuse(stats: BrokerStats) -> None:
        if names := await stats.readers_maybe_cold():
            reason = (
                f"{outcome} {names[0]} of {stats.call.topic} is not durable and may be in the cold "
                "part, where only its own seek can move it."
            )
            raise RefusedError(refusal(httpx.codes.PRECONDITION_FAILED, reason))

    await for_each(refuse, partitions)
