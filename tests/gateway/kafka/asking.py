"""Requests for the tests: plain ones, and random ones of any kind."""

import uuid
from dataclasses import fields
from datetime import timedelta
from types import NoneType, UnionType
from typing import get_args, get_origin

from kio.schema.fetch.v11.request import FetchPartition, FetchRequest, FetchTopic
from kio.schema.list_offsets.v5.request import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from kio.schema.metadata.v8.request import MetadataRequest, MetadataRequestTopic

_NUMBERS = [-(2**63), -(2**31), -3, -2, -1, 0, 0, 0, 1, 1, 2, 7, 1000, 2**31 - 1, 2**63 - 1]
_TEXTS = ["", " ", "a", "..", "a/b", "//", "%2F", "\0\n\x1b[2J", "é..é..é", "PLAIN", "x" * 5000]


def fetch(*places, wait=0.0, min_bytes=1, max_bytes=50 << 20, each=1 << 20):
    """Each place is a topic's name, a partition and an offset."""
    topics = tuple(
        FetchTopic(
            topic=name,
            partitions=(
                FetchPartition(partition=index, fetch_offset=at, partition_max_bytes=each),
            ),
        )
        for name, index, at in places
    )
    return FetchRequest(
        max_wait=timedelta(seconds=wait),
        min_bytes=min_bytes,
        max_bytes=max_bytes,
        topics=topics,
        forgotten_topics_data=(),
    )


def fetched(response):
    return [partition for topic in response.responses for partition in topic.partitions]


def list_offsets(name, timestamp, index=0):
    asked = ListOffsetsPartition(partition_index=index, timestamp=timestamp)
    topics = (ListOffsetsTopic(name=name, partitions=(asked,)),)
    return ListOffsetsRequest(replica_id=-1, isolation_level=0, topics=topics)


def metadata(*names):
    """Of all topics, if none is named."""
    return MetadataRequest(
        topics=tuple(MetadataRequestTopic(name=name) for name in names) or None,
        include_cluster_authorized_operations=False,
        include_topic_authorized_operations=False,
    )


def random_entity(schema, random, names=()):
    """With values at the edges. About half of its texts are among `names`."""

    def value(kind, wire_type):
        if get_origin(kind) is UnionType:
            (kind,) = set(get_args(kind)) - {NoneType}
            return value(kind, wire_type) if random.random() < 0.8 else None
        if get_origin(kind) is tuple:
            return tuple(value(get_args(kind)[0], wire_type) for _ in range(random.randrange(3)))
        match wire_type:
            case None:
                return random_entity(kind, random, names)
            case "string":
                return random.choice(names if names and random.random() < 0.6 else _TEXTS)
            case "bytes" | "records":
                return random.randbytes(random.randrange(20))
            case "bool":
                return random.random() < 0.5
            case "uuid":
                return uuid.UUID(int=random.getrandbits(128))
            case "timedelta_i32" | "timedelta_i64":
                return timedelta(milliseconds=random.choice([-1, 0, 1, 20]))
        bound = 2 ** (int(wire_type.removeprefix("int")) - 1)
        return random.choice([number for number in _NUMBERS if -bound <= number < bound])

    untagged = (field for field in fields(schema) if "tag" not in field.metadata)
    return schema(**{f.name: value(f.type, f.metadata.get("kafka_type")) for f in untagged})


def damaged(frame, random):
    at = random.randrange(4, len(frame))
    patch = random.choice([b"", b"\x7f\xff\xff\xff", b"\xff\xff", b"\0", random.randbytes(3)])
    return frame[:at] + patch + (frame[at + len(patch) :] if patch else b"")
