"""One set of columns holds every version."""

import json
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from google.protobuf import timestamp_pb2, wrappers_pb2
from hypothesis import given, settings
from hypothesis import strategies as st
from pulsar.schema import ProtobufNativeSchema

from offloader.decoding import DecodeError, RowDecoder
from offloader.errors import UsageError
from tests.support.typed_rows import (
    AVRO,
    INT32,
    JSON,
    PROTOBUF_NATIVE,
    STRING,
    array,
    decode,
    encode,
    evolve,
    record,
    rows_of,
    schema,
)
from tests.support.typed_topics import numbered_in_order, numbered_strings, protobuf_class

both_formats = pytest.mark.parametrize("type_", [AVRO, JSON], ids=["avro", "json"])

MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
MICROS = {"type": "long", "logicalType": "timestamp-micros"}
A_SECOND = datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)


def decimal(precision, scale):
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


@both_formats
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (("int", 1), ("long", 2**40), [1, 2**40]),
        (("long", 2**60), ("float", 0.5), [float(2**60), 0.5]),
        (("int", 1), ("string", "x"), ["1", "x"]),
        (("boolean", True), ("double", 0.5), ["true", "0.5"]),
        ((record("N", a="int"), {"a": 1}), ("string", "x"), ['{"a":1}', "x"]),
        ((array("int"), [1]), (array("string"), ["x"]), [["1"], ["x"]]),
        ((MILLIS, 1000), (MICROS, 1_000_000), [A_SECOND, A_SECOND]),
        (("long", 5), (MILLIS, 1000), ["5", "1970-01-01T00:00:01.000Z"]),
        (("null", None), ("int", 1), [None, 1]),
        (
            ("long", 1),
            (["null", "long", "string"], "x"),
            [{"long": 1, "string": None}, {"long": None, "string": "x"}],
        ),
        (
            (array(record("N", a="int")), [{"a": 1}]),
            (
                array(record("N", b=("long", {"aliases": ["a"]}), c=("string", {"default": "-"}))),
                [{"b": 2, "c": "x"}],
            ),
            [[{"b": 1, "c": "-"}], [{"b": 2, "c": "x"}]],
        ),
    ],
)
def test_a_field_that_changes_type_keeps_every_value(type_, old, new, expected):
    found = evolve(type_, *((record(f=kind), {"f": value}) for kind, value in (old, new)))
    assert found == [{"f": value} for value in expected]


@both_formats
def test_an_integer_is_not_rounded_because_another_version_has_a_double(type_):
    with pytest.raises(DecodeError, match="f: 9007199254740993 would be rounded"):
        evolve(type_, (record(f="long"), {"f": 2**53 + 1}), (record(f="double"), {"f": 0.5}))


def test_decimals_and_bytes_widen():
    old = record(d=decimal(4, 1), b="string", wide=decimal(50, 0))
    new = record(d=decimal(4, 3), b="bytes", wide=decimal(50, 0))
    assert evolve(
        AVRO,
        (old, {"d": Decimal("123.4"), "b": "é", "wide": Decimal(10**45)}),
        (new, {"d": Decimal("-1.234"), "b": b"\xff", "wide": Decimal(1)}),
    ) == [
        {"d": Decimal("123.4"), "b": "é".encode(), "wide": str(10**45)},
        {"d": Decimal("-1.234"), "b": b"\xff", "wide": "1"},
    ]


@both_formats
@pytest.mark.parametrize(
    ("kind", "default", "expected"),
    [
        (
            ["null", "string"],
            "the Python client puts null first",
            "the Python client puts null first",
        ),
        ("bytes", "\xff", b"\xff"),
        (MILLIS, 1000, A_SECOND),
        ({"type": "int", "logicalType": "date"}, 1, date(1970, 1, 2)),
        (decimal(4, 2), "\x01\x00", Decimal("2.56")),
        (record("N", a="int", b=("int", {"default": 2})), {"a": 1}, {"a": 1, "b": 2}),
        ({"type": "map", "values": "double"}, {"a": 1}, {"a": 1.0}),
        ("int", "not a number", None),
        ("long", 2**70, None),
    ],
)
def test_an_added_field_has_its_default_in_old_messages(type_, kind, default, expected):
    old, new = record(a="int"), record(a="int", b=(kind, {"default": default}))
    schemas = [schema(type_, old), schema(type_, new, 1)]
    assert decode(schemas, [encode(type_, old, {"a": 1}), None, b""], fields=["a", "b"]) == [
        {"a": 1, "b": expected},
        {"a": None, "b": None},
        {"a": None, "b": None},
    ]


@both_formats
def test_a_field_is_followed_through_two_renames_and_a_dropped_one_is_null(type_):
    assert evolve(
        type_,
        (record(a="int", gone=("int", {"default": 9})), {"a": 1, "gone": 5}),
        (record(b=("int", {"aliases": ["a"]})), {"b": 2}),
        (record(c=("int", {"aliases": ["b"]})), {"c": 3}),
    ) == [{"c": 1, "gone": 5}, {"c": 2, "gone": None}, {"c": 3, "gone": None}]


def native_schema(event, version):
    definition = ProtobufNativeSchema(event).schema_info().schema().encode()
    return schema(PROTOBUF_NATIVE, definition, version)


def protobuf_versions(versions):
    """A schema and a payload for each. A field's value is its name and its number."""
    schemas, payloads = [], []
    for version, numbers in enumerate(versions):
        event = numbered_strings(**numbers)
        schemas.append(native_schema(event, version))
        payloads.append(event(**{k: f"{k}{n}" for k, n in numbers.items()}).SerializeToString())
    return schemas, payloads


def set_columns(versions):
    rows = decode(*protobuf_versions(versions), list(range(len(versions))))
    return [{name: value for name, value in row.items() if value} for row in rows]


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ([{"a": 1}, {"a": 2, "b": 1}], [{"b": "a1"}, {"a": "a2", "b": "b1"}]),
        ([{"a": 1, "b": 2}, {"b": 1, "a": 2}], [{"b": "a1", "a": "b2"}, {"b": "b1", "a": "a2"}]),
        ([{"a": 1, "b": 2}, {"b": 1}], [{"b": "a1", "b_2": "b2"}, {"b": "b1"}]),
        ([{"a": 1}, {"a": 2}], [{"a": "a1"}, {"a": "a2"}]),
        ([{"b": 1}, {"a": 1}, {"a": 2}], [{"b": "b1"}, {"a": "a1"}, {"a": "a2"}]),
    ],
    ids=["name-reused", "swapped", "name-of-a-dropped-one", "renumbered", "renamed-and-renumbered"],
)
def test_a_protobuf_field_goes_by_its_number_before_its_name(versions, expected):
    assert set_columns(versions) == expected


NUMBERINGS = st.builds(zip, st.permutations("abcd"), st.sets(st.integers(1, 4), min_size=1))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(NUMBERINGS.map(dict), min_size=2, max_size=5))
def test_no_protobuf_value_is_lost_however_names_and_numbers_change(versions):
    found = [sorted(row.values()) for row in set_columns(versions)]
    assert found == [sorted(f"{k}{n}" for k, n in each.items()) for each in versions]


def in_order(*rows):
    """Each row as the message of a version of its own, whose fields are numbered from 1."""
    schemas, payloads = [], []
    for version, row in enumerate(rows):
        event = numbered_in_order(
            **{name: "INT32" if isinstance(each, int) else "STRING" for name, each in row.items()}
        )
        schemas.append(native_schema(event, version))
        payloads.append(event(**row).SerializeToString())
    return decode(schemas, payloads, list(range(len(rows))))


def test_protobuf_fields_that_were_renumbered_go_by_their_names():
    ann, bo = {"name": "Ann", "town": "Oslo"}, {"age": 30, "name": "Bo", "town": "Rome"}
    assert in_order(ann, bo) == [{"age": 0, **ann}, bo]
    assert in_order(bo, ann) == [bo, {"age": None, **ann}]


def test_a_dropped_protobuf_field_stays_out_of_the_column_that_took_its_number():
    assert in_order({"name": "Ann"}, {"age": 30}) == [
        {"age": 0, "name": "Ann"},
        {"age": 30, "name": None},
    ]
    ann, bo = {"name": "Ann", "town": "Oslo", "zip": "0150"}, {"age": 3, "name": "Bo", "job": "vet"}
    assert in_order(ann, bo) == [{"age": 0, "job": "", **ann}, {"town": None, "zip": None, **bo}]


def test_a_number_that_has_become_a_repeated_field_shows_a_renumbering():
    text = 'field {{ name: "{}" number: {} type: TYPE_STRING label: LABEL_{} }}'.format
    first = protobuf_class(text("name", 1, "OPTIONAL"))
    second = protobuf_class(text("tags", 1, "REPEATED") + text("name", 2, "OPTIONAL"))
    schemas = [native_schema(first, 0), native_schema(second, 1)]
    assert decode(schemas, [first(name="Ann").SerializeToString()]) == [{"tags": [], "name": "Ann"}]


def of_named_types(version, **types):
    """A schema of fields that are numbered from 1, and its class."""
    text = 'field { name: "text" number: 1 type: TYPE_STRING }'
    more = " ".join(
        [
            'dependency: "google/protobuf/timestamp.proto"',
            *(f'message_type {{ name: "{each}" {text} }}' for each in ("Address", "Note")),
            'enum_type { name: "Size" value { name: "S" number: 0 } value { name: "M" number: 1 }}',
            'enum_type { name: "Hue" value { name: "R" number: 0 } value { name: "G" number: 1 }}',
        ]
    )
    fields = (
        f'field {{ name: "{name}" number: {number} type_name: "{type_}" }}'
        for number, (name, type_) in enumerate(types.items(), 1)
    )
    event = protobuf_class(" ".join(fields), more)
    return native_schema(event, version), event


@pytest.mark.parametrize(
    ("old", "new", "value", "blank"),
    [("Address", "Note", {"text": "Oslo"}, None), ("Size", "Hue", "M", "R")],
)
def test_another_message_or_enum_under_a_number_shows_a_renumbering(old, new, value, blank):
    first, event = of_named_types(0, kept=old)
    payloads = [event(kept=value).SerializeToString()]
    second, _ = of_named_types(1, added=new, kept=old)
    assert decode([first, second], payloads) == [{"added": blank, "kept": value}]


def test_a_protobuf_field_and_its_message_may_be_renamed_at_once():
    first, event = of_named_types(0, home="Address")
    payloads = [event(home={"text": "Oslo"}).SerializeToString()]
    second, _ = of_named_types(1, note="Note")
    assert decode([first, second], payloads) == [{"note": {"text": "Oslo"}}]


def test_a_dropped_timestamp_stays_out_of_the_message_that_took_its_number():
    first, event = of_named_types(0, at=".google.protobuf.Timestamp")
    second, _ = of_named_types(1, home="Address")
    [row] = decode([first, second], [event(at={"seconds": 5}).SerializeToString()])
    assert (row["home"], row["at"].timestamp()) == (None, 5)


def test_a_protobuf_field_may_be_renamed_and_widened_at_once():
    events = numbered_in_order(id="INT32"), numbered_in_order(order_id="INT64")
    schemas = [native_schema(each, version) for version, each in enumerate(events)]
    assert decode(schemas, [b"\x08\1", b"\x08\2"], [0, 1]) == [{"order_id": 1}, {"order_id": 2}]


ROWS = st.builds(zip, st.permutations("abcd"), st.lists(st.booleans(), min_size=1, max_size=4))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(ROWS.map(dict), min_size=2, max_size=5))
def test_no_protobuf_value_is_lost_however_types_change_too(versions):
    rows = [
        {name: ord(name) if is_number else name for name, is_number in each.items()}
        for each in versions
    ]
    found = [sorted(str(v) for v in row.values() if v and v != "0") for row in in_order(*rows)]
    assert found == [sorted(map(str, row.values())) for row in rows]


def test_a_json_member_is_kept_whose_name_two_protobuf_fields_have_had():
    schemas, _ = protobuf_versions([{"a": 1, "b": 2}, {"b": 1}])
    schemas.append(schema(JSON, record(n="long"), 2))
    payloads = [b'{"n":1}', b'{"n":2,"b":"x"}']
    assert decode(schemas, payloads, 2, fields=["n", "b", "b_2", "__extra"]) == [
        {"n": 1, "b": None, "b_2": None, "__extra": None},
        {"n": 2, "b": None, "b_2": None, "__extra": '{"b":"x"}'},
    ]


@both_formats
def test_names_that_would_clash_in_sql_get_a_number(type_):
    inner = record("N", x="int", X="int")
    definition = record(id="int", ID="int", id_2="int", __KEY="int", __error="int", value=inner)
    value = {"id": 1, "ID": 2, "id_2": 3, "__KEY": 4, "__error": 5, "value": {"x": 6, "X": 7}}
    assert evolve(type_, (definition, value)) == [
        {"id": 1, "ID_3": 2, "id_2": 3, "__KEY_2": 4, "__error_2": 5, "value": {"x": 6, "X_2": 7}}
    ]


@both_formats
def test_a_union_is_a_struct_with_its_branch_set(type_):
    branches = ["null", "double", "long", record("Cat", lives="int"), record("Dog", name="string")]
    definition = record(u=branches, empty=record("Empty"))
    written = [None, 0.5, {"name": "Rex"}, {"lives": 9}]
    payloads = [encode(type_, definition, {"u": each, "empty": {}}) for each in written]
    found = decode([schema(type_, definition)], payloads)
    set_branches = [row["u"] and {k: v for k, v in row["u"].items() if v} for row in found]
    assert set_branches == [None, {"double": 0.5}, {"Dog": written[2]}, {"Cat": written[3]}]
    assert {row["empty"] for row in found} == {"{}"}


def test_branches_of_one_short_name_stay_apart():
    branches = [record("x.A", a="int"), record("A_3", b="int"), record("y.A", c="int")]
    rows = decode([schema(AVRO, record(u=branches))], [b"\0\2", b"\2\2", b"\4\2"])
    assert [{k: v for k, v in row["u"].items() if v} for row in rows] == [
        {"A": {"a": 1}},
        {"A_3": {"b": 1}},
        {"A_3_3": {"c": 1}},
    ]


def test_a_topic_may_change_its_type_of_schema_and_versions_may_interleave():
    definition = record(a="int")
    schemas = [schema(STRING), schema(INT32, version=1), schema(AVRO, definition, 2)]
    payloads = [b"\x02", b"x", b"\0\0\0\7", b"y", b"\x04"]
    assert decode(pickle.loads(pickle.dumps(schemas)), payloads, [2, 0, 1, 0, 2]) == [
        {"a": 1, "value": None},
        {"a": None, "value": "x"},
        {"a": None, "value": "7"},
        {"a": None, "value": "y"},
        {"a": 2, "value": None},
    ]


def test_a_message_with_no_version_takes_the_newest_that_decodes_it():
    schemas = [schema(AVRO, record(a="int")), schema(AVRO, record(a="int", b="int"), 1)]
    payloads = [b"\x02", b"\x02\x04", b"plain text"]
    found = decode(schemas, payloads, None, on_error="raw")
    assert [(row["a"], row["b"], row["__raw"]) for row in found] == [
        (1, None, None),
        (1, 2, None),
        (None, None, b"plain text"),
    ]
    assert found[2]["__error"].startswith("has no schema version")
    shown = RowDecoder(schemas, on_error="raw").python_values(rows_of(payloads, None))
    assert shown[:2] == [{"a": 1}, {"a": 1, "b": 2}]
    assert shown[2].reason == found[2]["__error"]


@pytest.mark.parametrize(
    ("late", "payload"),
    [
        (schema(JSON, record(a="string"), 1), b'{"a": "1"}'),
        (schema(JSON, record(a="double"), 1), b'{"a": 1.5}'),
        (schema(STRING, version=1), b"1"),
    ],
)
def test_a_version_that_comes_during_a_read_must_fit_its_columns(late, payload, caplog):
    schemas = [schema(JSON, record(a="long"))]
    fitting = schema(JSON, record(a="int", b="int"), 1)
    assert decode(schemas, [b'{"a": 1, "b": 2}'], 1, find=lambda _: fitting) == [
        {"a": 1, "__extra": '{"b":2}'}
    ]
    assert "no columns for its new fields" in caplog.text
    with pytest.raises(DecodeError, match="does not fit its columns"):
        decode(schemas, [payload], 1, find=lambda _: late)


def test_a_topic_with_no_schema_gives_its_bytes():
    payloads = [b"\xff", b"", None]
    assert decode([], payloads, None) == [{"value": each} for each in payloads]
    assert RowDecoder([]).python_values(rows_of(payloads, None)) == payloads


def test_a_read_that_began_with_no_schema_goes_on_giving_bytes():
    late = schema(JSON, record(value="int", b="int"))
    assert decode([], [b'{"b":1}'], 0, find=lambda _: late) == [{"value": b'{"b":1}'}]


def test_no_rows_and_no_fields():
    schemas = [schema(JSON, record(a="int"))]
    assert decode(schemas, []) == []
    assert RowDecoder(schemas, fields=[]).decode(rows_of([b"{", b"{"])).num_rows == 2
    with pytest.raises(UsageError, match=r"no field 'b'\. There are: a"):
        RowDecoder(schemas, fields=["b"])


def test_protobuf_maps_oneofs_well_known_types_and_recursion():
    event = protobuf_class(
        """
        field { name: "at" number: 1 type_name: ".google.protobuf.Timestamp" }
        field { name: "boxed" number: 2 type_name: ".google.protobuf.UInt32Value" }
        field { name: "by_id" number: 3 type_name: "ByIdEntry" label: LABEL_REPEATED }
        field { name: "text" number: 4 type: TYPE_STRING oneof_index: 0 }
        field { name: "count" number: 5 type: TYPE_INT32 oneof_index: 0 }
        field { name: "level" number: 6 type_name: "Level" }
        field { name: "cause" number: 7 type_name: "Event" }
        oneof_decl { name: "either" }
        enum_type { name: "Level" value { name: "LOW" number: 0 } }
        nested_type {
          name: "ByIdEntry" options { map_entry: true }
          field { name: "key" number: 1 type: TYPE_INT32 }
          field { name: "value" number: 2 type: TYPE_BYTES }
        }
        """,
        " ".join(f'dependency: "{m.DESCRIPTOR.name}"' for m in (timestamp_pb2, wrappers_pb2)),
    )
    full = event(
        at={"seconds": 1}, boxed={"value": 2**32 - 1}, by_id={5: b"x"}, count=0, level=9, cause={}
    )
    definition = ProtobufNativeSchema(event).schema_info().schema().encode()
    first, empty = decode([schema(PROTOBUF_NATIVE, definition)], [full.SerializeToString(), b""])
    nothing = dict.fromkeys(["at", "boxed", "text", "count", "cause"])
    assert empty == nothing | {"by_id": {}, "level": "LOW"} == json.loads(first.pop("cause"))
    assert first == {
        "at": A_SECOND,
        "boxed": 2**32 - 1,
        "by_id": {"5": b"x"},
        "text": None,
        "count": 0,
        "level": "9",
    }
