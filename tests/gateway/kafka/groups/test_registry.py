import asyncio
import copy

import pytest
from kio.schema.describe_groups.v5 import DescribeGroupsRequest
from kio.schema.errors import ErrorCode

from offloader.catalog.groups import GROUPS
from offloader.gateway.kafka.groups.registry import (
    MAX_GROUPS_IN_USE,
    MAX_LARGE_GROUPS_BYTES,
    MAX_STORED_GROUPS,
)
from tests.support.kafka_groups import simulated

RETRY = ErrorCode.coordinator_not_available


@pytest.mark.heavy
@simulated
async def test_large_groups_take_bounded_memory_and_crowd_out_no_other(world):
    async def join(name):
        member = world.member()
        member.group, member.metadata = name, member.metadata + bytes(1_500_000)  # 2 MB as stored
        return (await member.join()).error_code

    fitting = [f"large-{number}" for number in range(MAX_LARGE_GROUPS_BYTES // 2_000_000)]
    assert not any([await join(name) for name in fitting])
    assert world.gateways[0].tasks == len(fitting)
    assert await join("another") is ErrorCode.none
    assert world.gateways[0].tasks == len(fitting)
    assert await world.member().commit({0: 1}) is ErrorCode.none

    request = DescribeGroupsRequest(groups=tuple(fitting), include_authorized_operations=False)
    codes = [each.error_code for each in (await world.member().ask(request)).groups]
    assert 8 <= codes.count(ErrorCode.none) <= 12
    assert set(codes) == {ErrorCode.none, RETRY}


@pytest.mark.heavy
@simulated
async def test_a_client_that_uses_countless_groups_shuts_out_nobody(world):
    hoarder = world.member()
    for first in range(0, MAX_GROUPS_IN_USE, 1000):
        hoard = [copy.copy(hoarder) for _ in range(1000)]
        for number, each in enumerate(hoard, first):
            each.group = f"hoarded-{number}"
        await asyncio.gather(*(each.commit({0: 1}) for each in hoard))

    assert await world.member().commit({0: 1}) is ErrorCode.none
    assert world.gateways[0].tasks == MAX_GROUPS_IN_USE


@simulated
async def test_the_bucket_takes_only_so_many_groups_and_those_in_it_go_on(world):
    objects = world.store.objects
    objects |= {f"{GROUPS}{number}.json": b"{}" for number in range(MAX_STORED_GROUPS - 1)}
    last, extra = world.member(), world.member()
    extra.group = "extra"

    assert await last.commit({0: 1}) is ErrorCode.none
    assert await extra.commit({0: 1}) is RETRY
    assert "takes no more" in world.reported[0]
    assert await last.commit({0: 2}) is ErrorCode.none

    del objects[f"{GROUPS}0.json"]
    await asyncio.sleep(61)
    assert await extra.commit({0: 1}) is ErrorCode.none


@simulated
async def test_a_gateway_that_stops_stores_its_commits_and_waits_for_no_session(world):
    (member,) = await world.stable(world.member())
    committing = asyncio.create_task(member.commit({0: 1}))
    await asyncio.sleep(0.001)

    member.gateway.groups.stop()

    assert [await committing, await member.commit({0: 2})] == [ErrorCode.none] * 2
    await asyncio.sleep(0.1)
    assert member.gateway.is_idle
