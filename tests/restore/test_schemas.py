"""A restored message is never decoded by a schema that it was not written with."""

import pulsar
import pytest
from pulsar import schema as py

from offloader.errors import OffloaderError
from tests.restore.restoring import archive, restore
from tests.support import topics
from tests.support.typed_topics import allow_any_schema, write_values


class Named(py.Record):
    name = py.String()
    nickname = py.String()


class Swapped(py.Record):
    nickname = py.String()
    name = py.String()


ANN, BO = Named(name="Ann", nickname="a"), Swapped(name="Bo", nickname="b")


def give_up(rig, copy):
    rig.delete(copy)
    rig.cli("verify", "--repair", expect=4)


def delete_schemas(rig, topic):
    rig.admin.delete(f"/admin/v2/schemas/{topic}/schema?force=true").raise_for_status()


def names(rig, topic):
    with rig.connect() as client:
        return client.scan(topic, on_error="raw").read_all()["name"].to_pylist()


@pytest.mark.heavy
def test_messages_of_a_lost_schema_are_not_taken_for_those_of_another(rig):
    allow_any_schema(rig)
    rig.retain()
    topic, into = rig.topic(), f"{rig.namespace}/again"
    write_values(rig.client, topic, py.AvroSchema(Named), [ANN])
    archive(rig, topic)
    [copy] = rig.objects("catalog/schemas/")
    write_values(rig.client, topic, py.AvroSchema(Swapped), [BO])
    archive(rig, topic)
    delete_schemas(rig, topic)
    give_up(rig, copy)

    restore(rig, topic, into)

    assert names(rig, into) == [None, "Bo"]
    assert len(rig.read_stock(into)) == 2
    archive(rig, into)
    assert names(rig, into) == [None, "Bo"]
    with rig.connect() as client:
        reader = client.create_reader(topic, pulsar.MessageId.earliest, py.AvroSchema(Swapped))
        lost, known = reader.read_next(30_000), reader.read_next(30_000)
    with pytest.raises(OffloaderError, match="was lost"):
        lost.value()
    assert b"Ann" in lost.data()
    assert known.value() == BO


@pytest.mark.heavy
def test_messages_of_the_only_schema_have_no_version_once_it_is_lost(rig):
    rig.retain()
    topic, into = rig.topic(), f"{rig.namespace}/again"
    write_values(rig.client, topic, py.AvroSchema(Named), [ANN])
    archive(rig, topic)
    delete_schemas(rig, topic)
    give_up(rig, *rig.objects("catalog/schemas/"))

    assert "without a schema" in " ".join(restore(rig, topic, into).text.split())

    with rig.connect() as client:
        rows = client.scan(into, columns=["__schemaVersion"]).read_all()
    assert rows["__schemaVersion"].to_pylist() == [None]


@pytest.mark.heavy
def test_compacted_state_keeps_its_schema_when_the_number_is_used_again(rig):
    allow_any_schema(rig)
    topic, into = rig.topic(held=False), f"{rig.namespace}/again"
    producer = rig.client.create_producer(f"persistent://{topic}", schema=py.AvroSchema(Named))
    producer.send(ANN, partition_key="ann")
    producer.close()
    topics.compact(rig.admin, topic)
    rig.wait_until_trimmed(topic, rig.seal(topic))
    rig.run()
    rig.retain()
    delete_schemas(rig, topic)
    write_values(rig.client, topic, py.AvroSchema(Swapped), [BO])

    restore(rig, topic, into)

    assert names(rig, into) == ["Ann", "Bo"]
