"""The policies of all the topics of a namespace, from the system topic that brokers keep them in.

The admin API gives one policy of one topic at a time, which is some sixty requests a topic.
"""

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from offloader.broker.admin import known_policies
from offloader.broker.admin.known_policies import Policies
from offloader.broker.admin.replies import listed_topic
from offloader.broker.consumers.stream import EntryStream
from offloader.broker.model import Schema
from offloader.errors import OffloaderError
from offloader.positions import EARLIEST
from offloader.topics import SCHEME, Topic
from offloader.wire.entries import Entry, parse_entry

SYSTEM_TOPIC = "__change_events"

_GLOBAL_KEY = "__G__"
_WAIT_SECONDS = 10.0


@dataclass
class TopicPolicies:
    local: Policies = field(default_factory=dict)
    everywhere: Policies = field(default_factory=dict)  # those that Pulsar calls global


def read_topic_policies(
    partition: Topic, stream: EntryStream, find_schema: Callable[[bytes], Schema | None]
) -> dict[Topic, TopicPolicies]:
    """From a compacted read of one partition of the system topic. Only known policies are kept."""
    found: dict[Topic, TopicPolicies] = {}
    decoder = cache(lambda version: _decoder(find_schema(version)))
    for entry in _entries(partition, stream):
        try:
            _, metadata, payload = parse_entry(entry.data)
            if metadata.compression:
                from offloader.wire.compression import decompress  # Brokers seldom compress these.

                payload = bytes(
                    decompress(metadata.compression, payload, metadata.uncompressed_size)
                )
            key = metadata.partition_key.decode()
            is_global, url = key.startswith(_GLOBAL_KEY), key.removeprefix(_GLOBAL_KEY)
            if not url.startswith(SCHEME):
                continue
            policies: dict[str, Any] = {}
            if payload:
                event = decoder(metadata.schema_version)(payload)
                if event["eventType"] != "TOPIC_POLICY":
                    continue
                policies = event["topicPoliciesEvent"]["policies"] or {}
                is_global |= bool(policies.get("isGlobal"))  # Older brokers use one key for both.
                policies = {} if event["actionType"] == "DELETE" else policies
        except (ValueError, LookupError, TypeError, EOFError) as error:
            # Not the error's own words, which may quote a credential.
            raise OffloaderError(f"{partition} has an event in an unknown form.") from error
        own = found.setdefault(listed_topic(url).base, TopicPolicies())
        if is_global:
            own.everywhere = known_policies.of_topic(policies)
        else:
            own.local = known_policies.of_topic(policies)
    return found


def _entries(partition: Topic, stream: EntryStream) -> Iterator[Entry]:
    last, reached = stream.last_position(), EARLIEST
    while last and reached[:2] < last[:2]:
        if not (entries := stream.receive(_WAIT_SECONDS)):
            raise OffloaderError(f"The broker did not send all of {partition}.")
        yield from entries
        reached = entries[-1].position


def _decoder(schema: Schema | None) -> Callable[[bytes], Any]:
    import fastavro  # Most namespaces have no topic policy.

    if schema is None:
        raise LookupError("no schema")
    parsed = fastavro.parse_schema(json.loads(schema.data))
    return lambda payload: fastavro.schemaless_reader(io.BytesIO(payload), parsed, None)
