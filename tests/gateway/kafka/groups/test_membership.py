import asyncio
import copy
import struct

import pytest
from kio.schema.errors import ErrorCode

from offloader.catalog.groups import State
from offloader.gateway.kafka.groups.membership import MAX_GROUP_BYTES
from tests.support.kafka_groups import REBALANCE_SECONDS, TOPIC, simulated, subscription


@simulated
async def test_members_at_different_gateways_share_the_partitions(world):
    members = await world.stable(world.member(0), world.member(1), world.member(2))

    assert sorted(each.partitions for each in members) == [[0, 3], [1, 4], [2, 5]]
    assert [len(each.followers) for each in members] == [3, 0, 0]
    assert {each.generation for each in members} == {world.group.generation}


@simulated
async def test_a_member_that_leaves_starts_a_rebalance_at_every_gateway(world):
    first, second = await world.stable(world.member(0), world.member(1))

    assert await first.leave() is ErrorCode.none
    assert await second.beat_for(3) is ErrorCode.rebalance_in_progress
    await world.stable(second)

    assert second.partitions == [0, 1, 2, 3, 4, 5]
    assert await first.leave() is ErrorCode.unknown_member_id
    assert (await first.join()).error_code is ErrorCode.unknown_member_id


@simulated
async def test_only_the_leader_or_new_metadata_starts_a_rebalance_by_joining_again(world):
    leader, follower = await world.stable(world.member(0), world.member(1))
    generation = world.group.generation

    await follower.join()
    assert (world.group.state, world.group.generation) == (State.STABLE, generation)

    follower.metadata += b"owned partitions"
    for first, second in (follower, leader), (leader, follower):
        joining = asyncio.create_task(first.join())
        assert await second.beat_for(3) is ErrorCode.rebalance_in_progress
        await asyncio.gather(joining, second.join())
        await asyncio.gather(first.sync(), second.sync())
    assert world.group.generation == generation + 2


@simulated
async def test_a_join_that_is_sent_again_to_another_gateway_adds_no_member(world):
    (first,) = await world.stable(world.member(0))
    second = world.member(1)
    joining = asyncio.create_task(second.join())
    await asyncio.sleep(1)
    world.gateways[1].restart()
    with pytest.raises(ConnectionError):
        await joining

    second.gateway = world.gateways[2]
    await asyncio.gather(first.join(), second.join())

    assert first.followers == [first.id, second.id]


@simulated
async def test_a_member_gets_its_assignment_though_the_next_rebalance_has_begun(world):
    leader, follower = await world.stable(world.member(0), world.member(1))
    joining = asyncio.create_task(leader.join())
    await asyncio.sleep(1)

    assert (await follower.sync(), follower.partitions) == (ErrorCode.none, [1, 3, 5])
    assert not joining.done()


@simulated
async def test_a_rebalance_goes_on_without_a_living_member_that_does_not_join(world):
    (slow,) = await world.stable(world.member(0))
    newcomer, began_at = world.member(1), world.now
    joining = asyncio.create_task(newcomer.join())
    while await slow.beat_for(3) is ErrorCode.rebalance_in_progress:
        pass
    await joining

    assert REBALANCE_SECONDS <= world.now - began_at < REBALANCE_SECONDS + 5
    assert newcomer.followers == [newcomer.id]


@simulated
async def test_a_leader_that_never_assigns_is_removed(world):
    leader, follower = await world.stable(world.member(0), world.member(1))
    joining = asyncio.create_task(leader.join())
    await asyncio.sleep(1)
    await asyncio.gather(joining, follower.join())

    answers = await asyncio.gather(follower.sync(), leader.beat_for(2 * REBALANCE_SECONDS))

    assert answers == [ErrorCode.rebalance_in_progress, ErrorCode.unknown_member_id]


@simulated
async def test_a_static_member_restarts_without_a_rebalance_and_fences_its_former_self(world):
    former, other = await world.stable(world.member(0, instance="a"), world.member(1))
    restarted = world.member(2, instance="a")

    joined = await restarted.join()
    await restarted.sync()

    assert (joined.leader, joined.skip_assignment) == (restarted.id, True)
    assert (restarted.generation, restarted.partitions) == (former.generation, former.partitions)
    assert await other.beat_for(6) is ErrorCode.none
    assert await former.heartbeat() is ErrorCode.fenced_instance_id
    assert await former.commit({0: 1}) is ErrorCode.fenced_instance_id
    assert (await former.join()).error_code is ErrorCode.fenced_instance_id


@simulated
async def test_a_static_member_that_has_forgotten_its_id_is_not_fenced(world):
    (member,) = await world.stable(world.member(instance="a"))
    member.id = ""

    assert await member.heartbeat() is ErrorCode.unknown_member_id
    assert await member.commit({0: 1}) is ErrorCode.unknown_member_id
    assert (await member.join()).error_code is ErrorCode.none


@simulated
async def test_a_static_member_that_restarts_with_other_topics_starts_a_rebalance(world):
    (former,) = await world.stable(world.member(instance="a"))
    restarted = world.member(instance="a", topics=[TOPIC, "acme/shop/returns"])

    assert (await restarted.join()).generation_id == former.generation + 1


@simulated
async def test_a_static_member_outlasts_a_rebalance_and_an_admin_can_remove_it(world):
    (static,) = await world.stable(world.member(0, instance="a"))
    newcomer = world.member(1)
    joining = asyncio.create_task(newcomer.join())
    while not joining.done():
        await static.beat_for(3)
    assert newcomer.followers == [newcomer.id, static.id]

    assert await world.member(instance="a").leave() is ErrorCode.none
    assert [each.id for each in world.group.members] == [newcomer.id]


@simulated
async def test_the_assignor_is_the_favourite_of_those_that_all_members_have(world):
    await world.stable(
        world.member(protocols=["own", "range", "sticky"]),
        world.member(protocols=["sticky", "range"]),
        world.member(protocols=["own", "sticky", "range"]),
    )
    assert world.group.protocol == "sticky"

    refused = await world.member(protocols=["own"]).join()
    assert refused.error_code is ErrorCode.inconsistent_group_protocol
    assert world.group.state is State.STABLE


_REFUSED = {
    "short session": ("session_seconds", 1, ErrorCode.invalid_session_timeout),
    "no group": ("group", "", ErrorCode.invalid_group_id),
    "long instance": ("instance", "x" * 40_000, ErrorCode.invalid_request),
    "no assignor": ("protocols", [], ErrorCode.inconsistent_group_protocol),
    "cut metadata": ("metadata", subscription(TOPIC)[:12], ErrorCode.inconsistent_group_protocol),
    "no metadata": ("metadata", b"", ErrorCode.inconsistent_group_protocol),
    "countless": ("metadata", struct.pack(">hi", 0, 2**31 - 1), ErrorCode.group_max_size_reached),
    "no topic": ("metadata", subscription(), ErrorCode.coordinator_load_in_progress),
    "large": (
        "metadata",
        subscription(TOPIC) + bytes(MAX_GROUP_BYTES),
        ErrorCode.group_max_size_reached,
    ),
}


@pytest.mark.parametrize(("field", "value", "code"), _REFUSED.values(), ids=_REFUSED)
@simulated
async def test_a_bad_join_is_refused_and_stores_nothing(world, field, value, code):
    member = world.member()
    setattr(member, field, value)

    assert (await member.join()).error_code is code
    assert not world.store.objects


@simulated
async def test_a_group_that_is_not_of_consumers_is_refused(world):
    refused = await world.member().join("connect")

    assert refused.error_code is ErrorCode.inconsistent_group_protocol


@simulated
async def test_a_request_of_an_earlier_generation_is_refused(world):
    (member,) = await world.stable(world.member())
    stale = copy.copy(member)
    await world.stable(member)

    answers = [await stale.heartbeat(), await stale.sync(), await stale.commit({0: 1})]

    assert answers == [ErrorCode.illegal_generation] * 3


@simulated
async def test_a_join_that_was_given_up_does_not_stand_in_for_a_member_that_consumes(world):
    (first,) = await world.stable(world.member(0))
    second = world.member(1)
    given_up = asyncio.create_task(second.join())  # on a connection that died unnoticed
    await asyncio.sleep(1)
    world.gateways[1].pause(8)
    second.gateway = world.gateways[2]
    await world.stable(first, second)

    joining = asyncio.create_task(first.join())
    await given_up
    await asyncio.sleep(1)

    assert not joining.done(), "The second member still has its partitions."
