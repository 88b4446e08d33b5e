"""What Kafka Connect's converters write. The Java client carries the same in test_real_clients."""

import json
from decimal import Decimal

import pytest

from offloader.decoding import DecodeError, RowDecoder
from tests.support.typed_changes import ENVELOPE, KEY, MEANT, ROW, WRITTEN, converted
from tests.support.typed_rows import AVRO, JSON, KEY_VALUE, decode, record, rows_of, schema

FIELDS = {field["name"]: field["type"][1] for field in ROW["fields"]}
INSERT = {"before": None, "after": WRITTEN, "op": "c"}


def framed(*halves):
    return b"".join(len(half).to_bytes(4) + half for half in halves)


def pair_schema(converter):
    offset = json.dumps({"__AVRO_READ_OFFSET__": "5" if converter == "AVRO" else "0"})
    properties = {}
    for half in ("key", "value"):
        properties |= {f"{half}.schema.type": converter, f"{half}.schema.properties": offset}
    definition = framed(json.dumps(KEY).encode(), json.dumps(ENVELOPE).encode())
    return schema(KEY_VALUE, definition, **properties)


def change(converter, value=INSERT):
    return framed(converted(converter, KEY, {"id": 7}), converted(converter, ENVELOPE, value))


def test_both_converters_are_printed_alike():
    from_avro, from_json = (
        RowDecoder([pair_schema(each)]).python_values(rows_of([change(each)]))[0]["value"]["after"]
        for each in ("AVRO", "JSON")
    )

    assert (from_avro.pop("by_number"), from_json.pop("by_number")) == (
        [{"key": 1, "value": "one"}],
        [[1, "one"]],
    )
    assert from_json == from_avro
    assert [from_json[name] for name in ("price", "ratio", "day", "stamp")] == [
        "19.99",
        "3.14159",
        "2024-02-29",
        "2024-02-29T12:30:45.123",
    ]


def test_the_header_is_passed_over_a_batch_at_a_time_too():
    names = ["id", "day", "stamp", "micro_stamp", "nano_stamp", "blob"]
    schemas = [schema(AVRO, ROW, __AVRO_READ_OFFSET__="5")]
    payload = converted("AVRO", ROW, WRITTEN)

    found = decode(schemas, [payload, None], fields=names)

    assert found == [{name: MEANT[name] for name in names}, dict.fromkeys(names)]
    with pytest.raises(DecodeError, match="ends too soon"):
        decode(schemas, [payload, payload[:5]], fields=names)


def test_one_bad_field_spoils_no_other():
    payload = change("JSON", INSERT | {"after": WRITTEN | {"price": "?"}})

    (row,) = decode([pair_schema("JSON")], [payload])

    assert row["value"] == INSERT | {"after": MEANT | {"price": None}}
    assert row["__extra"] == '{"value":{"after":{"price":"?"}}}'


def test_nor_does_one_in_avro_if_failures_are_asked_for():
    payload = change("AVRO", INSERT | {"after": WRITTEN | {"zoned": "soon"}})

    (row,) = decode([pair_schema("AVRO")], [payload], on_error="raw")

    assert row["value"] == INSERT | {"after": MEANT | {"zoned": None}}
    assert row["__error"].endswith("zoned: 'soon' is not in ISO 8601")


def test_a_bad_key_does_not_spoil_its_value():
    schemas, payload = [pair_schema("AVRO")], framed(b"?", converted("AVRO", ENVELOPE, INSERT))

    (alone,) = decode(schemas, [payload], fields=["value"])
    (row,) = decode(schemas, [payload], on_error="raw")

    assert alone["value"] == row["value"] == INSERT | {"after": MEANT}
    assert (row["key"], row["__error"][-21:]) == (None, "key: it ends too soon")


OLDER_DECIMAL = {name: each for name, each in FIELDS["price"].items() if "." in name}


@pytest.mark.parametrize(
    ("kind", "written", "meant"),
    [
        (FIELDS["price"], 19.99, Decimal("19.99")),  # decimal.format=NUMERIC
        (OLDER_DECIMAL | {"type": "bytes"}, "B88=", Decimal("19.99")),
        (FIELDS["price"] | {"scale": -2}, "B88=", Decimal(199900)),
        (FIELDS["price"] | {"scale": 5, "precision": 4}, "B88=", Decimal("0.01999")),
        (FIELDS["by_number"], {"1": "one"}, [{"key": 1, "value": "one"}]),
    ],
)
def test_other_forms_that_the_json_converter_writes(kind, written, meant):
    found = decode([schema(JSON, record(f=kind))], [json.dumps({"f": written}).encode()])
    assert found == [{"f": meant, "__extra": None}]
