"""OffsetCommit, OffsetFetch and OffsetDelete."""

import asyncio
from collections.abc import Iterable
from functools import partial

from kio.schema.errors import ErrorCode
from kio.schema.offset_commit.v8 import OffsetCommitRequest, OffsetCommitResponse
from kio.schema.offset_commit.v8.request import OffsetCommitRequestPartition
from kio.schema.offset_commit.v8.response import (
    OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
)
from kio.schema.offset_delete.v0 import OffsetDeleteRequest, OffsetDeleteResponse
from kio.schema.offset_delete.v0.response import (
    OffsetDeleteResponsePartition,
    OffsetDeleteResponseTopic,
)
from kio.schema.offset_fetch.v7 import OffsetFetchRequest, OffsetFetchResponse
from kio.schema.offset_fetch.v7.response import (
    OffsetFetchResponsePartition,
    OffsetFetchResponseTopic,
)
from kio.schema.types import TopicName
from kio.static.primitive import i32, i64

from offloader.catalog.groups import Committed, Group, TopicOffsets
from offloader.gateway.kafka.calls import NO_THROTTLE, Call
from offloader.gateway.kafka.groups import commits
from offloader.gateway.kafka.groups.guarded import GuardedGroup
from offloader.gateway.kafka.groups.membership import Caller, GroupError
from offloader.gateway.kafka.groups.registry import Groups
from offloader.gateway.kafka.names import InvalidTopicError, topic_of
from offloader.topics import Topic

_NOT_COMMITTED = Committed(offset=-1)
# Less than clients wait, so that a commit that they gave up on does not undo a later one.
_COMMIT_SECONDS = 20.0

_Partition = tuple[str, int]  # with its topic as the client spelled it


async def offset_commit(
    groups: Groups, request: OffsetCommitRequest, call: Call
) -> OffsetCommitResponse:
    guarded = GuardedGroup(groups, request.group_id, call.client.access)
    caller = Caller(
        request.member_id, request.group_instance_id, request.generation_id_or_member_epoch
    )
    asked: dict[_Partition, OffsetCommitRequestPartition] = {
        (topic.name, each.partition_index): each
        for topic in request.topics
        for each in topic.partitions
    }
    try:
        async with asyncio.timeout(_COMMIT_SECONDS):
            codes = await _commit(guarded, caller, asked)
    except TimeoutError:
        codes = dict.fromkeys(asked, ErrorCode.coordinator_not_available)
    except GroupError as error:
        codes = dict.fromkeys(asked, error.code)
    topics = (
        OffsetCommitResponseTopic(
            name=topic.name,
            partitions=tuple(
                OffsetCommitResponsePartition(
                    partition_index=each.partition_index,
                    error_code=codes[topic.name, each.partition_index],
                )
                for each in topic.partitions
            ),
        )
        for topic in request.topics
    )
    return OffsetCommitResponse(throttle_time=NO_THROTTLE, topics=tuple(topics))


async def offset_fetch(
    groups: Groups, request: OffsetFetchRequest, call: Call
) -> OffsetFetchResponse:
    guarded = GuardedGroup(groups, request.group_id, call.client.access)
    asked: dict[str, set[int]] = {}
    for topic in request.topics or ():
        asked.setdefault(topic.name, set()).update(topic.partition_indexes)
    try:
        group, code = await guarded.read(), ErrorCode.none
        if request.topics is None:
            asked = await _committed_partitions(guarded, group)
        codes = await _topic_codes(guarded, asked)
    except GroupError as error:
        code = error.code
        if code is ErrorCode.coordinator_not_available:
            # After that one, librdkafka never asks again, and its partitions stand still.
            code = ErrorCode.coordinator_load_in_progress
        # Version 1 has no error but those of partitions. Without one, a client would reset.
        group, codes = Group(), dict.fromkeys(asked, code)
    topics = (_fetched(group, name, indexes, codes[name]) for name, indexes in asked.items())
    return OffsetFetchResponse(throttle_time=NO_THROTTLE, topics=tuple(topics), error_code=code)


async def offset_delete(
    groups: Groups, request: OffsetDeleteRequest, call: Call
) -> OffsetDeleteResponse:
    guarded = GuardedGroup(groups, request.group_id, call.client.access)
    try:
        codes = await _topic_codes(guarded, (topic.name for topic in request.topics))
        urls = {name: topic_of(name).url for name, code in codes.items() if not code}
        partitions: dict[str, set[int]] = {url: set() for url in urls.values()}
        for topic in request.topics:
            if url := urls.get(topic.name):
                partitions[url].update(each.partition_index for each in topic.partitions)
        commits.require_existing(await guarded.read())
        group = await guarded.apply(partial(commits.delete_offsets, partitions=partitions))
    except GroupError as error:
        return OffsetDeleteResponse(error_code=error.code, throttle_time=NO_THROTTLE, topics=())
    subscribed = group.subscribed_topics
    codes |= {
        name: ErrorCode.group_subscribed_to_topic for name in urls if urls[name] in subscribed
    }
    topics = (
        OffsetDeleteResponseTopic(
            name=topic.name,
            partitions=tuple(
                OffsetDeleteResponsePartition(
                    partition_index=each.partition_index, error_code=codes[topic.name]
                )
                for each in topic.partitions
            ),
        )
        for topic in request.topics
    )
    return OffsetDeleteResponse(
        error_code=ErrorCode.none, throttle_time=NO_THROTTLE, topics=tuple(topics)
    )


async def _commit(
    guarded: GuardedGroup, caller: Caller, asked: dict[_Partition, OffsetCommitRequestPartition]
) -> dict[_Partition, ErrorCode]:
    topic_codes = await _topic_codes(guarded, (name for name, _ in asked))
    codes: dict[_Partition, ErrorCode] = {}
    accepted: dict[str, dict[int, Committed]] = {}
    for (name, index), each in asked.items():
        committed = Committed(offset=each.committed_offset, metadata=each.committed_metadata or "")
        if topic_codes[name]:
            codes[name, index] = topic_codes[name]
        elif not await guarded.has_partition(topic_of(name), index):
            codes[name, index] = ErrorCode.unknown_topic_or_partition
        elif len(committed.metadata) > commits.MAX_METADATA_LENGTH:
            codes[name, index] = ErrorCode.offset_metadata_too_large
        else:
            codes[name, index] = ErrorCode.none
            accepted.setdefault(name, {})[index] = committed
    offsets = [
        (topic_of(name).url, TopicOffsets(name=name, partitions=partitions))
        for name, partitions in accepted.items()
    ]
    if offsets:
        await guarded.apply(
            partial(commits.commit, caller=caller, offsets=offsets), caller.member_id
        )
    return codes


async def _committed_partitions(guarded: GuardedGroup, group: Group) -> dict[str, set[int]]:
    """Only those that exist. Kafka deletes a topic's offsets with it, and tools count on that."""
    partitions = {}
    for topic in await guarded.allowed(map(Topic.parse, group.offsets)):
        stored = group.offsets[topic.url]
        if indexes := {at for at in stored.partitions if await guarded.has_partition(topic, at)}:
            partitions[stored.name] = indexes
    return partitions


async def _topic_codes(guarded: GuardedGroup, names: Iterable[str]) -> dict[str, ErrorCode]:
    codes, topics = {}, {}
    for name in set(names):
        try:
            topics[name] = topic_of(name)
        except InvalidTopicError:
            codes[name] = ErrorCode.unknown_topic_or_partition
    allowed = set(await guarded.allowed(topics.values()))
    for name, topic in topics.items():
        codes[name] = ErrorCode.none if topic in allowed else await guarded.code_for(topic)
    return codes


def _fetched(
    group: Group, name: str, indexes: Iterable[int], code: ErrorCode
) -> OffsetFetchResponseTopic:
    stored = None if code else group.offsets.get(topic_of(name).url)
    committed = stored.partitions if stored else {}
    partitions = (
        OffsetFetchResponsePartition(
            partition_index=i32(index),
            committed_offset=i64(committed.get(index, _NOT_COMMITTED).offset),
            metadata=committed.get(index, _NOT_COMMITTED).metadata,
            error_code=code,
        )
        for index in sorted(indexes)
    )
    return OffsetFetchResponseTopic(name=TopicName(name), partitions=tuple(partitions))
