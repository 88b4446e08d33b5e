"""Statistics, with each subscription's cold backlog counted in."""

import asyncio
from typing import Any

import httpx

from offloader.catalog.cursors import PROPERTY
from offloader.errors import OffloaderError
from offloader.gateway.admin.bodies import id_in
from offloader.gateway.admin.broker_stats import BrokerStats
from offloader.gateway.admin.call import WARNING, Call, RefusedError, edited, for_each, require
from offloader.gateway.admin.subscriptions import has_cold_backlog
from offloader.gateway.admin.upstream import refusal
from offloader.gateway.cold.pages import metadata_of
from offloader.topics import partition_named

_UNCOUNTED = "The backlog is larger: its cold part could not be counted. See the gateway's log."
_OF_A_READER = "The backlog may be larger: its cold part is not counted, as it is not durable."
_COUNT_SECONDS = 10.0
_PROPERTIES = "subscriptionProperties"
_EARLIEST_TIME = "earliestMsgPublishTimeInBacklog"
_EARLIEST_TIME_OF_ALL = "earliestMsgPublishTimeInBacklogs"


async def stats(call: Call) -> httpx.Response:
    reply = require(await call.forward())
    found = reply.json()
    if not (on_broker := BrokerStats(call, found)).maybe_cold:
        return reply
    await _count_in(on_broker, _deadline())
    return edited(reply, found)


async def partitioned_stats(call: Call) -> httpx.Response:
    query = call.request.with_parameter("perPartition", "true").query
    reply = require(await call.forward(query=query))
    found, deadline = reply.json(), _deadline()
    parts = found["partitions"]

    async def count_in(url: str) -> None:
        if partition := partition_named(url.encode()):
            await _count_in(BrokerStats(call.about(partition), parts[url]), deadline)

    if names := BrokerStats(call, found).maybe_cold:
        await for_each(count_in, parts)
        _sum_up(found, list(parts.values()), ["backlogSize"], _EARLIEST_TIME_OF_ALL)
    for name in names:
        total = found["subscriptions"][name]
        subscriptions = [
            each["subscriptions"][name] for each in parts.values() if name in each["subscriptions"]
        ]
        counts = ["msgBacklog", "msgBacklogNoDelayed", "backlogSize"]
        _sum_up(total, subscriptions, counts, _EARLIEST_TIME)
        total[_PROPERTIES] = {
            key: value for each in subscriptions for key, value in (each[_PROPERTIES] or {}).items()
        }
    if not call.request.flag("perPartition", default=True):
        parts.clear()
    return edited(reply, found)


async def internal_stats(call: Call) -> httpx.Response:
    """They describe BookKeeper, so they stay the broker's."""
    reply = require(await call.forward())
    found = reply.json()
    for partition in [found, *found.get("partitions", {}).values()]:
        for cursor in (partition.get("cursors") or {}).values():
            (cursor.get(_PROPERTIES) or {}).pop(PROPERTY, None)
    return edited(reply, found)


async def backlog_size(call: Call) -> httpx.Response:
    """The size of the backlog from a given message on."""
    start = id_in(call).position
    reply = require(await call.forward())
    cold = call.cold_part()
    if start >= (hot_start := await cold.refresh()):
        return reply
    # As a broker does, it leaves out that message itself.
    size = (await cold.count([(start.next_entry(), hot_start)])).size
    return edited(reply, reply.json() + size)


async def analyze_backlog(call: Call) -> httpx.Response:
    """It runs the broker's entry filters, which the gateway does not have."""
    if await has_cold_backlog(call):
        reason = "Part of this backlog is only in the bucket, and cannot be analysed. See stats."
        return refusal(httpx.codes.PRECONDITION_FAILED, reason)
    return await call.forward()


def _deadline() -> float:
    return asyncio.get_running_loop().time() + _COUNT_SECONDS


async def _count_in(on_broker: BrokerStats, deadline: float) -> None:
    """Monitoring must go on while the store is down, so a failure only marks the subscription."""
    call, stats = on_broker.call, on_broker.found
    services, cold = call.services, call.cold_part()

    async def count_in(name: str) -> None:
        hot_start, subscription = await cold.refresh(), stats["subscriptions"][name]
        if state := cold.state:
            # On a topic that it has emptied, Pulsar 3.0 still counts the last ledger.
            hot_entries = sum(ledger.entries for ledger in state.ledgers)
            for count in "msgBacklog", "msgBacklogNoDelayed":
                subscription[count] = min(subscription[count], hot_entries)
        spans = (await cold.cursor(name).progress()).unacknowledged
        if not (entries := (await cold.count(spans)).entries):
            return
        # A broker counts the bytes of all that follows the first unacknowledged entry.
        size = (await cold.count([(spans[0][0], hot_start)])).size + stats["storageSize"]
        wants_time = call.request.flag("getEarliestTimeInBacklog", default=False)
        if wants_time and (first := await cold.first_entry(spans)):
            subscription[_EARLIEST_TIME] = time = metadata_of(first).publish_time
            stats[_EARLIEST_TIME_OF_ALL] = _earliest([time, stats.get(_EARLIEST_TIME_OF_ALL, 0)])
        subscription["msgBacklog"] += entries
        subscription["msgBacklogNoDelayed"] += entries
        if subscription["backlogSize"] >= 0:
            subscription["backlogSize"] = size
        stats["backlogSize"] = max(stats["backlogSize"], size)

    for name in on_broker.with_cold_backlog:
        properties = stats["subscriptions"][name][_PROPERTIES]
        del properties[PROPERTY]
        try:
            async with asyncio.timeout_at(deadline):
                if await cold.storage.watch.answers():  # An outage is logged once, and not here.
                    await count_in(name)
                    continue
        except (OffloaderError, TimeoutError) as error:
            cause = error if isinstance(error, OffloaderError) else OffloaderError("It is slow.")
            services.report(f"Cannot count the cold backlog of {name} on {call.topic}", cause)
        properties[WARNING] = _UNCOUNTED
    try:
        async with asyncio.timeout_at(deadline):
            readers = await on_broker.readers_maybe_cold()
    except (OffloaderError, RefusedError, TimeoutError):
        readers = on_broker.readers
    for each in map(stats["subscriptions"].get, readers):
        each[_PROPERTIES] = (each.get(_PROPERTIES) or {}) | {WARNING: _OF_A_READER}


def _sum_up(total: Any, parts: list[Any], counts: list[str], time: str) -> None:
    for field in counts:
        total[field] = sum(each[field] for each in parts)
    total[time] = _earliest([each.get(time, 0) for each in parts]) or total.get(time, 0)


def _earliest(times: list[int]) -> int:
    """0 and -1 stand for none."""
    return min((time for time in times if time > 0), default=0)
