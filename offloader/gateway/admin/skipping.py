"""`skip`, `clear-backlog` and `expire-messages`: all that moves a subscription forward."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import httpx

from offloader.catalog.cursors import PROPERTY
from offloader.gateway.admin.bodies import id_in
from offloader.gateway.admin.call import Call, for_each, on_all, require
from offloader.gateway.admin.resetting import start_at
from offloader.gateway.admin.subscriptions import has_cold_backlog
from offloader.positions import LATEST, Position
from offloader.units import now_millis

_COMPACTION = "__compaction"


async def skip(call: Call, count: int) -> httpx.Response:
    if count <= 0 or not await has_cold_backlog(call):
        return await call.forward()
    allowed = require(await call.ask("POST", "/skip/0"))
    cold = call.cold_part()
    cursor = cold.cursor(call.name)
    spans = (await cursor.exact_progress()).unacknowledged
    if first_kept := await cold.nth(spans, count):
        await cursor.skip_to(first_kept)
        return allowed
    rest = count - (await cold.count(spans)).entries
    await cursor.skip_to(LATEST)
    return await call.ask("POST", f"/skip/{rest}")


async def clear(call: Call) -> httpx.Response:
    reply = require(await call.forward())
    await for_each(clear_cold, map(call.about, await call.partitions()))
    return reply


async def clear_cold(call: Call) -> None:
    """Only once the broker has cleared its own part for this caller."""
    await call.cold_part().cursor(call.name).skip_to(LATEST)


async def truncate(call: Call) -> httpx.Response:
    """It clears every backlog. The archive stays, as only `purge` deletes from that."""
    reply = require(await call.forward())

    async def clear_all(each: Call) -> None:
        names = names_with_cold_backlog(await stats_of(each))
        await for_each(clear_cold, [each.about(each.topic, name) for name in names])

    await for_each(clear_all, map(call.about, await call.partitions()))
    return reply


async def expire_by_age(call: Call, seconds: int) -> httpx.Response:
    before = now_millis() - 1000 * seconds

    async def expire(each: Call) -> httpx.Response:
        reply = await each.forward()
        # A conflict is how the broker tells a caller with the right that it had nothing to do.
        is_allowed = reply.is_success or reply.status_code == httpx.codes.CONFLICT
        if not (is_allowed and await has_cold_backlog(each)):
            return reply
        cold = each.cold_part()
        await cold.history.look()
        await cold.cursor(each.name).skip_to(await cold.history.find_time(before) or LATEST)
        return httpx.Response(httpx.codes.NO_CONTENT)

    return await call.on_partitions(expire)


async def expire_all_by_age(call: Call, seconds: int) -> httpx.Response:
    """One subscription at a time, so that the hold keeps what is not yet copied."""

    async def expire(each: Call) -> httpx.Response:
        stats = await stats_of(each)
        if not (names_with_cold_backlog(stats) or has_hold(each, stats)):
            return await each.forward()
        one = replace(each, action=f"/expireMessages/{seconds}")
        names = [name for name in names_but_the_hold(each, stats) if name != _COMPACTION]
        return await on_all(lambda name: expire_by_age(one.about(one.topic, name), seconds), names)

    return await call.on_partitions(expire)


async def expire_by_id(call: Call) -> httpx.Response:
    target = id_in(call)
    reply = require(await call.forward())
    if await has_cold_backlog(call):
        cold, first_kept = call.cold_part(), LATEST
        if target.position < await cold.history.look():
            first_kept = _after_expiry_at(*await start_at(cold, target), target.entry)
        await cold.cursor(call.name).skip_to(first_kept)
    return reply


def _after_expiry_at(position: Position, bits: int, entry: int) -> Position:
    """The broker expires the entry that a reset would go to, unless that is part of a batch."""
    return position if bits or entry < 0 else position.next_entry()


async def stats_of(call: Call) -> Any:
    query = "subscriptionBacklogSize=false&excludePublishers=true&excludeConsumers=true"
    return require(await call.ask_topic("/stats", query)).json()


def names_with_cold_backlog(stats: Any) -> list[str]:
    subscriptions = stats["subscriptions"].items()
    return [
        n for n, each in subscriptions if PROPERTY in (each.get("subscriptionProperties") or ())
    ]


def has_hold(call: Call, stats: Any) -> bool:
    return len(list(names_but_the_hold(call, stats))) < len(stats["subscriptions"])


def names_but_the_hold(call: Call, stats: Any) -> Iterator[str]:
    suffix = call.context.services.archive.hold_suffix
    return (name for name in stats["subscriptions"] if not name.endswith(suffix))
