"""What clients ask a broker about topics, answered from the catalog. Every call blocks."""

from offloader.broker.binary.schemas import schema_on_the_wire
from offloader.catalog import Catalog, Generation
from offloader.catalog.schemas import newest_schemas
from offloader.topics import UNPARTITIONED, Topic, partition_named
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import command_of


class CatalogReplies:
    """Each is about the topic's newest generation."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def has(self, name: bytes) -> bool:
        topic, generation = self._find(name)
        if topic is None or generation is None:
            return False
        return topic.index in (range(generation.partition_count) or [UNPARTITIONED])

    def partitions(self, request: pb.PartitionedMetadata) -> Command:
        topic, generation = self._find(request.topic)
        if topic and generation:
            count = generation.partition_count if topic.index == UNPARTITIONED else 0
            answer = pb.PartitionedMetadataResponse(partitions=count, result=0)
        else:
            answer = pb.PartitionedMetadataResponse(
                result=pb.PartitionedMetadataResponse.FAILED,
                error=pb.TOPIC_NOT_FOUND,
                message=b"The archive has no such topic.",
            )
        return command_of(Command.PARTITIONED_METADATA_RESPONSE, answer)

    def schema(self, request: pb.GetSchema) -> Command:
        digests = self._schema_digests(request.topic)
        version = request.version or max(digests, default=b"")
        if version in digests:
            schema = schema_on_the_wire(self._catalog.schema(version, digests[version]))
            answer = pb.GetSchemaResponse(schema=schema, version=version)
        else:
            answer = pb.GetSchemaResponse(error=pb.TOPIC_NOT_FOUND, message=b"No such schema.")
        return command_of(Command.GET_SCHEMA_RESPONSE, answer)

    def topics(self, request: pb.ListTopics) -> Command:
        answer = pb.ListTopicsResponse()
        for topic in self._catalog.topics() if request.mode != request.NON_PERSISTENT else ():
            is_asked = f"{topic.tenant}/{topic.namespace}".encode() == request.namespace
            if is_asked and (record := self._catalog.topic(topic)):
                answer.topics.extend(each.url.encode() for each in record.partitions(record.newest))
        return command_of(Command.LIST_TOPICS_RESPONSE, answer)

    def _schema_digests(self, name: bytes) -> dict[bytes, str]:
        topic, generation = self._find(name)
        if topic is None or generation is None:
            return {}
        partitions = map(topic.partition, generation.created_at)
        number = generation.number
        return newest_schemas([self._catalog.partition(each, number) for each in partitions])

    def _find(self, name: bytes) -> tuple[Topic | None, Generation | None]:
        topic = partition_named(name)
        record = self._catalog.topic(topic) if topic else None
        return topic, record.newest if record else None
