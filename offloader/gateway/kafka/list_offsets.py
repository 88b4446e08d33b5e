"""ListOffsets: where a partition starts and ends, and where a time falls in it."""

from typing import Any, NamedTuple

from kio.schema.errors import ErrorCode
from kio.schema.list_offsets.v5.request import ListOffsetsRequest
from kio.schema.list_offsets.v5.response import (
    ListOffsetsPartitionResponse,
    ListOffsetsResponse,
    ListOffsetsTopicResponse,
)
from kio.static.primitive import i32, i64

from offloader.gateway.kafka.calls import NO_THROTTLE, Api, Call
from offloader.gateway.kafka.failures import Failures, UnsupportedVersionError
from offloader.gateway.kafka.partitions import Partitions
from offloader.gateway.kafka.turns import ask_each
from offloader.gateway.offsets.log import TimedOffset

_ANSWER_SECONDS = 20.0  # Java gives up on a request after 30.
_LATEST, _EARLIEST = -1, -2
_NONE = -1


class _Question(NamedTuple):
    name: str
    partition: i32
    timestamp: int


class ListOffsets:
    def __init__(self, partitions: Partitions, failures: Failures) -> None:
        self._partitions = partitions
        self._failures = failures
        self.apis: list[Api[Any]] = [Api(ListOffsetsRequest, 1, self._list_offsets, is_long=True)]

    async def _list_offsets(self, request: ListOffsetsRequest, call: Call) -> ListOffsetsResponse:
        asked = [
            [
                _Question(topic.name, each.partition_index, each.timestamp)
                for each in topic.partitions
            ]
            for topic in request.topics
        ]
        found = await ask_each(
            (question for questions in asked for question in questions),
            lambda question: self._find(question, call),
            seconds=_ANSWER_SECONDS,
        )
        topics = tuple(
            ListOffsetsTopicResponse(
                name=topic.name,
                partitions=tuple(self._answer(each, found[each]) for each in questions),
            )
            for topic, questions in zip(request.topics, asked, strict=True)
        )
        return ListOffsetsResponse(throttle_time=NO_THROTTLE, topics=topics)

    async def _find(self, question: _Question, call: Call) -> TimedOffset:
        log = await self._partitions.log_for(call.client, question.name, question.partition)
        if question.timestamp == _EARLIEST:
            return TimedOffset(await log.start(), _NONE)
        if question.timestamp == _LATEST:
            return TimedOffset((await log.bounds()).end, _NONE)
        if question.timestamp < 0:  # as for the greatest timestamp, which librdkafka asks anyway
            raise UnsupportedVersionError(f"No offset is known as {question.timestamp}.")
        return await log.find_time(question.timestamp) or TimedOffset(_NONE, _NONE)

    def _answer(
        self, question: _Question, found: TimedOffset | Exception
    ) -> ListOffsetsPartitionResponse:
        code = ErrorCode.none
        if isinstance(found, Exception):
            # Even for lost data: on a code that it does not retry, librdkafka resets its offset.
            what = f"Cannot find an offset in partition {question.partition} of {question.name!r}"
            code = self._failures.code_of(found, what, retry=ErrorCode.kafka_storage_error)
            found = TimedOffset(_NONE, _NONE)
        return ListOffsetsPartitionResponse(
            partition_index=question.partition,
            error_code=code,
            offset=i64(found.offset),
            timestamp=i64(found.timestamp),
        )
