import asyncio

import pytest
from kio.schema.describe_groups.v5 import DescribeGroupsRequest
from kio.schema.errors import ErrorCode

from offloader.gateway.kafka.groups.registry import MAX_LARGE_GROUPS_BYTES
from tests.support.kafka_groups import simulated

RETRY = ErrorCode.coordinator_not_available


@pytest.mark.heavy
@simulated
async def test_large_groups_take_bounded_memory_and_crowd_out_no_small_one(world):
    async def join(name):
        member = world.member()
        member.group, member.metadata = name, member.metadata + bytes(1_500_000)  # 2 MB as stored
        return (await member.join()).error_code

    fitting = [f"large-{number}" for number in range(MAX_LARGE_GROUPS_BYTES // 2_000_000)]
    assert not any([await join(name) for name in fitting])
    assert await join("another") is RETRY
    assert await world.member().commit({0: 1}) is ErrorCode.none

    request = DescribeGroupsRequest(groups=tuple(fitting), include_authorized_operations=False)
    codes = [each.error_code for each in (await world.member().ask(request)).groups]
    assert 8 <= codes.count(ErrorCode.none) <= 12
    assert set(codes) == {ErrorCode.none, RETRY}

    await asyncio.sleep(120)
    assert await join("another") is ErrorCode.none
