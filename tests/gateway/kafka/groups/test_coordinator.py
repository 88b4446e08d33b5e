"""Consumers that roam over gateways, while gateways die and the store fails."""

import asyncio
from contextlib import suppress

import pytest
from kio.schema.errors import ErrorCode

from offloader.catalog.groups import State
from tests.support.kafka_groups import simulate

_EXPECTED = {
    ErrorCode.coordinator_load_in_progress,
    ErrorCode.coordinator_not_available,
    ErrorCode.illegal_generation,
    ErrorCode.rebalance_in_progress,
    ErrorCode.unknown_member_id,
}


class Consumers:
    def __init__(self, world):
        self.world = world
        self.acknowledged = dict.fromkeys(range(6), -1)
        self.owners = {}  # by generation and partition

    async def consume(self, instance):
        member = self.world.member(instance=instance)
        while True:
            member.gateway = self.world.chance.choice(self.world.gateways)
            with suppress(ConnectionError):
                code = await self._one_generation(member)
                assert code in _EXPECTED
                if code is ErrorCode.unknown_member_id:
                    member.id = ""
            await asyncio.sleep(0.1)

    async def _one_generation(self, member):
        if code := (await member.join()).error_code or await member.sync():
            return code
        for partition in member.partitions:
            owner = member.instance or member.id
            assert self.owners.setdefault((member.generation, partition), owner) == owner
        known = dict(self.acknowledged)
        positions = await member.committed(member.partitions)
        for partition, position in positions.items():
            if isinstance(position, ErrorCode):
                return position
            assert position >= known[partition], "A commit was lost."
        while True:
            if self.world.chance.random() < 0.2:
                member.gateway = self.world.chance.choice(self.world.gateways)
            positions = {partition: at + 1 for partition, at in positions.items()}
            with suppress(ConnectionError):
                code = await member.beat_for(3) or await self._commit(member, positions)
                if code not in (ErrorCode.none, ErrorCode.coordinator_not_available):
                    return code

    async def _commit(self, member, positions):
        if code := await member.commit(positions):
            return code
        for partition, position in positions.items():
            self.acknowledged[partition] = max(self.acknowledged[partition], position)
        (stored,) = self.world.group.offsets.values()
        assert all(stored.partitions[each].offset >= at for each, at in self.acknowledged.items())
        return code


async def _story(world):
    consumers, instances = Consumers(world), [None, None, None, "static"]
    await world.member().commit(dict.fromkeys(range(6), 0))
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(consumers.consume(each)) for each in instances]
        for _ in range(30):
            world.failures = world.chance.choice([0, 0, 0.05, 0.3])
            world.pauses = world.chance.choice([0, 0, 0.02])
            await asyncio.sleep(world.chance.uniform(0, 20))
            world.chance.choice(world.gateways).restart()
            if world.chance.random() < 0.2:
                index = world.chance.randrange(len(running))
                running[index].cancel()
                running[index] = tasks.create_task(consumers.consume(instances[index]))
        world.failures = world.pauses = 0
        await asyncio.sleep(120)
        settled, before = world.group, dict(consumers.acknowledged)
        await asyncio.sleep(60)
        for each in running:
            each.cancel()

    assert (world.group.state, world.group.generation) == (State.STABLE, settled.generation)
    assert len(settled.members) == len(running)
    assert all(consumers.acknowledged[each] > before[each] for each in range(6))
    assert all("StoreUnavailableError" in each for each in world.reported)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(each, marks=pytest.mark.heavy) for each in range(1, 25))]
)
def test_no_commit_is_lost_no_partition_has_two_owners_and_the_group_settles(seed):
    simulate(_story, seed)
