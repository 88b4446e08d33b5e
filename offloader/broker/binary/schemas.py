"""Fetching and registering schemas as their exact bytes, which the admin API would rewrite."""

from offloader.broker.binary.pool import ConnectionPool
from offloader.broker.binary.refusals import CommandRefusedError, raise_if_fixable
from offloader.broker.errors import is_lost_in_bookkeeper
from offloader.broker.model import Schema
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command

_VERSION_BYTES = 8


def fetch_schema(connections: ConnectionPool, topic: Topic, version: bytes) -> Schema | None:
    if len(version) < _VERSION_BYTES:
        # A producer can put anything there, and the broker would drop the connection.
        return None

    def attempt(timeout: float) -> Schema | None:
        request = pb.GetSchema(topic=topic.url.encode(), version=version)
        connection = connections.to_service(timeout)
        try:
            found = connection.request(Command.GET_SCHEMA, request, timeout).schema
        except CommandRefusedError as refusal:
            if refusal.code == pb.TOPIC_NOT_FOUND or is_lost_in_bookkeeper(str(refusal)):
                return None
            raise
        properties = tuple((_text(item.key), _text(item.value)) for item in found.properties)
        return Schema(version, _text(found.name), found.type, found.data, properties)

    return connections.call(f"fetch schema {version.hex()} of {topic}", attempt)


def register_schema(connections: ConnectionPool, partition: Topic, schema: Schema) -> bytes:
    def attempt(timeout: float) -> bytes:
        request = pb.GetOrCreateSchema(
            topic=partition.url.encode(), schema=schema_on_the_wire(schema)
        )
        connection = connections.to_owner(partition, timeout)
        try:
            return bytes(connection.request(Command.GET_OR_CREATE_SCHEMA, request, timeout).version)
        except CommandRefusedError as refusal:
            raise_if_fixable(refusal, partition)
            raise

    return connections.call(f"register a schema on {partition.base}", attempt)


def schema_on_the_wire(schema: Schema) -> pb.Schema:
    properties = [pb.Property(key=k.encode(), value=v.encode()) for k, v in schema.properties]
    return pb.Schema(
        name=schema.name.encode(), type=schema.type, data=schema.data, properties=properties
    )


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
