"""Making and deleting subscriptions, and their properties."""

import asyncio
from contextlib import AsyncExitStack

import httpx

from offloader.catalog.cursors import PROPERTY
from offloader.errors import AccessDeniedError, UnknownTopicError
from offloader.gateway.admin.bodies import id_in, properties_in
from offloader.gateway.admin.call import Call, edited, for_each, is_not_found, on_all, require
from offloader.gateway.subscriptions.cursors.durable import new_property
from offloader.gateway.subscriptions.options import SubscriptionId
from offloader.positions import EARLIEST, LATEST, Position

_RECORD_SECONDS = 3.0


async def stored_properties(call: Call) -> httpx.Response:
    """It changes nothing, and takes the right to consume from that very subscription."""
    return await call.ask("GET", "/properties")


async def has_cold_backlog(call: Call) -> bool:
    """Not found is no failure here: a replicator can be skipped too, and has no properties."""
    reply = await stored_properties(call)
    return not is_not_found(reply) and PROPERTY in require(reply).json()


async def create(call: Call) -> httpx.Response:
    wanted = id_in(call, LATEST)
    start = wanted.position
    if start == LATEST or not await _may_be_cold(call, start):
        return await call.forward()
    wanted.properties = (wanted.properties or {}) | {PROPERTY: new_property(start)}
    reply = await call.forward(body=wanted.model_dump_json(by_alias=True).encode())
    if reply.is_success:
        # The subscription is whole without it, so the store need not answer.
        recording = call.services.spawn(_record_start(call))
        await asyncio.wait([recording], timeout=_RECORD_SECONDS)
    return reply


async def _may_be_cold(call: Call, start: Position) -> bool:
    if start == EARLIEST:
        return True
    if not is_not_found(reply := await stored_properties(call)):
        require(reply)

    async def is_cold(each: Call) -> bool:
        try:
            return start < await each.cold_part().refresh()
        except UnknownTopicError:
            return False

    return any(await for_each(is_cold, await call.parts()))


async def _record_start(call: Call) -> None:
    """Record where its cold part ends, before the broker's moves on, or that it has none."""

    async def record(each: Call) -> None:
        await each.cold_part().cursor(each.name).skip_to(EARLIEST)

    try:
        await for_each(record, await call.parts())
    except Exception as error:
        call.services.report(f"Cannot record a new subscription of {call.topic}", error)


async def delete(call: Call) -> httpx.Response:
    reply = await call.forward()
    if reply.is_success:
        await for_each(delete_cursor, await call.parts())
    return reply


async def delete_cursor(call: Call) -> None:
    """Remove its object from the bucket, unless it has been made again."""
    if is_not_found(await stored_properties(call)):
        id_ = SubscriptionId(call.topic, call.name)
        await call.context.subscriptions.find(id_).delete_cursor()


async def get_properties(call: Call) -> httpx.Response:
    reply = require(await call.forward())
    return edited(reply, {name: value for name, value in reply.json().items() if name != PROPERTY})


async def set_properties(call: Call) -> httpx.Response:
    """The broker would replace them all, and ours differs from partition to partition."""
    wanted = properties_in(call)

    async def set_on(each: Call) -> httpx.Response:
        is_cold = PROPERTY in require(await stored_properties(each)).json()
        async with AsyncExitStack() as locks:
            # Without the bucket no seek can give it a cold backlog, and a live one need not wait.
            if is_cold or await each.services.storage.watch.answers():
                cursor = each.cold_part().cursor(each.name)
                try:
                    await locks.enter_async_context(cursor.keeping_property())
                except AccessDeniedError:
                    if is_cold:
                        raise
            present = require(await stored_properties(each)).json()
            ours = {name: value for name, value in present.items() if name == PROPERTY}
            return await each.ask("PUT", "/properties", wanted | ours)

    return await on_all(set_on, await call.parts())
