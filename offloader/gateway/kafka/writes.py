"""Refusing whatever would change a topic, with an error that clients raise and do not retry."""

from typing import Any

from kio.schema.create_partitions.v1.request import CreatePartitionsRequest
from kio.schema.create_partitions.v1.response import (
    CreatePartitionsResponse,
    CreatePartitionsTopicResult,
)
from kio.schema.create_topics.v4.request import CreateTopicsRequest
from kio.schema.create_topics.v4.response import CreatableTopicResult, CreateTopicsResponse
from kio.schema.delete_topics.v5.request import DeleteTopicsRequest
from kio.schema.delete_topics.v5.response import DeletableTopicResult, DeleteTopicsResponse
from kio.schema.errors import ErrorCode
from kio.schema.init_producer_id.v1.request import InitProducerIdRequest
from kio.schema.init_producer_id.v1.response import InitProducerIdResponse
from kio.schema.produce.v8.request import ProduceRequest
from kio.schema.produce.v8.response import (
    PartitionProduceResponse,
    ProduceResponse,
    TopicProduceResponse,
)
from kio.schema.types import ProducerId
from kio.static.primitive import i16, i64

from offloader.gateway.kafka.calls import NO_THROTTLE, Api, Call
from offloader.gateway.listener import HangUpError

_REFUSAL: dict[str, Any] = {
    "error_code": ErrorCode.policy_violation,
    "error_message": "This is a read-only gateway to Pulsar. Write with Pulsar's own clients.",
}


async def _produce(request: ProduceRequest, _: Call) -> ProduceResponse:
    if not request.acks:  # It expects no answer, so a Kafka broker too can only hang up.
        raise HangUpError("produce", "It tried to produce, and the Kafka port is read-only.")
    responses = tuple(
        TopicProduceResponse(
            name=topic.name,
            partition_responses=tuple(
                PartitionProduceResponse(
                    index=each.index, base_offset=i64(-1), record_errors=(), **_REFUSAL
                )
                for each in topic.partition_data
            ),
        )
        for topic in request.topic_data
    )
    return ProduceResponse(responses=responses)


async def _init_producer_id(request: InitProducerIdRequest, _: Call) -> InitProducerIdResponse:
    """This answer has no room for a reason, so a producer is let on to the one that has."""
    is_transactional = request.transactional_id is not None
    refusal = ErrorCode.transactional_id_authorization_failed
    return InitProducerIdResponse(
        throttle_time=NO_THROTTLE,
        error_code=refusal if is_transactional else ErrorCode.none,
        producer_id=ProducerId(0),
        producer_epoch=i16(0),
    )


async def _create_topics(request: CreateTopicsRequest, _: Call) -> CreateTopicsResponse:
    topics = tuple(CreatableTopicResult(name=each.name, **_REFUSAL) for each in request.topics)
    return CreateTopicsResponse(throttle_time=NO_THROTTLE, topics=topics)


async def _delete_topics(request: DeleteTopicsRequest, _: Call) -> DeleteTopicsResponse:
    topics = tuple(DeletableTopicResult(name=name, **_REFUSAL) for name in request.topic_names)
    return DeleteTopicsResponse(throttle_time=NO_THROTTLE, responses=topics)


async def _create_partitions(request: CreatePartitionsRequest, _: Call) -> CreatePartitionsResponse:
    topics = tuple(CreatePartitionsTopicResult(name=t.name, **_REFUSAL) for t in request.topics)
    return CreatePartitionsResponse(throttle_time=NO_THROTTLE, results=topics)


# Clients themselves refuse the rarer writes, since those are not offered.
REFUSALS: list[Api[Any]] = [
    Api(ProduceRequest, 3, _produce),  # librdkafka does not fetch unless version 3 is offered.
    Api(InitProducerIdRequest, 0, _init_producer_id),
    Api(CreateTopicsRequest, 2, _create_topics),
    Api(DeleteTopicsRequest, 1, _delete_topics),
    Api(CreatePartitionsRequest, 0, _create_partitions),
]
