"""What the Go client wrote with its schemas decodes to what it read back."""

import base64
import json
from datetime import datetime

import pytest

from tests.support.tables import go_cold
from tests.support.typed_rows import record

ORDER = record(
    "Order",
    ID="long",
    Customer="string",
    Note=["null", "string"],
    Total="long",
    Paid="boolean",
    Serial="long",
    At={"type": "long", "logicalType": "timestamp-millis"},
    Wait="long",
    Blob="bytes",
    Details="string",
    Body="bytes",
    Labels={"type": "map", "values": "string"},
    Untagged="double",
)
NUMBERS = {"INT16": 258, "INT32": 1, "INT64": -2, "FLOAT": 1.5, "DOUBLE": 0.1}


@pytest.fixture(autouse=True)
def quiet_gateway():
    """These tests need no gateway, and so no twins."""


@pytest.fixture
def round_trip(go_witness, pulsar_urls):
    client = go_witness.call("connect", url=pulsar_urls.service_url)
    return lambda topic, type_, value, definition="": go_witness.call(
        "round_trip", on=client, topic=topic, type=type_, value=value, definition=definition
    )


def test_a_struct_with_tags_gives_what_go_reads_back(rig, round_trip):
    topic = rig.topic()
    order = {"created_by": "ops", "id": 7, "buyer": "ann", "total": "1999", "paid": "true"}
    order |= {"serial": 2**64 - 1, "at": "2024-02-29T13:30:45.123+01:00", "wait": 1_500_000_000}
    order |= {"blob": "AP8Q", "details": {"a": [1]}, "body": {"b": 2}, "Untagged": 0.1}
    order |= {"labels": {"n": 1, "s": "x"}}
    assert round_trip(topic, "JSON", order, json.dumps(ORDER)) == order
    go_cold(rig, topic)
    expected = {
        "ID": 7,
        "Customer": None,
        "Note": None,
        "Total": 1999,
        "Paid": True,
        "Serial": None,
        "At": datetime.fromisoformat(order["at"]),
        "Wait": order["wait"],
        "Blob": base64.b64decode(order["blob"]),
        "Details": '{"a":[1]}',
        "Body": b'{"b":2}',
        "Labels": {"n": "1", "s": "x"},
        "Untagged": 0.1,
        "__extra": f'{{"Serial":{2**64 - 1},"buyer":"ann","created_by":"ops"}}',
    }

    with rig.connect() as client:
        for table in (client.scan(topic).read_all(), client.sql(f'from "{topic}"').read_all()):
            assert table.select(list(expected)).to_pylist(maps_as_pydicts="strict") == [expected]
    assert rig.cli("read", topic).lines[0]["value"] == order


def test_its_numbers_are_read_by_the_setting_for_their_topics(rig, round_trip):
    topics = {type_: rig.topic(f"go-{type_}") for type_ in NUMBERS}
    for type_, number in NUMBERS.items():
        assert round_trip(topics[type_], type_, number) == number
    rig.configure(reading={"little_endian": [f"{rig.namespace}/go-*"]})

    with rig.connect() as client:
        for type_, number in NUMBERS.items():
            assert client.scan(topics[type_]).read_all()["value"].to_pylist() == [number]
