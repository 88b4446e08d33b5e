import asyncio
import copy

import pytest
from kio.schema.errors import ErrorCode
from kio.schema.offset_fetch.v7 import OffsetFetchRequest

from offloader.errors import BrokerUnavailableError
from tests.support.kafka_groups import GROUP, TOPIC, Token, simulated, subscription

DENIED = ErrorCode.group_authorization_failed
THEIRS = "rival/shop/orders"


@pytest.mark.parametrize("gateway", [0, 1], ids=["same gateway", "another gateway"])
@simulated
async def test_another_tenant_can_neither_read_nor_disturb_a_group(world, gateway):
    (member,) = await world.stable(world.member(0))
    await member.commit({0: 5})
    before = dict(world.store.objects)
    rival = world.member(gateway, topics=[THEIRS], token=Token("rival"))
    impostor = copy.copy(member)
    impostor.gateway, impostor.token = rival.gateway, rival.token

    everything = await rival.ask(OffsetFetchRequest(group_id=GROUP, topics=None))
    described = await rival.describe()
    answers = [
        (await rival.join()).error_code,
        await rival.commit({0: 1}, THEIRS),
        (await rival.committed())[0],
        await rival.delete(),
        everything.error_code,
        described.error_code,
        (await impostor.join()).error_code,
        await impostor.sync(),
        await impostor.heartbeat(),
        await impostor.leave(),
    ]

    assert set(answers) == {DENIED}
    assert (everything.topics, described.members, await rival.listed()) == ((), (), [])
    assert world.store.objects == before


@simulated
async def test_a_topic_that_is_denied_gets_into_no_group(world):
    member = world.member(topics=[THEIRS])

    assert (await member.join()).error_code is DENIED
    assert await member.commit({0: 1}, THEIRS) is ErrorCode.topic_authorization_failed
    assert await member.committed([0], THEIRS) == {0: ErrorCode.topic_authorization_failed}
    assert not world.store.objects


@simulated
async def test_of_two_tenants_who_race_for_a_name_only_one_gets_it(world):
    ours, theirs = world.member(0), world.member(1, token=Token("rival"))

    answers = await asyncio.gather(ours.commit({0: 1}), theirs.commit({0: 1}, THEIRS))

    assert set(answers) == {ErrorCode.none, DENIED}
    assert len(world.group.topics) == 1


@simulated
async def test_a_name_is_free_once_its_group_is_deleted(world):
    ours, theirs = world.member(0), world.member(0, token=Token("rival"))
    await ours.commit({0: 1})
    await world.member(1).delete()

    assert await theirs.commit({0: 1}, THEIRS) is ErrorCode.none


@simulated
async def test_a_member_whose_permission_is_revoked_is_refused_even_while_it_waits(world):
    (first,) = await world.stable(world.member(0))
    second = world.member(1)
    joining = asyncio.create_task(second.join())
    await asyncio.sleep(1)

    for each in first, second:
        each.token.tenants.clear()

    assert (await joining).error_code is DENIED
    assert await first.heartbeat() is DENIED


@simulated
async def test_an_offset_of_a_deleted_namespace_locks_nobody_out(world):
    member = world.member()
    await member.commit({0: 1}, "acme/former/orders")
    member.token.deleted_namespaces.add("former")

    assert await member.commit({0: 2}) is ErrorCode.none


@simulated
async def test_while_the_broker_cannot_be_asked_clients_are_told_to_retry(world):
    (member,) = await world.stable(world.member())
    member.token.failure = BrokerUnavailableError("The broker is down.")

    answers = [
        await member.heartbeat(),
        await member.commit({0: 1}),
        await member.listed(),
    ]

    assert set(answers) == {ErrorCode.coordinator_not_available}
    assert await member.committed() == {0: ErrorCode.coordinator_load_in_progress}


@simulated
async def test_a_subscription_may_name_a_namespace_that_does_not_exist(world):
    member = world.member(topics=[TOPIC, "acme/former/orders"])
    member.token.deleted_namespaces.add("former")

    assert (await member.join()).error_code is ErrorCode.none
    assert world.group.topics == {f"persistent://{TOPIC}"}


@simulated
async def test_a_group_stays_its_tenants_when_its_pattern_no_longer_matches_a_topic(world):
    (member,) = await world.stable(world.member(0))
    member.metadata = subscription()
    await world.stable(member)
    rival = world.member(1, topics=[THEIRS], token=Token("rival"))

    assert ((await rival.describe()).error_code, await rival.listed()) == (DENIED, [])
    assert (await rival.join()).error_code is DENIED
