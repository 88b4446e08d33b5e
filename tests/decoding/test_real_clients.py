"""What the Java and Python clients wrote decodes to what they read."""

import io
import json
from contextlib import closing

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from offloader.config import load_config
from offloader.decoding import RowDecoder, SchemaRegistry
from offloader.reading.partition_stream import PartitionStream
from offloader.reading.tiers import find_sources, open_tiers
from offloader.topics import Topic
from tests.support.typed_classes import CLASSES
from tests.support.typed_topics import CASES, read_values

pytestmark = pytest.mark.xdist_group("typed_topics")


@pytest.fixture(scope="module")
def tiers(typed_topics):
    with open_tiers(load_config(typed_topics.rig.config_path)) as tiers:
        yield tiers


@pytest.fixture(scope="module")
def cold_tiers(typed_topics):
    with open_tiers(load_config(typed_topics.rig.config_path), cold_only=True) as tiers:
        yield tiers


def load(tiers, topic):
    sources = find_sources(tiers, Topic.parse(topic))
    batches = []
    for source in sources:
        with closing(PartitionStream(tiers, source)) as stream:
            batches += stream.read()
    rows = pa.concat_batches(batches)
    return SchemaRegistry(tiers, sources), rows


def values(table):
    return table.to_pylist(maps_as_pydicts="strict")


@pytest.mark.parametrize("name", CASES)
def test_columns_hold_what_the_stock_client_read(typed_topics, tiers, name):
    registry, rows = load(tiers, typed_topics[name].topic)
    table = pa.table(RowDecoder(registry.schemas).decode(rows))
    assert values(table) == typed_topics[name].rows

    file = io.BytesIO()
    pq.write_table(table, file)
    assert values(pq.read_table(file)) == typed_topics[name].rows
    assert values(duckdb.from_arrow(table).to_arrow_table()) == typed_topics[name].rows
    for column in table.column_names:
        alone = RowDecoder(registry.schemas, fields=[column]).decode(rows)
        assert values(alone) == values(table.select([column]))


@pytest.mark.parametrize("model", CLASSES)
def test_java_read_back_the_objects_that_those_columns_were_worked_out_from(typed_topics, model):
    (read,), (written, _) = typed_topics[f"java_json_{model.lower()}"].stock, CLASSES[model]
    assert {name: read[name] for name in written} == written


@pytest.mark.parametrize("name", ["java_avro", "java_separated", "java_string", "java_int64"])
def test_old_messages_take_the_new_names_and_defaults_as_in_java(typed_topics, tiers, name):
    def without_coupon(row):
        if not isinstance(row, dict):
            return row
        kept = {key: without_coupon(value) for key, value in row.items() if key != "coupon"}
        return kept if any(value is not None for value in kept.values()) else None

    registry, rows = load(tiers, typed_topics[name].topic)
    decoded = values(RowDecoder(registry.schemas).decode(rows))
    decoded = [row["value"] if list(row) == ["value"] else row for row in decoded]
    assert list(map(without_coupon, decoded)) == typed_topics[name].stock


def test_the_bucket_alone_decodes_what_is_cold(typed_topics, cold_tiers):
    registry, rows = load(cold_tiers, typed_topics["java_avro"].topic)
    decoded = RowDecoder(registry.schemas).decode(rows)
    assert decoded["customer"].to_pylist() == ["ann\nb", None, None]
    assert decoded.schema.field("id").type == pa.int32()


def test_values_for_printing_follow_each_messages_own_version(typed_topics, tiers):
    def shown(name):
        registry, rows = load(tiers, typed_topics[name].topic)
        found = RowDecoder(registry.schemas).python_values(rows)
        return json.loads(json.dumps(found, allow_nan=False))

    first, _, tombstone, later = shown("java_avro")
    assert first == CASES["java_avro"][0].values[0]
    assert tombstone is None
    assert later == CASES["java_avro"][1].values[0]
    assert shown("java_avro_logical") == [
        {
            "instant": "2024-02-29T12:30:45.123Z",
            "day": "2024-02-29",
            "time": "10:15:30.250000",
            "local": "2024-02-29T10:15:00.000",
            "uuid": "123e4567-e89b-12d3-a456-426614174000",
            "amount": "12345.678",
            "price": "-19.99",
            "blob": "AP8Q",
            "ratio": "-Infinity",
            "flag": True,
        }
    ]
    assert shown("java_avro_recursive") == typed_topics["java_avro_recursive"].stock
    assert shown("java_separated")[2] == {"key": {"city": "Zürich", "zip": 8001}, "value": None}
    assert shown("python_protobuf")[0] == {"name": "a", "big": str(2**64 - 1)}


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("python")])
@pytest.mark.parametrize("cold_only", [False, True])
def test_the_reader_gives_the_objects_that_pulsar_client_gave(typed_topics, name, cold_only):
    typed = typed_topics[name]
    with typed_topics.rig.connect(cold_only=cold_only) as client:
        read = read_values(client, typed.topic, typed.schema)
    assert read == (typed.stock[: typed.cold] if cold_only else typed.stock)


def test_the_schema_command_shows_versions_and_columns(typed_topics):
    rig, topic = typed_topics.rig, typed_topics["java_avro"].topic
    shown = rig.cli("schema", topic, "--json").json
    versions = [(each["version"], each["type"], each["in_bucket"]) for each in shown["versions"]]
    assert versions == [(0, "AVRO", True), (1, "AVRO", False)]
    assert shown["versions"][1]["definition"]["name"] == "LaterOrder"
    assert {"name": "address", "type": "struct(city string, zip integer)"} in shown["columns"]
    assert len(rig.cli("schema", topic, "--json", "--cold-only").json["versions"]) == 1

    text = rig.cli("schema", topic).text
    assert "1 AVRO broker adds buyer, note, priority; drops coupon, customer; retypes id" in text
    assert "id bigint" in text

    pair = rig.cli("schema", typed_topics["java_inline"].topic, "--json").json["versions"][0]
    assert (pair["definition"]["key"], pair["definition"]["value"]["name"]) == (None, "Order")
    assert "has no schema" in rig.cli("schema", typed_topics["java_bytes"].topic).text
    assert "no topic" in rig.cli("schema", f"{topic}-not", expect=2).text
