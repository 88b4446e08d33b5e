import asyncio

import pytest
from kio.schema.errors import ErrorCode

from tests.support.kafka_groups import SESSION_SECONDS, simulated


@simulated
async def test_a_killed_gateway_costs_no_rebalance(world):
    members = await world.stable(world.member(0), world.member(1))
    for turn in range(6):
        assert await asyncio.gather(*(each.beat_for(24) for each in members)) == [0, 0]
        members[0].gateway.restart()
        members[0].gateway = world.gateways[turn % 3]


@simulated
async def test_a_member_may_be_silent_for_its_session_at_any_point_between_writes(world):
    quiet, other = await world.stable(world.member(0), world.member(1))
    watching = asyncio.create_task(other.beat_for(3000))
    for seconds in range(3, 18, 3):
        assert await quiet.beat_for(seconds) is ErrorCode.none
        world.gateways[0].restart()
        await asyncio.sleep(SESSION_SECONDS - 0.5)
        assert await quiet.heartbeat() is ErrorCode.none
    assert not watching.done()


@simulated
async def test_a_dead_member_is_expelled_after_its_session(world):
    dead, living = await world.stable(world.member(0), world.member(1))
    await asyncio.gather(dead.beat_for(45), living.beat_for(45))
    died_at = world.now

    assert await living.beat_for(300) is ErrorCode.rebalance_in_progress
    assert SESSION_SECONDS - 1 <= world.now - died_at < SESSION_SECONDS + 5


@simulated
async def test_a_member_that_dies_with_its_gateway_is_expelled_by_another(world):
    dead, living = await world.stable(world.member(0), world.member(1))
    await asyncio.gather(dead.beat_for(45), living.beat_for(45))
    world.gateways[0].restart()
    died_at = world.now

    assert await living.beat_for(300) is ErrorCode.rebalance_in_progress
    assert SESSION_SECONDS <= world.now - died_at < 2 * SESSION_SECONDS


@simulated
async def test_a_group_that_all_have_abandoned_is_empty_a_while_after_it_is_next_asked_about(world):
    (member,) = await world.stable(world.member(0))
    await member.commit({0: 7})
    world.gateways[0].restart()
    admin = world.member(1)

    assert (await admin.describe()).group_state == "Stable"
    await asyncio.sleep(600)

    assert all(each.is_idle for each in world.gateways)
    assert (await admin.describe()).group_state == "Empty"


@simulated
async def test_a_gateway_stops_watching_a_group_that_lives_elsewhere(world):
    (member,) = await world.stable(world.member(0))
    await world.member(1).describe()

    assert await member.beat_for(4 * SESSION_SECONDS) is ErrorCode.none
    assert world.gateways[1].is_idle


@simulated
async def test_heartbeats_cost_a_gateway_three_writes_a_session_however_many_members(world):
    members = await world.stable(*(world.member() for _ in range(20)))

    async def beat(member):
        await asyncio.sleep(world.chance.uniform(0, 3))
        return await member.beat_for(10 * SESSION_SECONDS)

    await asyncio.gather(*(each.beat_for(15) for each in members))
    world.store.calls.clear()
    assert not any(await asyncio.gather(*map(beat, members)))
    assert world.calls["replace"] <= 10 * 3 * 1.5
    assert world.calls["get"] <= 10 * SESSION_SECONDS * 1.5


@simulated
async def test_a_long_outage_of_the_store_expels_nobody(world):
    members = await world.stable(world.member(0), world.member(1))
    world.failures = 1
    for _ in range(SESSION_SECONDS):
        for member in members:
            assert await member.beat_for(3) is ErrorCode.coordinator_not_available
    world.failures = 0

    assert [await each.beat_for(9) for each in members] == [0, 0]


@pytest.mark.parametrize(("session", "stall"), [(6, 8), (30, 100)], ids=["answered", "given up"])
@simulated
async def test_a_store_that_hangs_and_then_answers_expels_nobody(world, session, stall):
    members = world.member(), world.member()
    for each in members:
        each.session_seconds = session
    await world.stable(*members)

    async def beat(member, pause):
        await asyncio.sleep(pause)
        while world.read_stall or await member.heartbeat() is ErrorCode.coordinator_not_available:
            await member.heartbeat()
        return await member.beat_for(9)

    world.read_stall = stall
    beating = asyncio.gather(beat(members[0], 1.5), beat(members[1], 2))
    await asyncio.sleep(stall)
    world.read_stall = 0

    assert await beating == [0, 0]
