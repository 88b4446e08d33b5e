"""Making and deleting subscriptions, and their properties."""

import asyncio
from contextlib import AsyncExitStack

import httpx

from offloader.catalog.cursors import PROPERTY
from offloader.errors import AccessDeniedError, UnknownTopicError
from offloader.gateway.admin.bodies import id_in, properties_in
from offloader.gateway.admin.call import Call, edited, for_each, require
from offloader.gateway.subscriptions.durable_cursor import new_property
from offloader.gateway.subscriptions.options import SubscriptionId
from offloader.positions import EARLIEST, LATEST, Position

_PATIENCE_SECONDS = 3.0


async def stored_properties(call: Call) -> httpx.Response:
    """It changes nothing, and takes the right to consume from that very subscription."""
    return await call.ask("GET", "/properties")


async def has_cold_backlog(call: Call) -> bool:
    """Not found is no failure here: a replicator can be skipped too, and has no properties."""
    reply = await stored_properties(call)
    return reply.status_code != httpx.codes.NOT_FOUND and PROPERTY in require(reply).json()


async def create(call: Call) -> httpx.Response:
    wanted = id_in(call, LATEST)
    start = wanted.position
    if start == LATEST or not await _may_be_cold(call, start):
        return await call.forward()
    wanted.properties = (wanted.properties or {}) | {PROPERTY: new_property(start)}
    reply = await call.forward(body=wanted.model_dump_json(by_alias=True).encode())
    if reply.is_success:
        # The subscription is whole without it, so the store need not answer.
        settling = call.context.services.spawn(_settle(call))
        await asyncio.wait([settling], timeout=_PATIENCE_SECONDS)
    return reply


async def _may_be_cold(call: Call, start: Position) -> bool:
    if start == EARLIEST:
        return True
    if (reply := await stored_properties(call)).status_code != httpx.codes.NOT_FOUND:
        require(reply)

    async def is_cold(each: Call) -> bool:
        try:
            return start < await each.cold_part().history.look()
        except UnknownTopicError:
            return False

    return any(await for_each(is_cold, map(call.about, await call.partitions())))


async def _settle(call: Call) -> None:
    """Record where its cold part ends, before the broker's moves on, or that it has none."""

    async def settle(each: Call) -> None:
        await each.cold_part().cursor(each.name).skip_to(EARLIEST)

    try:
        await for_each(settle, map(call.about, await call.partitions()))
    except Exception as error:
        call.context.services.report(f"Cannot record a new subscription of {call.topic}", error)


async def delete(call: Call) -> httpx.Response:
    reply = await call.forward()
    if reply.is_success:
        await for_each(forget, map(call.about, await call.partitions()))
    return reply


async def forget(call: Call) -> None:
    """Remove its object from the bucket, unless it has been made again."""
    if (await stored_properties(call)).status_code == httpx.codes.NOT_FOUND:
        await call.context.subscriptions.find(SubscriptionId(call.topic, call.name)).forget()


async def get_properties(call: Call) -> httpx.Response:
    reply = require(await call.forward())
    return edited(reply, {name: value for name, value in reply.json().items() if name != PROPERTY})


async def set_properties(call: Call) -> httpx.Response:
    """The broker would replace them all, and ours differs from partition to partition."""
    wanted = properties_in(call)

    async def set_on(each: Call) -> httpx.Response:
        is_cold = PROPERTY in require(await stored_properties(each)).json()
        async with AsyncExitStack() as held:
            # Without the bucket no seek can give it a cold backlog, and a live one need not wait.
            if is_cold or await each.context.services.archive.answers():
                cursor = each.cold_part().cursor(each.name)
                try:
                    await held.enter_async_context(cursor.keeping_property())
                except AccessDeniedError:
                    if is_cold:
                        raise
            present = require(await stored_properties(each)).json()
            ours = {name: value for name, value in present.items() if name == PROPERTY}
            return await each.ask("PUT", "/properties", wanted | ours)

    return await call.on_partitions(set_on)
