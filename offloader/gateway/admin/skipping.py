"""`skip`, `clear-backlog` and `expire-messages`: all that moves a subscription forward."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any

import httpx

from offloader.catalog.cursors import PROPERTY
from offloader.gateway.admin.bodies import id_in
from offloader.gateway.admin.call import Call, RefusedError, for_each, on_all, require
from offloader.gateway.admin.readers import refuse_cold_readers
from offloader.gateway.admin.resetting import start_at
from offloader.gateway.admin.subscriptions import has_cold_backlog
from offloader.gateway.admin.upstream import refusal
from offloader.positions import LATEST
from offloader.units import now_millis

NOTHING_MOVED = "Nothing was moved:"
OTHERS_MOVED = "The other backlogs were moved, but"

_COMPACTION = "__compaction"
_NO_STATS: dict[str, Any] = {"subscriptions": {}, "replication": {}}

# It takes the call, and the numbers in its path.
Handler = Callable[..., Awaitable[httpx.Response]]


def unless_a_cold_reader(move: Handler) -> Handler:
    """The broker would move such a subscription over hot messages, and leave it the cold ones."""

    async def checked(call: Call, *numbers: int) -> httpx.Response:
        await refuse_cold_readers(await with_stats(await _parts(call)), NOTHING_MOVED)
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
    await for_each(clear_cold, map(call.about, await call.partitions()))
    return reply


async def clear_cold(call: Call) -> None:
    """Only once the broker has cleared its own part for this caller."""
    await call.cold_part().cursor(call.name).skip_to(LATEST)


async def truncate(call: Call) -> httpx.Response:
    """It would move the hold over what is not yet copied, and leave what is copied readable."""
    for each, stats in await with_stats(await _parts(call)):
        history = each.cold_part().history
        if stats is not _NO_STATS and not has_hold(each, stats):
            await history.look()
        if has_hold(each, stats) or (history.state and await history.head()):
            reason = (
                f"{each.topic} is offloaded, and a truncate deletes nothing from the bucket. To "
                "empty its subscriptions, use clear-backlog. To delete its messages, truncate it "
                "at a broker and run `offloader purge`."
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
        cold = each.cold_part()
        await cold.history.look()
        await cold.cursor(each.name).skip_to(await cold.history.find_time(before) or LATEST)
        return httpx.Response(httpx.codes.NO_CONTENT)

    return await call.on_partitions(expire)


async def expire_all_by_age(call: Call, seconds: int) -> httpx.Response:
    """One subscription at a time, so that the hold keeps what is not yet copied."""

    async def expire(pair: tuple[Call, Any]) -> httpx.Response:
        each, stats = pair
        if not (names_with_cold_backlog(stats) or has_hold(each, stats)):
            return await each.forward()
        one = replace(each, action=f"/expireMessages/{seconds}")
        names = [name for name in names_but_the_hold(each, stats) if name != _COMPACTION]
        return await on_all(lambda name: expire_by_age(one.about(one.topic, name), seconds), names)

    found = await with_stats(await _parts(call))
    reply = require(await on_all(expire, found))
    await refuse_cold_readers(found, OTHERS_MOVED)
    return reply


async def expire_by_id(call: Call) -> httpx.Response:
    target = id_in(call)
    if not await has_cold_backlog(call) or await call.partitions() != [call.topic]:
        return await call.forward()
    cold, first_kept = call.cold_part(), LATEST
    cursor = cold.cursor(call.name)
    if target.position < await cold.history.look():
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


async def _parts(call: Call) -> list[Call]:
    return [call.about(partition) for partition in await call.partitions()]


async def with_stats(calls: list[Call]) -> list[tuple[Call, Any]]:
    """A partition that does not exist has no subscriptions."""

    async def stats_if_there(call: Call) -> Any:
        try:
            return await _stats_of(call)
        except RefusedError as error:
            if error.reply.status_code != httpx.codes.NOT_FOUND:
                raise
            return _NO_STATS

    return list(zip(calls, await for_each(stats_if_there, calls), strict=True))


async def _stats_of(call: Call) -> Any:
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
