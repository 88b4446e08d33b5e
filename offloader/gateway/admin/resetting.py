"""`reset-cursor`."""

from collections.abc import Awaitable, Callable
from functools import partial

import httpx

from offloader.catalog.cursors import MAX_BATCH_MESSAGES, CursorProgress
from offloader.gateway.admin.bodies import ResetCursorData, id_in, json_of, position_in_reply
from offloader.gateway.admin.call import Call, on_all, require
from offloader.gateway.admin.cold_part import ColdPart
from offloader.gateway.admin.subscriptions import stored_properties
from offloader.gateway.admin.upstream import refusal
from offloader.gateway.pulsar.translation import start_in
from offloader.positions import LATEST, Position
from offloader.wire.entries import message_count


async def reset_to_time(call: Call, timestamp: int) -> httpx.Response:
    async def reset(each: Call) -> httpx.Response:
        cold = await _permitted(each)
        on_broker = await each.ask_topic(f"/messageid/{timestamp}")
        if on_broker.is_success and (position := position_in_reply(on_broker)) > cold.hot_start:
            return await _seek(each, cold, CursorProgress.starting_at(position), each.forward)
        if found := await cold.find_time(timestamp):
            return await _seek(
                each, cold, CursorProgress.starting_at(found), _reset_at(each, found)
            )
        return await _seek(each, cold, CursorProgress(), each.forward)

    return await on_all(reset, await call.parts())


async def reset_to_id(call: Call) -> httpx.Response:
    target = id_in(call)
    if await call.is_partitioned():
        return await call.forward()  # which refuses it
    cold = await _permitted(call)
    if target.position == LATEST:
        return await _seek(call, cold, CursorProgress(), call.forward)
    if target.position >= cold.hot_start:
        return await _seek(call, cold, CursorProgress.starting_at(target.position), call.forward)
    start, bits = await start_at(cold, target)
    return await _seek(call, cold, CursorProgress.starting_at(start, bits), _reset_at(call, start))


async def start_at(cold: ColdPart, target: ResetCursorData) -> tuple[Position, int]:
    """The first entry that a cold id stands for, and which of its messages, or 0 for all."""
    if target.position.entry < 0:
        return start_in(target.position), 0
    entry = await cold.entry(target.position) if target.batch_index >= 0 else None
    size = min(message_count(entry), MAX_BATCH_MESSAGES + 1) if entry else 1
    passed = (target.batch_index if entry else 0) + target.excluded
    if passed >= size and target.excluded and size <= MAX_BATCH_MESSAGES:
        return target.position.next_entry(), 0
    return target.position, (1 << size) - (1 << passed) if 0 < passed < size else 0


async def _permitted(call: Call) -> ColdPart:
    """A seek locks the cursor before the broker judges it, which a stranger must not get to do."""
    require(await stored_properties(call))
    return await call.refreshed_cold_part()


def _reset_at(call: Call, position: Position) -> Callable[[], Awaitable[httpx.Response]]:
    return partial(call.ask, "POST", "/resetcursor", json_of(position))


async def _seek(
    call: Call,
    cold: ColdPart,
    progress: CursorProgress,
    reset_on_broker: Callable[[], Awaitable[httpx.Response]],
) -> httpx.Response:
    state = cold.state
    is_reader = state is not None and call.name not in state.cursors
    if is_reader and progress.first < cold.hot_start and await cold.is_archived():
        reason = "A subscription that is not durable gets into the cold part only by its own seek."
        return refusal(httpx.codes.PRECONDITION_FAILED, reason)
    replies: list[httpx.Response] = []

    async def move_on_broker() -> bool:
        replies.append(await reset_on_broker())
        return replies[-1].is_success

    await cold.cursor(call.name).seek(progress, move_on_broker)
    return replies[-1]
