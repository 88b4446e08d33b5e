"""Finding the right version on a real broker and in a real bucket."""

import pulsar
import pytest
from pulsar import schema as py

from localstack.programs import pulsar_version
from offloader.errors import CorruptArchiveError, OffloaderError, StoreUnavailableError
from tests.support import topics
from tests.support.fault_proxy import INTERNAL_ERROR, FaultProxy
from tests.support.tables import go_cold
from tests.support.typed_topics import allow_any_schema, read_values, write_values

FROM_EARLIEST = {"initial_position": pulsar.InitialPosition.Earliest}


class Short(py.Record):
    name = py.String()


class Long(py.Record):
    age = py.Integer(default=-1, required=True, required_default=True)
    name = py.String()


def offloaded(rig, schema, values):
    topic = rig.topic()
    write_values(rig.client, topic, schema, values)
    rig.seal(topic)
    rig.run()
    return topic


def test_a_reader_meets_a_version_that_is_newer_than_itself(rig):
    allow_any_schema(rig)
    topic = offloaded(rig, py.AvroSchema(Short), [Short(name="a")])
    with rig.connect() as client:
        reader = client.create_reader(topic, pulsar.MessageId.earliest, py.AvroSchema(Short))
        assert reader.read_next(30_000).value() == Short(name="a")
        write_values(rig.client, topic, py.AvroSchema(Long), [Long(age=3, name="b")])
        assert reader.read_next(30_000).value() == Short(name="b")


def test_each_generation_has_its_own_version_zero(rig):
    topic = offloaded(rig, py.AvroSchema(Long), [Long(age=3, name="old")])
    rig.admin.delete(topics.topic_path(topic), params={"force": True}).raise_for_status()
    offloaded(rig, py.AvroSchema(Short), [Short(name="new")])

    def columns(*options):
        return [
            each["name"] for each in rig.cli("schema", topic, "--json", *options).json["columns"]
        ]

    assert columns() == ["name"]
    assert columns("--generation", 1) == ["age", "name"]
    shared = py.AvroSchema(Long)
    with rig.connect() as client:
        assert read_values(client, topic, shared) == [Long(age=-1, name="new")]
        assert read_values(client, topic, shared, generation=1) == [Long(age=3, name="old")]


def test_a_lost_copy_of_a_schema_is_an_error_and_not_a_guess(rig):
    topic = offloaded(rig, py.AvroSchema(Long), [Long(age=3, name="a")])
    rig.delete(*rig.objects("catalog/schemas/"))
    with rig.connect(cold_only=True) as client, pytest.raises(CorruptArchiveError):
        read_values(client, topic, py.AvroSchema(Short))


def test_versions_on_both_sides_of_a_deleted_schema_are_found(rig):
    topic = offloaded(rig, py.AvroSchema(Long), [Long(age=3, name="a")])
    rig.admin.delete(f"/admin/v2/schemas/{topic}/schema").raise_for_status()
    write_values(rig.client, topic, py.StringSchema(), ["b"])
    versions = rig.cli("schema", topic, "--json").json["versions"]
    assert [(each["version"], each["type"]) for each in versions] == [(0, "AVRO"), (2, "STRING")]


class Swapped(py.Record):
    nickname = py.String()
    name = py.String()


class Named(py.Record):
    name = py.String()
    nickname = py.String()


def with_version_used_again(rig):
    topic = offloaded(rig, py.AvroSchema(Named), [Named(name="Ann", nickname="a")])
    rig.admin.delete(f"/admin/v2/schemas/{topic}/schema?force=true").raise_for_status()
    write_values(rig.client, topic, py.AvroSchema(Swapped), [Swapped(name="Bo", nickname="b")])
    return topic


def with_version_gone_before_its_copy(rig):
    topic = rig.topic()
    write_values(rig.client, topic, py.AvroSchema(Named), [Named(name="Ann", nickname="a")])
    rig.seal(topic)
    rig.admin.delete(f"/admin/v2/schemas/{topic}/schema?force=true").raise_for_status()
    rig.run()
    return topic


def test_a_version_number_that_is_used_again_keeps_its_old_meaning_in_old_ledgers(rig):
    topic = with_version_used_again(rig)

    def check(*options):
        assert [line["value"]["name"] for line in rig.cli("read", topic, *options).lines] == names
        versions = rig.cli("schema", topic, "--json", *options).json["versions"]
        assert [(each["version"], each["superseded"]) for each in versions] == [
            (0, True),
            (0, False),
        ]
        with rig.connect(cold_only=bool(options)) as client:
            assert [each.name for each in read_values(client, topic, py.AvroSchema(Named))] == names
            assert client.scan(topic).read_all()["name"].to_pylist() == names

    names = ["Ann", "Bo"]
    check()
    rig.seal(topic)
    rig.run()
    check("--cold-only")
    rig.cli("merge", topic)
    assert len(rig.objects("data/")) == 1
    check("--cold-only")


@pytest.mark.parametrize("is_compacted_reader", [False, True])
def test_pulsar_clients_own_consumers_get_the_old_meaning_too(rig, is_compacted_reader):
    topic = with_version_used_again(rig)

    schema = py.AvroSchema(Swapped)
    with rig.connect() as client:
        if is_compacted_reader:
            start = pulsar.MessageId.earliest
            receive = client.create_reader(topic, start, schema, is_read_compacted=True).read_next
        else:
            receive = client.subscribe(topic, "app", schema=schema, **FROM_EARLIEST).receive
        assert [receive(30_000).value().name for _ in range(2)] == ["Ann", "Bo"]


def test_a_consumers_message_keeps_its_meaning_after_its_client_is_closed(rig):
    topic = with_version_used_again(rig)
    with rig.connect() as client:
        consumer = client.subscribe(topic, "app", schema=py.AvroSchema(Swapped), **FROM_EARLIEST)
        messages = [consumer.receive(30_000) for _ in range(2)]
    assert [each.value().name for each in messages] == ["Ann", "Bo"]


def test_only_a_consumers_cold_messages_need_the_store_to_be_decoded(rig):
    topic, schema = rig.topic(), py.AvroSchema(Named)
    write_values(rig.client, topic, py.AvroSchema(Named), [Named(name="Ann", nickname="a")])
    go_cold(rig, topic)
    write_values(rig.client, topic, py.AvroSchema(Named), [Named(name="Bo", nickname="b")])
    with FaultProxy(rig.s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url, "timeout": "5s"})
        with rig.connect() as client:
            consumer = client.subscribe(topic, "app", schema=schema, **FROM_EARLIEST)
            cold, hot = (consumer.receive(30_000) for _ in range(2))
            proxy.inject(INTERNAL_ERROR)
            assert hot.value().name == "Bo"
            with pytest.raises(StoreUnavailableError):
                cold.value()
            proxy.heal()
            assert cold.value().name == "Ann"


@pytest.mark.skipif(pulsar_version().startswith("5."), reason="it refuses such a name")
def test_a_consumer_does_not_take_the_schemas_of_a_name_without_the_trailing_space(rig):
    topic = offloaded(rig, py.AvroSchema(Swapped), [Swapped(name="Bo", nickname="b")])
    spaced = f"{topic} "
    with rig.connect() as client:
        consumer = client.subscribe(spaced, "app", schema=py.AvroSchema(Named))
        write_values(rig.client, spaced, py.AvroSchema(Named), [Named(name="Ann", nickname="a")])
        assert consumer.receive(30_000).value().name == "Ann"


def test_a_consumers_message_is_decoded_after_its_topic_has_gone_without_an_archive(rig):
    rig.topic()
    topic = rig.topic("brief", held=False)
    with rig.connect() as client:
        consumer = client.subscribe(topic, "app", schema=py.AvroSchema(Named))
        write_values(rig.client, topic, py.AvroSchema(Named), [Named(name="Ann", nickname="a")])
        message = consumer.receive(30_000)
        consumer.close()
        rig.admin.delete(topics.topic_path(topic), params={"force": True}).raise_for_status()
        assert message.value().name == "Ann"


def test_a_version_that_was_gone_before_its_copy_does_not_take_a_later_meaning(rig):
    topic = with_version_gone_before_its_copy(rig)
    write_values(rig.client, topic, py.AvroSchema(Swapped), [Swapped(name="Bo", nickname="b")])

    def check(*options):
        with rig.connect(cold_only=bool(options)) as client:
            rows = client.scan(topic, on_error="raw").read_all()
            assert rows["name"].to_pylist() == [None, "Bo"]
            assert b"Ann" in rows["__raw"][0].as_py()
            with pytest.raises(OffloaderError, match="was lost"):
                read_values(client, topic, py.AvroSchema(Swapped))
        assert "definition was lost" in rig.cli("read", topic, *options, expect=1).text

    check()
    rig.seal(topic)
    rig.run()
    check("--cold-only")


def test_a_version_that_was_gone_is_not_guessed_at_nor_given_a_meaning_during_a_read(rig):
    topic = with_version_gone_before_its_copy(rig)
    assert "Ann" in rig.cli("read", topic).out

    with rig.connect() as client:
        assert b"Ann" in client.scan(topic).read_all()["value"][0].as_py()
        reader = client.create_reader(topic, pulsar.MessageId.earliest, py.AvroSchema(Swapped))
        with pytest.raises(OffloaderError, match="was lost"):
            reader.read_next(30_000).value()
        write_values(rig.client, topic, py.AvroSchema(Named), [Named(name="Bo", nickname="b")])
        assert reader.read_next(30_000).value() == Swapped(name="Bo", nickname="b")
        reader.seek(pulsar.MessageId.earliest)
        with pytest.raises(OffloaderError, match="was lost"):
            reader.read_next(30_000).value()


@pytest.mark.heavy
def test_a_copy_that_a_repair_gave_up_stops_only_its_own_messages(rig):
    topic = offloaded(rig, py.AvroSchema(Named), [Named(name="Ann", nickname="a")])
    [copy] = rig.objects("catalog/schemas/")
    rig.admin.delete(f"/admin/v2/schemas/{topic}/schema?force=true").raise_for_status()
    write_values(rig.client, topic, py.AvroSchema(Swapped), [Swapped(name="Bo", nickname="b")])
    rig.seal(topic)
    rig.run()
    rig.delete(copy)
    assert "cannot be restored" in rig.cli("verify", "--repair", expect=4).text

    assert "definition was lost" in " ".join(rig.cli("read", topic, expect=1).err.split())
    with rig.connect() as client:
        rows = client.scan(topic, on_error="raw").read_all()
        with pytest.raises(OffloaderError, match="was lost"):
            read_values(client, topic, py.AvroSchema(Swapped))
    assert rows["name"].to_pylist() == [None, "Bo"]
    assert b"Ann" in rows["__raw"][0].as_py()
    assert "nowhere" in rig.cli("schema", topic).out
    rig.retain()
    into = f"{rig.namespace}/again"
    assert "without a schema" in rig.cli("restore", topic, "--into", into).text
    assert len(rig.read_stock(into)) == 2


def test_partitions_share_their_topics_versions(rig):
    topic = rig.topic(partitions=2)
    for index in range(2):
        partition = f"{topic}-partition-{index}"
        write_values(rig.client, partition, py.AvroSchema(Long), [Long(age=index, name="a")])
        rig.seal(partition)
    rig.run()
    versions = rig.cli("schema", topic, "--json").json["versions"]
    assert [(each["version"], each["in_bucket"]) for each in versions] == [(0, True)]
    with rig.connect(cold_only=True) as client:
        assert read_values(client, topic, py.AvroSchema(Short)) == [Short(name="a")] * 2
