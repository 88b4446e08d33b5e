"""Metadata and DescribeConfigs: the gateways, the topics and their partitions."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from kio.schema.describe_configs.v3.request import DescribeConfigsRequest
from kio.schema.describe_configs.v3.response import DescribeConfigsResponse, DescribeConfigsResult
from kio.schema.errors import ErrorCode
from kio.schema.metadata.v8.request import MetadataRequest
from kio.schema.metadata.v8.response import (
    MetadataResponse,
    MetadataResponseBroker,
    MetadataResponsePartition,
    MetadataResponseTopic,
)
from kio.schema.types import TopicName
from kio.static.primitive import i32

from offloader.gateway.kafka.calls import NO_THROTTLE, Api, Call, Node
from offloader.gateway.kafka.directory import Directory
from offloader.gateway.kafka.failures import Failures
from offloader.gateway.kafka.names import InvalidTopicError, legal_name_of, name_of, topic_of
from offloader.gateway.kafka.turns import ask_each, overdue

_ANSWER_SECONDS = 10.0
_LISTING_SECONDS = 45.0
_TOPIC_RESOURCE = 2
_KAFKA_PYTHON = "kafka-python"


class Metadata:
    def __init__(
        self, directory: Directory, failures: Failures, others: Sequence[Node], archive_url: str
    ) -> None:
        """`others` are the gateways to which a client can turn when this one has gone."""
        self._directory = directory
        self._failures = failures
        self._others = others
        self._cluster_id = f"offloader-{hashlib.sha256(archive_url.encode()).hexdigest()[:12]}"
        self.apis: list[Api[Any]] = [
            Api(MetadataRequest, 0, self._metadata, is_long=True),
            Api(DescribeConfigsRequest, 1, self._describe_configs, is_long=True),
        ]

    async def _metadata(self, request: MetadataRequest, call: Call) -> MetadataResponse:
        me = call.client.node
        if request.topics is None or (call.version == 0 and not request.topics):
            found = await self._look_up(await self._list(call), call)
        else:
            found = await self._look_up({topic.name: None for topic in request.topics}, call)
        partitions = tuple(
            MetadataResponsePartition(
                error_code=ErrorCode.none,
                partition_index=i32(index),
                leader_id=me.id,
                replica_nodes=(me.id,),
                isr_nodes=(me.id,),
            )
            for index in range(max((count for _, count in found.values()), default=0))
        )
        return MetadataResponse(
            throttle_time=NO_THROTTLE,
            brokers=tuple(
                MetadataResponseBroker(node_id=node.id, host=node.host, port=node.port)
                for node in dict.fromkeys([me, *self._others])
            ),
            cluster_id=self._cluster_id,
            controller_id=me.id,
            topics=tuple(
                MetadataResponseTopic(
                    error_code=code, name=TopicName(name), partitions=partitions[:count]
                )
                for name, (code, count) in found.items()
            ),
        )

    async def _describe_configs(
        self, request: DescribeConfigsRequest, call: Call
    ) -> DescribeConfigsResponse:
        """None of Kafka's settings applies, but tools ask before they show a topic."""
        topics = [r.resource_name for r in request.resources if r.resource_type == _TOPIC_RESOURCE]
        found = await self._look_up(dict.fromkeys(topics), call)
        results = tuple(
            DescribeConfigsResult(
                error_code=found[each.resource_name][0]
                if each.resource_type == _TOPIC_RESOURCE
                else ErrorCode.none,
                error_message=None,
                resource_type=each.resource_type,
                resource_name=each.resource_name,
                configs=(),
            )
            for each in request.resources
        )
        return DescribeConfigsResponse(throttle_time=NO_THROTTLE, results=results)

    async def _list(self, call: Call) -> dict[str, int]:
        """A failure ends the connection: the answer has no place for it, and must not be short."""
        try:
            async with asyncio.timeout(_LISTING_SECONDS):
                listed = await self._directory.topics()
                topics = await call.client.access.allowed(listed)
        except TimeoutError:
            raise overdue(_LISTING_SECONDS) from None
        # kafka-python reads nothing, and reports nothing, if a pattern matches a name with a slash.
        is_strict = _KAFKA_PYTHON in call.client.software or _KAFKA_PYTHON in call.client_id
        spell = legal_name_of if is_strict else name_of
        return {spell(topic): listed[topic] for topic in topics}

    async def _look_up(
        self, names: Mapping[str, int | None], call: Call
    ) -> dict[str, tuple[ErrorCode, int]]:
        """For each name, an error or the number of its partitions.

        A name from a listing comes with the partitions that were seen there, which saves a lookup.
        """

        async def count_partitions(name: str) -> int:
            topic = topic_of(name)
            await call.client.access.require(topic)
            return await self._directory.partition_count(topic, at_least=names[name])

        def outcome(name: str, found: int | Exception) -> tuple[ErrorCode, int]:
            if isinstance(found, int):
                return ErrorCode.none, found
            if isinstance(found, InvalidTopicError):
                return ErrorCode.invalid_topic_exception, 0
            what = f"Cannot look up {name!r} for a Kafka client"
            return self._failures.code_of(found, what, retry=ErrorCode.leader_not_available), 0

        counts = await ask_each(names, count_partitions, seconds=_ANSWER_SECONDS)
        return {name: outcome(name, found) for name, found in counts.items()}
