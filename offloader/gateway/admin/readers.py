"""Subscriptions that are not durable. Only its own gateway knows where one is in the cold part."""

from collections.abc import Iterable
from typing import Any

import httpx

from offloader.gateway.admin.call import Call, RefusedError, for_each, require
from offloader.gateway.admin.upstream import refusal


async def readers_maybe_cold(call: Call, stats: Any) -> list[str]:
    """Those that the broker has not seen acknowledge a hot message, where there are cold ones."""
    readers = [name for name, each in stats["subscriptions"].items() if not each["durable"]]
    readers = [name for name in readers if call.subscription in (None, name)]
    if not readers:
        return []
    history = call.cold_part().history
    edge = await history.look()
    if history.state is None or history.state.has_every_ledger:
        return []
    cursors = require(await call.ask_topic("/internalStats")).json()["cursors"]

    def is_hot(name: str) -> bool:
        position = cursors[name]["markDeletePosition"] if name in cursors else "-1:-1"
        return tuple(map(int, position.split(":"))) >= edge[:2]

    behind = [name for name in readers if not is_hot(name)]
    if behind and await call.context.services.archive.answers():
        head = await history.head()
        return behind if head and head.first_ledger < edge.ledger else []
    return behind


async def refuse_cold_readers(found: Iterable[tuple[Call, Any]], outcome: str) -> None:
    """Each is a call about a partition, and that partition's stats."""

    async def refuse(pair: tuple[Call, Any]) -> None:
        if names := await readers_maybe_cold(*pair):
            reason = (
                f"{outcome} {names[0]} of {pair[0].topic} is not durable and may be in the cold "
                "part, where only its own seek can move it."
            )
            raise RefusedError(refusal(httpx.codes.PRECONDITION_FAILED, reason))

    await for_each(refuse, found)
