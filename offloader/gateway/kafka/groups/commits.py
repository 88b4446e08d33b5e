"""The rules of Kafka's classic coordinator for committed offsets, as pure functions."""

from collections.abc import Collection, Iterable, Mapping

from kio.schema.errors import ErrorCode

from offloader.catalog.groups import Group, State, TopicOffsets
from offloader.gateway.kafka.groups.membership import (
    Caller,
    GroupError,
    require_current,
    require_room,
)

MAX_METADATA_LENGTH = 4096  # a Kafka broker's default


def commit(group: Group, caller: Caller, offsets: Iterable[tuple[str, TopicOffsets]]) -> Group:
    # An admin, or a consumer that assigns itself, has no generation.
    if caller.generation >= 0 or group.members:
        require_current(group, caller)
    if group.state is State.COMPLETING_REBALANCE:
        raise GroupError(ErrorCode.rebalance_in_progress)
    merged = dict(group.offsets)
    for topic, new in offsets:
        old = merged.get(topic, new)
        merged[topic] = old.changed(name=new.name, partitions=old.partitions | new.partitions)
    return require_room(group, group.changed(offsets=merged), ErrorCode.invalid_commit_offset_size)


def delete_offsets(group: Group, partitions: Mapping[str, Collection[int]]) -> Group:
    """Those of a topic to which a member subscribes stay."""
    offsets = dict(group.offsets)
    for topic in (partitions.keys() & offsets.keys()) - group.subscribed_topics:
        old = offsets.pop(topic)
        kept = {index: at for index, at in old.partitions.items() if index not in partitions[topic]}
        if kept:
            offsets[topic] = old.changed(partitions=kept)
    return group.changed(offsets=offsets)


def delete_group(group: Group) -> Group:
    if group.members:
        raise GroupError(ErrorCode.non_empty_group)
    return group.changed(offsets={})


def require_existing(group: Group) -> None:
    if not group.exists:
        raise GroupError(ErrorCode.group_id_not_found)
