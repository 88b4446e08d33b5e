import asyncio

from kio.schema.errors import ErrorCode
from kio.schema.offset_delete.v0 import request as offset_delete
from kio.schema.offset_fetch.v7 import OffsetFetchRequest

from offloader.catalog.groups import group_key
from offloader.errors import AccessDeniedError
from tests.support.kafka_groups import GROUP, TOPIC, Token, simulated

RETRY = ErrorCode.coordinator_not_available
FETCH_AGAIN = ErrorCode.coordinator_load_in_progress


@simulated
async def test_a_commit_is_at_once_there_for_every_gateway(world):
    (member,) = await world.stable(world.member(0))
    reader = world.member(1)

    for offset in 5, 2**62, 3:
        assert await member.commit({0: offset}) is ErrorCode.none
        assert await reader.committed([0, 1]) == {0: offset, 1: -1}


@simulated
async def test_commits_that_wait_together_take_one_write_and_a_repeated_one_none(world):
    members = [world.member() for _ in range(50)]
    await members[0].commit({0: 1})
    for _ in range(2):
        await asyncio.gather(*(each.commit({index: 9}) for index, each in enumerate(members)))

    assert world.calls["replace"] == 1
    assert set((await members[0].committed(range(50))).values()) == {9}


@simulated
async def test_gateways_that_all_commit_without_pause_each_get_their_turn(world):
    async def commit_many(index):
        member = world.member(index)
        return {await member.commit({index: offset}) for offset in range(200)}

    assert await asyncio.gather(*map(commit_many, range(3))) == [{ErrorCode.none}] * 3
    assert await world.member().committed(range(3)) == {0: 199, 1: 199, 2: 199}


@simulated
async def test_all_spellings_of_a_topic_have_the_same_offsets(world):
    member = world.member(token=Token("public"))
    await member.commit({0: 4}, "orders", metadata="note")

    assert await member.committed([0], "public/default/orders") == {0: 4}
    (topic,) = (await member.ask(OffsetFetchRequest(group_id=GROUP, topics=None))).topics
    assert (topic.name, topic.partitions[0].metadata) == ("orders", "note")


@simulated
async def test_an_outsider_may_reset_or_delete_only_an_empty_group(world):
    (member,) = await world.stable(world.member(0))
    await member.commit({0: 8})
    admin = world.member(1)

    assert await admin.commit({0: 2}) is ErrorCode.unknown_member_id
    assert await admin.delete() is ErrorCode.non_empty_group
    await member.leave()
    assert await admin.commit({0: 2}) is ErrorCode.none
    assert await member.commit({0: 9}) is ErrorCode.unknown_member_id
    assert (await admin.committed(), await admin.listed()) == ({0: 2}, [GROUP])

    assert await admin.delete() is ErrorCode.none
    assert (await admin.committed(), await admin.listed()) == ({0: -1}, [])
    assert (await admin.describe()).group_state == "Dead"
    assert await admin.delete() is ErrorCode.group_id_not_found


@simulated
async def test_a_member_may_commit_until_it_has_joined_and_again_once_it_is_assigned(world):
    (member,) = await world.stable(world.member(0))
    joining = asyncio.create_task(world.member(1).join())
    await asyncio.sleep(1)

    assert await member.commit({0: 1}) is ErrorCode.none
    await asyncio.gather(joining, member.join())
    assert await member.commit({0: 2}) is ErrorCode.rebalance_in_progress
    await member.sync()
    assert await member.commit({0: 3}) is ErrorCode.none


@simulated
async def test_offsets_are_deleted_only_of_topics_to_which_nobody_subscribes(world):
    (member,) = await world.stable(world.member())
    names = TOPIC, "acme/shop/former"
    for name in names:
        await member.commit({0: 1, 1: 2}, name)
    first = (offset_delete.OffsetDeleteRequestPartition(partition_index=0),)
    topics = [offset_delete.OffsetDeleteRequestTopic(name=each, partitions=first) for each in names]

    answer = await member.ask(offset_delete.OffsetDeleteRequest(group_id=GROUP, topics=topics))

    codes = [each.partitions[0].error_code for each in answer.topics]
    assert codes == [ErrorCode.group_subscribed_to_topic, ErrorCode.none]
    assert [await member.committed([0, 1], each) for each in names] == [{0: 1, 1: 2}, {0: -1, 1: 2}]


@simulated
async def test_what_is_too_large_or_of_no_partition_is_not_committed(world):
    member = world.member()

    assert await member.commit({0: 1}, metadata="x" * 4097) is ErrorCode.offset_metadata_too_large
    assert await member.commit({2000: 1}) is ErrorCode.unknown_topic_or_partition
    assert await member.commit({0: 1}, "a/b") is ErrorCode.unknown_topic_or_partition
    many = dict.fromkeys(range(1100), 1)
    assert await member.commit(many, metadata="x" * 4096) is ErrorCode.invalid_commit_offset_size
    assert not world.store.objects


@simulated
async def test_a_store_that_is_down_is_never_taken_for_no_offset(world):
    member = world.member()
    await member.commit({0: 1})
    world.failures = 1

    assert [await member.committed() for _ in range(5)] == [{0: FETCH_AGAIN}] * 5
    assert await member.commit({0: 2}) is RETRY
    assert len(world.reported) == 1
    assert await member.listed() is RETRY


@simulated
async def test_a_commit_that_was_given_up_on_does_not_overwrite_a_later_one(world):
    stalled = world.member(0)
    await stalled.commit({0: 1})
    world.stall = 20
    committing = asyncio.create_task(stalled.commit({0: 2}))
    await asyncio.sleep(1)
    world.stall = 0

    assert await committing is RETRY
    assert await world.member(1).commit({0: 3}) is ErrorCode.none
    await asyncio.sleep(60)
    assert await stalled.committed() == {0: 3}


@simulated
async def test_a_damaged_group_is_an_error_and_hides_no_other(world):
    member, other = world.member(), world.member()
    other.group = "other"
    await other.commit({0: 1})
    world.store.objects[group_key(GROUP)] = b'{"name": "bil'

    assert await member.committed() == {0: FETCH_AGAIN}
    assert await member.commit({0: 2}) is RETRY
    assert "billing.json is damaged" in world.reported[0]
    assert await member.listed() == ["other"]


@simulated
async def test_a_gateway_that_may_not_write_says_so(world):
    def refuse(*_):
        raise AccessDeniedError("Access denied.")

    world.store.create = refuse

    assert await world.member().commit({0: 1}) is ErrorCode.group_authorization_failed
    assert "must be allowed to write there" in world.reported[0]


@simulated
async def test_a_name_stays_text_in_the_bucket(world):
    member, names = world.member(), ["../../archive", "a/b", " ", "é" * 500]
    for member.group in names:
        await member.commit({0: 1})

    assert sorted(await member.listed()) == sorted(names)
    assert {key.rpartition("/")[0] for key in world.store.objects} == {"gateway/_groups"}
    assert await member.listed(states_filter=("stable",)) == []


@simulated
async def test_a_commit_that_a_slow_broker_held_up_does_not_overwrite_a_later_one(world):
    held_up = world.member(0)
    held_up.token.delay = 40
    committing = asyncio.create_task(held_up.commit({0: 2}))
    await asyncio.sleep(30)  # as long as Java waits

    assert await world.member(1).commit({0: 3}) is ErrorCode.none
    assert await committing is RETRY
    await asyncio.sleep(200)
    assert await world.member(1).committed() == {0: 3}


@simulated
async def test_a_list_of_offsets_has_only_the_partitions_that_exist_now(world):
    member, everything = world.member(), OffsetFetchRequest(group_id=GROUP, topics=None)
    await member.commit({0: 4, 1: 5})

    world.partition_count = 0
    assert (await member.ask(everything)).topics == ()
    world.partition_count = 1
    (topic,) = (await member.ask(everything)).topics
    assert [each.committed_offset for each in topic.partitions] == [4]
