"""Small payloads that unfold into a great deal take bounded memory, and fail in words."""

import pytest
from pulsar.schema import ProtobufNativeSchema

from offloader.cli.output.text.json_values import printed
from offloader.cli.output.text.payloads import Payloads
from offloader.decoding import DecodeError, RowDecoder
from tests.support.typed_rows import (
    AVRO,
    JSON,
    PROTOBUF_NATIVE,
    array,
    decode,
    encode,
    record,
    rows_of,
    schema,
)
from tests.support.typed_topics import protobuf_class

pytestmark = pytest.mark.heavy

NULLS = [schema(AVRO, record(a=array("null")))]
MANY_NULLS = encode(AVRO, "long", 9000) + b"\0"
LONG_TEXT = "x" * (1 << 20)


def test_a_message_that_unfolds_too_far_spoils_no_other():
    wide = record("Wide", **{f"f{n}": "long" for n in range(1000)})
    schemas = [schema(JSON, record(n="long", items=array(wide)))]
    payloads = [b'{"n":1}', b'{"items":[%b]}' % b",".join([b"{}"] * 100_000), b'{"n":3}']

    rows = decode(schemas, payloads, on_error="raw")

    assert [row["n"] for row in rows] == [1, None, 3]
    assert [row["__raw"] for row in rows] == [None, payloads[1], None]
    assert "too many values" in rows[1]["__error"]


def test_nor_does_it_spoil_another_json_line():
    wide = " ".join(f'field {{ name: "f{n}" number: {n} type: TYPE_INT32 }}' for n in range(1, 999))
    event = protobuf_class(
        'field { name: "items" number: 1 type_name: "Wide" label: LABEL_REPEATED } '
        f'nested_type {{ name: "Wide" {wide} }}'
    )
    definition = ProtobufNativeSchema(event).schema_info().schema().encode()
    decoder = RowDecoder([schema(PROTOBUF_NATIVE, definition)], on_error="raw")

    values = Payloads(decoder).decode(rows_of([b"", b"\n\0" * 100_000]))

    assert printed(values.cell, 1) == ['{"items":[]}']
    assert list(values.errors) == [1]
    assert "too many values" in values.errors[1]


def test_messages_that_are_too_much_for_one_tape_are_all_read():
    column = RowDecoder(NULLS).decode(rows_of([MANY_NULLS] * 3000))["a"]
    assert column.value_lengths().to_pylist() == [9000] * 3000


def test_a_long_symbol_in_many_messages_is_a_clear_error():
    schemas = [schema(AVRO, record(e={"type": "enum", "name": "E", "symbols": [LONG_TEXT]}))]
    with pytest.raises(DecodeError, match=r"7:0:2:-1 .* 2,099 after it decode to more than 2 GiB"):
        RowDecoder(schemas).decode(rows_of([b"\0"] * 2100))


def test_a_long_default_in_many_messages_is_a_clear_error():
    later = record(n="int", text=("string", {"default": LONG_TEXT}))
    schemas, rows = [schema(AVRO, record(n="int")), schema(AVRO, later, 1)], rows_of([b"\2"] * 2100)
    with pytest.raises(DecodeError, match="Select fewer columns"):
        RowDecoder(schemas).decode(rows)
    assert RowDecoder(schemas, fields=["n"]).decode(rows)["n"].to_pylist() == [1] * 2100
