"""Schemas are fetched by version, as their exact bytes."""

import pulsar

from offloader.topics import Topic
from tests.support.topics import create_topic


def test_schemas_come_back_by_version(broker, admin, pulsar_client, namespace):
    class Order(pulsar.schema.Record):
        number = pulsar.schema.Integer()

    topic = Topic.parse(create_topic(admin, f"{namespace}/typed", partitions=2))
    schema = pulsar.schema.JsonSchema(Order)
    pulsar_client.create_producer(topic.url, schema=schema).close()
    for asked in topic, topic.partition(1):
        found = broker.schema(asked, bytes(8))
        assert (found.type, found.data.decode()) == (2, schema.schema_info().schema())
    for version in (7).to_bytes(8), b"\xff" * 8, b"", b"\1":
        assert broker.schema(topic, version) is None
