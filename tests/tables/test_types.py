"""Every type of schema, across a change, gives in scan and SQL what the stock client read."""

import copy
import csv
import io
import pickle
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from pulsar import schema as py

import offloader
from tests.support.tables import values
from tests.support.typed_topics import CASES, Event, write_values

pytestmark = pytest.mark.xdist_group("typed_topics")


@pytest.fixture(scope="module")
def client(typed_topics):
    with typed_topics.rig.connect() as client:
        yield client


def fields(table, typed):
    return table.select(list(typed.rows[0])).to_pylist(maps_as_pydicts="strict")


@pytest.mark.parametrize("name", CASES)
def test_scan_and_sql_give_what_the_stock_client_read(typed_topics, client, name):
    typed = typed_topics[name]

    assert fields(client.scan(typed.topic).read_all(), typed) == typed.rows
    assert fields(client.sql(f'from "{typed.topic}"').read_all(), typed) == typed.rows


def test_a_filter_reaches_into_nested_fields_across_versions(typed_topics, client):
    query = f"""select id from "{typed_topics["java_avro"].topic}"
        where address.zip = 8001 and priority in (1, 3) and buyer is not null"""

    assert client.sql(query).read_all()["id"].to_pylist() == [1, 2**40]


def test_what_a_class_does_not_declare_is_reached_in_sql_and_a_null_is_explained(typed_topics):
    topic = typed_topics["java_json_renamed"].topic
    query = f"""select orderId, productCode, __extra ->> 'sku' sku from "{topic}" """

    assert typed_topics.rig.cli("sql", query, "--json").lines == [
        {"orderId": 7, "productCode": None, "sku": "A-1"}
    ]
    alone = typed_topics.rig.cli("sql", f'select productCode from "{topic}"')
    assert "has no 'productCode', but has 'lineCount', 'sku'" in " ".join(alone.err.split())


@pytest.mark.parametrize("converter", ["avro", "json"])
def test_changes_to_a_database_are_queried_and_printed(typed_topics, client, converter):
    topic = typed_topics[f"java_{converter}_debezium"].topic
    query = f"""select key.id, value.op, value.after.price * 2 twice from "{topic}"
        where value.after.day = '2024-02-29'"""

    assert client.sql(query).read_all().to_pylist() == [
        {"id": 7, "op": "c", "twice": Decimal("39.98")}
    ]
    insert, tombstone = (line["value"] for line in typed_topics.rig.cli("read", topic).lines)
    assert insert["value"]["after"]["price"] == "19.99"
    assert tombstone == {"key": {"id": 7}, "value": None}


def test_topics_of_different_schemas_share_the_columns_that_they_have(typed_topics, client):
    orders, visits = typed_topics["java_json"], typed_topics["python_avro"]
    numbers, words = typed_topics["java_int16"], typed_topics["python_string"]

    both = client.scan([orders.topic, visits.topic], columns=["id", "buyer", "page"]).read_all()
    mixed = client.scan([numbers.topic, words.topic]).read_all()
    counted = client.sql(f'select count(*) n from "{typed_topics.rig.namespace}/*"').read_all()

    expected = [{name: row.get(name) for name in both.column_names} for row in orders.rows]
    expected += [{name: row.get(name) for name in both.column_names} for row in visits.rows]
    assert both.to_pylist() == expected
    assert mixed["value"].to_pylist() == [str(row["value"]) for row in numbers.rows + words.rows]
    assert counted["n"][0].as_py() == sum(len(each.rows) for each in typed_topics.values())


def test_read_prints_decoded_values_or_the_bytes_and_writes_files(typed_topics, tmp_path):
    rig, typed, number = typed_topics.rig, typed_topics["java_avro"], typed_topics["java_int16"]

    first, *_, last = rig.cli("read", typed.topic).lines
    rig.cli("read", typed.topic, "--output", tmp_path / "orders.parquet")
    cells = csv.DictReader(io.StringIO(rig.cli("read", typed.topic, "--format", "csv").out))

    assert (first["value"]["customer"], last["value"]["buyer"]) == ("ann\nb", "bo")
    assert fields(pq.read_table(tmp_path / "orders.parquet"), typed) == typed.rows
    row = next(cells)
    assert (row["buyer"], row["address"]) == ("ann\nb", '{"city": "Zürich", "zip": 8001}')
    assert rig.cli("read", number.topic).lines[1]["value"] == 258
    assert rig.cli("read", number.topic, "--raw").lines[1]["value"] == "\x01\x02"


def test_a_setting_gives_a_topics_numbers_in_gos_byte_order(typed_topics, tmp_path):
    """tests/clients has the Go client itself. These are Java's, read as if they were not."""
    named, other = typed_topics["java_int16"], typed_topics["java_int64"]
    rig = copy.copy(typed_topics.rig)
    rig.config_path, rig.settings = tmp_path / "offloader.yaml", copy.deepcopy(rig.settings)
    rig.configure(reading={"little_endian": f"{rig.namespace}/*int16"})
    swapped = [0x0080, 0x0201]

    assert [line["value"] for line in rig.cli("read", named.topic).lines] == swapped
    with rig.connect() as client:
        assert values(client.sql(f'from "{named.topic}"')) == swapped
        assert values(pickle.loads(pickle.dumps(client.splits(named.topic)[0])).read()) == swapped
        assert fields(client.scan(other.topic).read_all(), other) == other.rows
    rig.configure(reading={"little_endian": ["acme/meters"]})
    assert "reading.little_endian: " in rig.cli("read", named.topic, expect=2).text


def test_a_decimal_is_not_rounded_because_another_topic_has_a_double(rig):
    exact, rough = rig.topic("exact", held=False), rig.topic("rough", held=False)
    rig.run()
    write_values(rig.client, exact, py.ProtobufNativeSchema(Event), [Event(big=2**64 - 1)])
    write_values(rig.client, rough, py.AvroSchema(Rough), [Rough(big=0.5)])

    with rig.connect() as client:
        both = client.scan([exact, rough]).read_all()

    assert both["big"].to_pylist() == [str(2**64 - 1), "0.5"]


class Rough(py.Record):
    big = py.Double()


class EntryCount(py.Record):
    n = py.Integer()


def test_a_message_that_does_not_decode_is_named_or_given_raw(rig):
    topic = rig.topic()
    write_values(rig.client, topic, py.JsonSchema(EntryCount), [EntryCount(n=1)])
    rig.client.create_producer(topic).send(b"{broken")
    [_, bad] = (line["id"] for line in rig.cli("read", topic, "--raw").lines)

    assert bad in rig.cli("read", topic, expect=1).err
    assert bad in rig.cli("sql", f'select sum(n) from "{topic}"', expect=1).err
    good, failed = rig.cli("read", topic, "--on-error", "raw").lines
    assert (good["value"], failed["value_base64"]) == ({"n": 1}, "e2Jyb2tlbg==")
    assert failed["error"]
    with rig.connect() as client:
        with pytest.raises(offloader.OffloaderError, match=bad):
            client.scan(topic).read_all()
        kept = client.sql(f'select n, __raw from "{topic}"', on_error="raw").read_all()
        assert kept.to_pydict() == {"n": [1, None], "__raw": [None, b"{broken"]}
        assert client.scan(topic, raw=True).read_all()["value"][1].as_py() == b"{broken"


def test_a_value_that_does_not_fit_is_kept_and_told_of_by_every_way_of_reading(rig, caplog):
    topic = rig.topic()
    write_values(rig.client, topic, py.JsonSchema(EntryCount), [EntryCount(n=1)])
    rig.client.create_producer(topic).send(b'{"n": "many"}')
    warning = "n: 'many' is not a number. Such a value is null in its column"

    assert [line["value"] for line in rig.cli("read", topic).lines] == [{"n": 1}, {"n": "many"}]
    for command in [("read", topic, "--format", "csv"), ("sql", f'select sum(n) from "{topic}"')]:
        assert " ".join(rig.cli(*command).err.split()).count(warning) == 1
    with rig.connect() as client:
        for read in (
            lambda: client.scan(topic, columns=["n"]),
            lambda: client.sql(f'select n from "{topic}"'),
            lambda: pickle.loads(pickle.dumps(client.splits(topic, columns=["n"])[-1])).read(),
        ):
            caplog.clear()
            assert read().read_all()["n"].to_pylist() == [1, None]
            assert caplog.text.count(warning) == 1
        assert client.scan(topic).read_all()["__extra"].to_pylist() == [None, '{"n":"many"}']
