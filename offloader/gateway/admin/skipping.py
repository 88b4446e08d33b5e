"""`skip`, `clear-backlog` and `expire-messages`: all that moves a subscription forward."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

import httpx

from offloader.broker.admin.replies import COMPACTION_CURSOR
from offloader.gateway.admin.bodies import id_in
from offloader.gateway.admin.broker_stats import BrokerStats, broker_stats, refuse_cold_readers
from offloader.gateway.admin.call import Call, for_each, on_all, require
from offloader.gateway.admin.resetting import start_at
from offloader.gateway.admin.subscriptions import has_cold_backlog
from offloader.gateway.admin.upstream import refusal
from offloader.positions import LATEST
from offloader.units import now_millis

_NOTHING_MOVED = "Nothing was moved:"
OTHERS_MOVED = "The other backlogs were moved, but"

# It takes the call, and the numbers in its path.
Handler = Callable[..., Awaitable[httpx.Response]]


def unless_a_cold_reader(move: Handler) -> Handler:
    """The broker would move such a subscription over hot messages, and leave it the cold ones."""

    async def checked(call: Call, *numbers: int) -> httpx.Response:
        await refuse_cold_readers(await broker_stats(await call.parts()), _NOTHING_MOVED)
        return await move(call, *numbers)

    return checked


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
    await for_each(clear_cold, await call.parts())
    return reply


async def clear_cold(call: Call) -> None:
    """Only once the broker has cleared its own part for this caller."""
    await call.cold_part().cursor(call.name).skip_to(LATEST)


async def truncate(call: Call) -> httpx.Response:
    """It would move the hold over what is not yet copied, and leave what is copied readable."""
    for stats in await broker_stats(await call.parts()):
        cold = stats.call.cold_part()
        if stats.exists and not stats.has_hold:
            await cold.refresh()
        if stats.has_hold or (cold.state and await cold.head()):
            reason = (
                f"{cold.partition} is offloaded, and a truncate deletes nothing from the bucket. "
                "To empty its subscriptions, use clear-backlog. To delete its messages, truncate "
                "it at a broker and run `offloader purge`."
            )
            return refusal(httpx.codes.PRECONDITION_FAILED, reason)
    return await call.forward()


async def expire_by_age(call: Call, seconds: int) -> httpx.Response:
    before = now_millis() - 1000 * seconds

    async def expire(each: Call) -> httpx.Response:
        reply = await each.forward()
        # A conflict is how the broker tells a caller with the right that it had nothing to do.
        is_allowed = reply.is_success or reply.status_code == httpx.codes.CONFLICT
        if not (is_allowed and await has_cold_backlog(each)):
            return reply
        cold = await each.refreshed_cold_part()
        await cold.cursor(each.name).skip_to(await cold.find_time(before) or LATEST)
        return httpx.Response(httpx.codes.NO_CONTENT)

    return await on_all(expire, await call.parts())


async def expire_all_by_age(call: Call, seconds: int) -> httpx.Response:
    """One subscription at a time, so that the hold keeps what is not yet copied."""

    async def expire(stats: BrokerStats) -> httpx.Response:
        if not (stats.with_cold_backlog or stats.has_hold):
            return await stats.call.forward()
        one = replace(stats.call, action=f"/expireMessages/{seconds}")
        names = [name for name in stats.all_but_the_hold if name != COMPACTION_CURSOR]
        return await on_all(lambda name: expire_by_age(one.about(one.topic, name), seconds), names)

    found = await broker_stats(await call.parts())
    reply = require(await on_all(expire, found))
    await refuse_cold_readers(found, OTHERS_MOVED)
    return reply


async def expire_by_id(call: Call) -> httpx.Response:
    target = id_in(call)
    if not await has_cold_backlog(call) or await call.is_partitioned():
        return await call.forward()
    cold, first_kept = call.cold_part(), LATEST
    cursor = cold.cursor(call.name)
    if target.position < await cold.refresh():
        position, bits = await start_at(cold, target)
        if bits and (await cursor.progress()).first <= position:
            reason = (
                "An expiry cannot end inside a cold batch. Leave out the batch index to expire "
                "the whole batch, or use reset-cursor."
            )
            return refusal(httpx.codes.PRECONDITION_FAILED, reason)
        # The broker expires the entry that a reset would go to.
        first_kept = position if bits or target.entry < 0 else position.next_entry()
    reply = require(await call.forward())
    await cursor.skip_to(first_kept)
    return reply
