"""A table's columns through changes of schema, on the real broker."""

import io

import fastavro
import pulsar.schema
import pytest

from tests.support import topics
from tests.support.iceberg import in_order, open_table, table_rows
from tests.support.typed_topics import (
    CASES,
    TypedTopics,
    allow_any_schema,
    numbered_in_order,
    numbered_strings,
    write_values,
)


class Avro(pulsar.schema.Schema):
    """Bytes are sent as they are."""

    def __init__(self, **fields):
        self._definition = record("Order", **fields)
        super().__init__(None, pulsar._pulsar.SchemaType.AVRO, self._definition, "AVRO")

    def encode(self, value):
        if isinstance(value, bytes):
            return value
        fastavro.schemaless_writer(out := io.BytesIO(), self._definition, value)
        return out.getvalue()


def record(record_name, **fields):
    """A field is its type, or a dict of its type and its default or aliases."""
    listed = [
        {"name": name} | (kind if "default" in kind or "aliases" in kind else {"type": kind})
        for name, kind in fields.items()
    ]
    return {"type": "record", "name": record_name, "fields": listed}


def send(rig, topic, schema, *values, **options):
    producer = rig.client.create_producer(f"persistent://{topic}", schema=schema)
    for value in values:
        producer.send(value, **options)
    producer.close()
    rig.run()


def scanned(rig, topic, **options):
    with rig.connect() as client:
        return client.scan(topic, on_error="raw", **options).read_all()


def check_against_scan(rig, topic, **options):
    scan = scanned(rig, topic, **options)
    table = open_table(rig, topic).scan().to_arrow()
    # As text, since a NaN is not equal to itself. pyiceberg reads a null list of records as empty.
    ours, theirs = (repr(in_order(each, *scan.column_names)) for each in (table, scan))
    assert ours.replace("[]", "None") == theirs.replace("[]", "None")


@pytest.fixture
def topic(rig):
    rig.policy(table=True)
    allow_any_schema(rig)
    return rig.topic(held=False)


def test_added_renamed_and_widened_fields_give_the_rows_of_a_scan(rig, topic):
    def items(**fields):
        return {"type": "array", "items": record("Item", **fields)}

    first = Avro(id="int", town="string", gone="float", items=items(count="int"))
    order = {"id": 1, "town": "Oslo", "gone": 0.5, "items": [{"count": 1}, {"count": 2}]}
    rig.run()  # which makes a table with the column of a topic that has no schema
    send(rig, topic, first, order, b"\xff")
    before = open_table(rig, topic).schema()
    assert "value" not in before.column_names
    second = Avro(
        id="long",
        city={"type": "string", "aliases": ["town"]},
        source={"type": "string", "default": "web"},
        items=items(count="long", unit={"type": "string", "default": "kg"}),
    )
    order = {"id": 2**40, "city": "Rome", "source": "app", "items": [{"count": 3, "unit": "l"}]}
    send(rig, topic, second, order)

    check_against_scan(rig, topic)
    after = open_table(rig, topic).schema()
    for old, new in (("id", "id"), ("town", "city"), ("items.element.count",) * 2):
        assert before.find_field(old).field_id == after.find_field(new).field_id
    old, bad, _ = table_rows(rig, topic)
    assert (old["source"], old["items"][0]["unit"]) == ("web", "kg")
    assert (bad["source"], bad["__raw"]) == (None, b"\xff")
    assert "does not decode" in bad["__error"]


@pytest.mark.heavy
def test_a_change_that_iceberg_refuses_gets_a_new_column(rig, topic):
    send(rig, topic, Avro(total="int", at=record("At", x="int")), {"total": 1, "at": {"x": 1}})
    later = Avro(total="string", at=record("At", x="double"))
    send(
        rig,
        topic,
        later,
        {"total": "many", "at": {"x": 0.5}},
        event_timestamp=1_700_000_000 * 10**9,
    )
    assert table_rows(rig, topic, "total", "total_2", "at") == [
        {"total": 1, "total_2": None, "at": {"x": 1, "x_2": None}},
        {"total": None, "total_2": "many", "at": {"x": None, "x_2": 0.5}},
    ]
    assert table_rows(rig, topic)[1]["__eventTime"].year == 9999
    before = rig.objects("tables/")
    rig.run()
    assert rig.objects("tables/") == before


@pytest.mark.heavy
def test_fields_that_differ_only_in_case_do_not_share_a_column(rig, topic):
    send(rig, topic, Avro(name="string"), {"name": "old"})
    send(rig, topic, Avro(Name="string", name="string"), {"Name": "other", "name": "new"})
    check_against_scan(rig, topic)
    before = rig.objects("tables/")
    rig.run()
    assert rig.objects("tables/") == before


@pytest.mark.heavy
def test_a_protobuf_field_keeps_its_column_when_another_takes_its_name(rig, topic):
    for numbers in ({"town": 1}, {"town": 2, "city": 1}):
        event = numbered_strings(**numbers)
        value = event(**{name: f"field {number}" for name, number in numbers.items()})
        send(rig, topic, pulsar.schema.ProtobufNativeSchema(event), value)
    assert [row["city"] for row in table_rows(rig, topic, "city")] == ["field 1"] * 2
    assert [row["town"] or "" for row in table_rows(rig, topic, "town")] == ["", "field 2"]


@pytest.mark.heavy
def test_protobuf_fields_that_were_renumbered_keep_their_columns(rig, topic):
    first = numbered_in_order(name="STRING")
    send(rig, topic, pulsar.schema.ProtobufNativeSchema(first), first(name="Ann"))
    second = numbered_in_order(age="INT32", name="STRING")
    send(rig, topic, pulsar.schema.ProtobufNativeSchema(second), second(age=30, name="Bo"))
    expected = [{"age": 0, "name": "Ann"}, {"age": 30, "name": "Bo"}]
    assert table_rows(rig, topic, "age", "name") == expected

    third = numbered_in_order(town="STRING", name="STRING")
    send(rig, topic, pulsar.schema.ProtobufNativeSchema(third), third(town="Rome", name="Cy"))
    assert table_rows(rig, topic, "age", "town", "name")[1:] == [
        {"age": 30, "town": "", "name": "Bo"},
        {"age": None, "town": "Rome", "name": "Cy"},
    ]


@pytest.mark.heavy
def test_older_rows_get_defaults_of_any_type_at_any_depth(rig, topic):
    def nested(**fields):
        by_key = {"type": "map", "values": ["null", record("Value", **fields)]}
        return {"by_key": by_key, "maybe": ["null", record("Maybe", **fields)]}

    old = [{"by_key": {"k": {"a": 1}}, "maybe": None}, {"by_key": {}, "maybe": {"a": 2}}]
    send(rig, topic, Avro(**nested(a="int")), *old)
    later = Avro(
        **nested(a="int", b={"type": "string", "default": "b"}),
        items={"type": {"type": "array", "items": record("Item", n="int")}, "default": [{"n": 1}]},
        counts={"type": {"type": "map", "values": "int"}, "default": {"a": 1}},
        at={"type": {"type": "long", "logicalType": "timestamp-millis"}, "default": 5},
    )
    send(rig, topic, later, {"by_key": {}, "maybe": None, "items": [], "counts": {}, "at": 1})
    check_against_scan(rig, topic)


@pytest.mark.heavy
def test_older_rows_keep_their_default_and_their_column_until_a_rebuild(rig, topic):
    def source(default):
        return {"type": "string", "default": default}

    send(rig, topic, Avro(town="string"), {"town": "Oslo"})
    second = Avro(city={"type": "string", "aliases": ["town"]}, source=source("web"))
    send(rig, topic, second, {"city": "Rome", "source": "app"})
    third = Avro(city="string", town="string", source=source("shop"))
    send(rig, topic, third, {"city": "Bern", "town": "Thun", "source": "app"})
    assert table_rows(rig, topic, "city", "town", "source") == [
        {"city": "Oslo", "town": None, "source": "web"},
        {"city": "Rome", "town": None, "source": "app"},
        {"city": "Bern", "town": "Thun", "source": "app"},
    ]
    rig.cli("table", "rebuild", topic, "--yes")
    check_against_scan(rig, topic)
    assert table_rows(rig, topic, "town", "source")[0] == {"town": "Oslo", "source": "shop"}


@pytest.mark.heavy
def test_a_topic_that_is_made_again_with_other_types_does_not_stop_its_table(rig, topic):
    send(rig, topic, Avro(at="int"), {"at": 1})
    rig.run(topic, "--now")
    rig.admin.delete(f"{topics.topic_path(topic)}?force=true").raise_for_status()
    rig.run()
    rig.topic()
    later = Avro(at=record("At", x="int"), source={"type": "string", "default": "web"})
    send(rig, topic, later, {"at": {"x": 2}, "source": "app"})
    expected = [
        {"__generation": 1, "at": 1, "at_2": None, "source": None},
        {"__generation": 2, "at": None, "at_2": {"x": 2}, "source": "app"},
    ]
    assert table_rows(rig, topic, *expected[0]) == expected
    before = rig.objects("tables/")
    rig.run()
    assert rig.objects("tables/") == before
    rig.cli("table", "rebuild", topic, "--yes")
    assert table_rows(rig, topic, *expected[0]) == expected


@pytest.mark.heavy
def test_a_protobuf_number_moves_no_column_of_an_earlier_generation(rig, topic):
    def send_numbered(name):
        event = numbered_strings(**{name: 1})
        send(rig, topic, pulsar.schema.ProtobufNativeSchema(event), event(**{name: name}))

    send_numbered("town")
    rig.run(topic, "--now")
    rig.admin.delete(f"{topics.topic_path(topic)}?force=true").raise_for_status()
    rig.run()
    rig.topic()
    send_numbered("cost")
    send_numbered("price")
    expected = [
        {"town": "town", "price": None},
        {"town": None, "price": "cost"},
        {"town": None, "price": "price"},
    ]
    assert table_rows(rig, topic, *expected[0]) == expected
    rig.cli("table", "rebuild", topic, "--yes")
    assert table_rows(rig, topic, *expected[0]) == expected


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_every_kind_of_schema_gives_the_rows_of_a_scan(rig, jvm, pulsar_urls):
    class FirstVersions(TypedTopics):
        def _write_hot(self, name):
            pass

    rig.policy(table=True)
    with jvm.connect(pulsar_urls.service_url) as java:
        cases = FirstVersions(rig, java)
        for name, typed in cases.items():
            for phase in CASES[name][1:]:
                if isinstance(phase.schema, str):
                    java.write_objects(typed.topic, phase.schema, phase.values)
                else:
                    write_values(rig.client, typed.topic, phase.schema, phase.values)
    rig.run()
    for typed in cases.values():
        check_against_scan(rig, typed.topic)
